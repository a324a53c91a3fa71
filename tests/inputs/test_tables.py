"""Each way of saving a table gives what the clean file gives, and what is ambiguous is named."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from cpo_tutorial import InputError, from_arrays, load_table, run
from cpo_tutorial._support.text import inert, plain
from cpo_tutorial.data import images
from cpo_tutorial.data.tables.cells import LIMITS
from cpo_tutorial.data.tables.reader import read_table

NAN = torch.nan
CLEAN = [
    ["image", "class", "split", "crest", "tail::fan", "tail::forked", "wing colour"],
    ["img/a.png", "jay", "train", "1", "1", "0", "red"],
    ["img/b.png", "jay", "train", "0", "0", "1", "blé"],
    ["img/c.png", "grèbe", "train", "", "1", "0", "red"],
    ["img/d.png", "grèbe", "val", "1", "0", "1", ""],
    ["img/é.png", "jay", "test", "0", "1", "0", "blé"],
]
LABELS = [[1, 1, 0, 0, 1], [0, 0, 1, 1, 0], [NAN, 1, 0, 0, 1], [1, 0, 1, NAN, NAN], [0, 1, 0, 1, 0]]
NAMES = ["crest", "tail::fan", "tail::forked", "wing colour::blé", "wing colour::red"]


@pytest.fixture(autouse=True)
def pictures(isolated):
    Path("img").mkdir()
    for row in CLEAN[1:]:
        Image.new("RGB", (8, 8)).save(row[0])


def text(rows=CLEAN, separator=",", end="\n", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return out.getvalue()


def saved(content, name="labels.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append([int(c) if c in ("0", "1") else c or None for c in row])
    book.save(out)
    return out.getvalue()


def respelt(spellings):
    return [[spellings.get(cell, cell) for cell in row] for row in CLEAN]


def each_cell(change):
    return [[change(cell) for cell in row] for row in CLEAN]


def with_cell(row, column, value):
    rows = [list(each) for each in CLEAN]
    rows[row - 1][CLEAN[0].index(column)] = value
    return rows


def with_column(name, *values):
    return [[*row, value] for row, value in zip(CLEAN, [name, *values], strict=True)]


def assert_clean(table):
    assert [name.lower() for name in table.concept_names] == NAMES
    assert [name.lower() for name in table.class_names] == ["grèbe", "jay"]
    assert table.everything.classes.tolist() == [1, 1, 0, 0, 1]
    assert table.splits == ["train", "train", "train", "val", "test"]
    assert all(map(Path.samefile, table.images.paths, [row[0] for row in CLEAN[1:]]))
    torch.testing.assert_close(table.everything.concepts, torch.tensor(LABELS), equal_nan=True)


FORMS = {
    "comma": text(),
    "semicolon": text(separator=";"),
    "tab": text(separator="\t"),
    "quoted": text(quoting=csv.QUOTE_ALL),
    **{code: text().encode(code) for code in ["utf-8-sig", "utf-16"]},
    "CRLF": text(end="\r\n"),
    "CR": text(end="\r"),
    "no last line end": text().rstrip(),
    "title": "Birds; labelled in May, by class\n\n" + text(separator=";"),
    "Excel's hint": "sep=;\n" + text(separator=";"),
    "empty rows": text([[], CLEAN[0], [""] * 7, *CLEAN[1:3], [" "], *CLEAN[3:], [], [""] * 9]),
    "empty columns": text([["", *row[:2], " ", *row[2:], "", ""] for row in CLEAN]),
    "named empty column": text(with_column("notes", *[""] * 5)),
    "spaces": text(each_cell(lambda cell: f" {cell.replace('::', ' :: ')}\u00a0 ")),
    "invisible characters": text().replace("jay", "jay\0\u200b", 1),
    "upper case": text(each_cell(str.upper)),
    "mixed case": text([*CLEAN[:2], [cell.title() for cell in CLEAN[2]], *CLEAN[3:]]),
    "decomposed accents": text(each_cell(lambda cell: cell.replace("é", "e\u0301"))),
    "1.0": text(respelt({"1": "1.0", "0": "0.0"})),
    "1,0": text(respelt({"1": "1,0", "0": "0,0"}), ";"),
    "-1": text(respelt({"1": "+1", "0": "-1"})),
    "−1": text(respelt({"0": "−1"})),
    "yes": text(respelt({"1": "Yes", "0": "no"})),
    "y": text(respelt({"1": "Y", "0": "N"})),
    "true": text(respelt({"1": "TRUE", "0": "False"})),
    **{word: text(respelt({"": word})) for word in ["NA", "n/a", "NaN", "#N/A", "?"]},
    "validation": text(respelt({"val": "Validation"})),
    "backslashes": text(each_cell(lambda cell: cell.replace("img/", ".\\img\\"))),
    "drive": text(each_cell(lambda cell: cell.replace("img/", "C:\\Birds\\img\\"))),
    "another machine": text(each_cell(lambda cell: cell.replace("img/", "/Users/x/birds/img/"))),
    "columns in another order": text([[*row[3:], *row[:3]] for row in CLEAN]),
    "xlsx": workbook(birds=CLEAN),
    "xlsx with more": workbook(
        about=[["Notes"]], birds=[["Title"], [], *[["", *r] for r in CLEAN]]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(form):
    assert_clean(read_table(saved(FORMS[form])))


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame,
        lambda frame: frame.convert_dtypes(),
        lambda frame: frame.astype({"tail::fan": bool, "class": "category"}),
        lambda frame: frame.set_index("image"),
        lambda frame: frame.set_index("image", drop=False),
    ],
)
def test_a_data_frame_gives_it_too(change):
    assert_clean(read_table(change(pd.read_csv(io.StringIO(text())))))


def test_other_names_another_folder_and_a_chosen_sheet():
    rows = with_column("id", *"12345")
    rows[0][:3] = ["File", "Species", "Fold"]
    Path("tables").mkdir()
    path = saved(workbook(old=rows[:3], new=rows), "tables/labels.xlsx")
    names = {"image_column": "file", "class_column": "species", "split_column": "fold"}
    with pytest.raises(InputError, match="--sheet"):
        read_table(path, **names)
    assert_clean(read_table(path, root=".", ignore_columns=["ID"], sheet="new", **names))


def merged(rows, *ranges):
    book, out = openpyxl.load_workbook(io.BytesIO(workbook(birds=rows))), io.BytesIO()
    for cells in ranges:
        book["birds"].merge_cells(cells)
    book.save(out)
    return saved(out.getvalue(), "labels.xlsx")


def test_a_merged_cell_counts_wherever_it_shows():
    table = read_table(merged([["May"], *CLEAN], "A1:J1", "B3:B4", "C3:C5", "D3:E3"))
    assert_clean(table)
    assert table.notes[0].endswith("is not read: 'May'.")


def test_a_merged_header_is_named():
    with pytest.raises(InputError, match="Columns 5 and 6 are both named 'tail::fan'"):
        read_table(merged(CLEAN, "E1:F1"))


def test_merged_cells_have_a_limit(monkeypatch):
    monkeypatch.setitem(LIMITS, "merged cells", 4)
    with pytest.raises(InputError, match="more than 4 merged cells"):
        read_table(merged(CLEAN, "B2:B3", "C2:C4"))


def test_a_split_column_can_be_ignored():
    path = saved(text(respelt({"val": "holdout"})))
    assert read_table(path, ignore_columns=["split"]).splits is None


def test_a_column_of_ticks_and_blanks_is_pointed_out():
    table = read_table(saved(text(with_column("ring", "1", "", "1", "", ""))))
    assert "one value only: 1, such as 'ring'" in repr(table)


def test_a_class_that_may_be_misspelt_is_pointed_out():
    assert "such as 'jey'" in repr(read_table(saved(text(with_cell(3, "class", "jey")))))


def test_what_was_understood_is_printed(capsys):
    load_table(saved("May\n" + text()))
    assert capsys.readouterr().out.splitlines() == [
        "labels.csv: 5 rows, 2 classes, 5 concepts in 3 groups, 3 of 25 labels unknown",
        "Row 1 is above the header, and is not read: 'May'.",
        "'wing colour' is a group: blé (2), red (2).",
        "Splits: 3 train, 1 val, 1 test",
    ]


FAULTS = [
    (with_cell(4, "crest", "-1"), "Row 4, column 'crest': -1 .* leave the unknown ones blank"),
    (with_cell(3, "crest", "0.5"), "Row 3, column 'crest': '0.5' is a probability"),
    (with_cell(3, "crest", "yse"), "Row 3, column 'crest': 'yse' is neither"),
    (with_column("x", "yes", "no", "maybe", "no", "no"), "Row 4, column 'x': 'maybe' is neither"),
    (with_column("size", *"23323"), "Row 2, column 'size': .* Choose a threshold"),
    (with_column("ring", "a1", "a2", "a3", "a4", "a5"), "Row 2, column 'ring': .*--ignore-columns"),
    (with_column("", *"01234"), "header names 7"),
    (with_column("nest id", *"aabbb"), "column 'nest id': .* ids or free text"),
    (with_column("seen", *["it flew off before we could look"] * 4, "a"), "Row 2.*free text"),
    (with_column("ring", "x", "", "x", "", ""), "column 'ring': .* a blank means unknown"),
    (with_cell(5, "wing colour", "red/blé"), "Row 5, .* several answers"),
    (with_cell(5, "wing colour", "-"), "Row 5, .* 'none' or 'unknown'"),
    (with_column("Crest ", *"01010"), "Columns 4 and 8 are both named"),
    (with_column("wing colour::red", *"01010"), "both give"),
    (with_cell(4, "image", "img\\A.png"), "Row 4, column 'image': .* of row 2 too. Keep one"),
    (with_cell(4, "image", "img/z.png"), "Row 4, column 'image': there is no file .*--root"),
    (with_cell(4, "image", "z" * 5000), "Row 4, column 'image': there is no file"),
    (with_cell(4, "image", ""), "Row 4, column 'image': there is no image"),
    (with_cell(6, "class", "owl"), "Row 6: the class 'owl' is in no training row"),
    (with_cell(3, "class", "NA"), "Row 3, column 'class': there is no class"),
    (with_cell(3, "split", "tarin"), "Row 3, column 'split': .* Write train"),
    (with_cell(1, "image", "file"), r"begins \['file', .*--image-column"),
    ([*CLEAN[:2], CLEAN[2][:-1], *CLEAN[3:]], "Row 3 has 6 cells"),
    ([row[:3] for row in CLEAN], "No column holds concepts"),
    (CLEAN[:1], "no rows"),
    ([], "empty"),
]


@pytest.mark.parametrize(("rows", "message"), FAULTS, ids=range(len(FAULTS)))
def test_what_is_ambiguous_is_named(rows, message):
    with pytest.raises(InputError, match=message):
        load_table(saved(text(rows)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text().replace("red", '"red', 1), "Line 2: .* Close its quotation mark"),
        (text().replace("0,1,\n", '0,1,"\n'), "Line 5: .* Close its quotation mark"),
        (workbook(birds=CLEAN)[:-50], "not a whole .xlsx"),
        (
            workbook(birds=with_column("sum", *["=D2"] * 5)),
            "Row 2, column 'sum': .* no saved result",
        ),
        (b"\xd0\xcf\x11\xe0", "Save it as plain .xlsx"),
        (b"\x89PNG\x81\x8d", "not text"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_named(content, message):
    with pytest.raises(InputError, match=message):
        load_table(saved(content))


@pytest.mark.parametrize("words", ["m f m f f", "no mild severe no no", "none tuft none tuft tuft"])
def test_words_that_look_like_answers_can_be_a_group(words):
    table = read_table(saved(text(with_column("kind", *words.split()))))
    assert table.concept_names[5:] == tuple(f"kind::{w}" for w in sorted({*words.split()}))


@pytest.mark.parametrize("limit", ["rows", "columns", "cells", "bytes"])
def test_limits_are_met_before_the_rest_is_read(monkeypatch, limit):
    monkeypatch.setitem(LIMITS, limit, 4)
    with pytest.raises(InputError, match=f"more than 4 {limit}"):
        read_table(saved(text([*CLEAN, ["a ragged row"]])))


@given(st.text(alphabet='=+-@;\t a1"'))
@example("+1+1")
@example("-1-1")
def test_no_cell_starts_a_formula_and_reading_undoes_the_change(cell):
    written = inert(cell)
    assert plain(written) == cell.strip()
    for part in written.replace("\t", ";").split(";"):
        assert not part.strip(' "').startswith(tuple("=+-@")) or re.fullmatch("[+-]1+", written)


def test_drawn_splits_are_70_10_20_and_every_class_is_trained_on():
    classes = [f"c{n % 5}" for n in range(198)] + ["rare", "rarer"]
    data = from_arrays(np.arange(200)[:, None] / 200, np.ones((200, 1)), classes)
    assert [len(split) for split in data.splits.values()] == [140, 20, 40]
    assert data.train.classes.unique().tolist() == list(range(7))
    assert data.test.classes.bincount().tolist() == [8] * 5
    assert len(torch.cat([split.inputs for split in data.splits.values()]).unique()) == 200


def test_arrays_train(features):
    rows = features.train
    concepts = pd.DataFrame(rows.concepts.numpy(), columns=features.concept_names)
    data = from_arrays(rows.inputs.double().numpy(), concepts, [f"n{c}" for c in rows.classes])
    assert data.concept_names == features.concept_names
    assert run(data).metrics["task_accuracy"] > 0.85


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": [[0.0], [NAN], [1]]}, "row 1, column 0 is not finite"),
        ({"concepts": [["red"]] * 3}, "must be numbers"),
        ({"concepts": [[1], [2], [0]]}, "0, 1 or NaN"),
        ({"classes": ["a", None, "b"]}, "Row 1.*there is no class"),
        ({"classes": ["a", "b"]}, "3 rows need"),
        ({"splits": ["train", "val", "test"]}, "Row 2: the class 'b' is in no training row"),
    ],
)
def test_bad_arrays_are_named(change, message):
    good = {"features": [[0], [1], [2]], "concepts": [[1], [0], [0]], "classes": list("aab")}
    with pytest.raises(InputError, match=message):
        from_arrays(**good | change)


def test_a_table_trains_by_its_path_or_as_a_frame():
    for source in (saved(text()), Path("labels.csv"), pd.read_csv("labels.csv")):
        assert run(source, backbone="cnn", epochs=1).model.architecture.concept_names == (*NAMES,)


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("L", (4, 4), 90), "grey.png", (90, 90, 90)),
        (Image.new("CMYK", (4, 4), (0, 255, 255, 0)), "ink.jpg", (255, 0, 0)),
        (Image.new("RGBA", (4, 4), (0, 200, 0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("LA", (4, 4), (0, 128)), "half.png", (127, 127, 127)),
        (Image.new("RGBA", (4, 4), (0, 200, 0, 0)), "clear.gif", (255, 255, 255)),
        (Image.new("I;16", (4, 4), 100 * 257), "deep.png", (100, 100, 100)),
        (Image.new("I;16B", (4, 4), 100 * 257), "deep.tif", (100, 100, 100)),
        (Image.new("F", (4, 4), 0.2), "float.tif", (51, 51, 51)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_kind_of_image_has_its_true_colour(image, name, expected):
    image.save(name)
    assert images.ImageFiles((Path(name),), 4, 1.0)[0][:, 0, 0].tolist() == pytest.approx(
        expected, abs=2
    )


def test_a_photograph_is_turned_the_right_way_up():
    image, exif = Image.linear_gradient("L"), Image.Exif()
    exif[0x0112] = 6  # To be turned a quarter clockwise, so that the dark top is on the right.
    image.save("turned.jpg", exif=exif)
    pixels = images.ImageFiles((Path("turned.jpg"),), 8, 1.0)[0][0]
    assert pixels[:, 0].min() > 200 and pixels[:, -1].max() < 50


def test_too_many_pixels_are_refused_before_decoding(monkeypatch):
    monkeypatch.setattr("cpo_tutorial.data.decoding.MAX_PIXELS", 63)
    monkeypatch.setattr(Image.Image, "load", None)
    with pytest.raises(InputError, match="more than 63 pixels"):
        images.open_rgb("img/a.png")


def test_an_unknown_option_is_named():
    for reader in (load_table, read_table):
        with pytest.raises(InputError, match="Did you mean 'rater_column'"):
            reader(saved(text()), raters_column="who")
