"""Tables, arrays and images that could be misread: each gives the right value, or says why not."""

import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cpo_tutorial import InputError, from_arrays, load_table, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.data.decoding import open_rgb
from cpo_tutorial.data.tables.formats import read_cells
from cpo_tutorial.data.tables.options import TableOptions
from cpo_tutorial.data.tables.reader import read_table

pytestmark = pytest.mark.filterwarnings("error::cpo_tutorial._support.errors.Notice")


def frame(**columns):
    usual = {"image": [f"{n}.png" for n in "abcdef"], "class": [*"jojojo"], "x": [1, 0] * 3}
    return pd.DataFrame(usual | columns)


SEVERAL = ['["a", "b"]', "['a' 'b']", '{"choices": ["a", "b"]}', "('a', 'b')"]
SEVERAL += ["a|c", "a; c", "a, c", "a/b", "a and b"]


@pytest.mark.parametrize("cell", SEVERAL)
@pytest.mark.parametrize(("column", "what"), [("wing", "answers"), ("class", "classes")])
def test_several_answers_in_a_cell_are_refused(cell, column, what):
    with pytest.raises(InputError, match=f"Row 7, column '{column}': .* is several {what}"):
        read_table(frame(**{column: [*"aabba", cell]}))


@pytest.mark.parametrize("words", [["(0, 5]", "(5, 9]"], ["grey/brown", "grey"], ["c", "c++"]])
def test_one_answer_may_hold_a_separator(words):
    table = read_table(frame(**{"class": words * 3, "kind": words * 3}))
    assert table.class_names == table.columns[1].spellings == tuple(sorted(words))


@pytest.mark.parametrize(
    ("name", "cells", "split_names"),
    [
        ("set", ["Train", "train", "train", "validate", "TEST", "test"], ()),
        ("subset", ["train", "train", "train", "tune", "test", "test"], ("train", "tune", "test")),
        ("is_train", [True] * 4 + [False] * 2, ("true", "false")),
    ],
)
def test_a_split_under_another_name_is_not_trained_on(name, cells, split_names):
    with pytest.raises(InputError, match=f"--split-column '{name}'"):
        load_table(frame(**{name: cells}))
    data = load_table(frame(**{name: cells}), split_column=name, split_names=split_names)
    assert [path.stem for path in data.test.inputs.paths] == ["e", "f"]
    assert data.concept_names == ("x",)


def test_numbered_splits_have_a_way_in():
    numbers = ["0", "0.0", "0", "1", "2", "2.0"]
    with pytest.raises(InputError, match=r"'0' is no split.*--split-names"):
        read_table(frame(split=numbers))
    with pytest.raises(InputError, match="--split-column 'partition'"):
        read_table(frame(partition=numbers))
    splits = read_table(frame(split=numbers), split_names=(0, 1, 2)).splits
    assert splits == ["train"] * 3 + ["val", "test", "test"]
    with pytest.raises(InputError, match="no column"):
        read_table(frame(), split_names=(0, 1))


def test_a_train_among_vehicles_is_a_concept():
    assert read_table(frame(vehicle=["train", "bus"] * 3)).concept_names[2] == "vehicle::train"


@pytest.mark.parametrize("gap", ["", "NaN", "?"])
def test_minus_one_beside_another_no_must_be_explained(gap, labels):
    table = frame(y=["1", "-1.0", gap, "1", "1", "1"])
    with pytest.raises(InputError, match=r"Row 3, column 'y'.*--minus-one-means and --blank"):
        read_table(table)
    assert labels(read_table(table.drop(columns="x")))["y"][:3] == [1, 0, None]
    for meaning, label in {"no": 0, "yes": 1, "unknown": None}.items():
        found = labels(read_table(table, minus_one_means=meaning, blank_means="no"))
        assert found["y"][:3] == [1, label, None if gap else 0]


def test_a_column_of_plus_and_minus_one_needs_no_explaining(labels):
    assert labels(read_table(frame(y=[-1, 1] * 3)))["y"] == [0, 1] * 3


def test_a_blank_can_mean_no(labels):
    table = frame(ring=["", "", "X", "", "", "?"], wing=["red", "", "red", "blue", "NA", "blue"])
    with pytest.raises(InputError, match=r"is a tick.* Add --blank-means no"):
        read_table(table)
    found = labels(read_table(table, blank_means="no"))
    assert found["ring"] == [0, 0, 1, 0, 0, None]
    assert found["wing::red"] == [1, 0, 1, 0, None, 0]
    assert labels(read_table(frame(tail=["lost", ""] * 3), blank_means="no")) == {
        "x": [1, 0] * 3,
        "tail::lost": [1, 0] * 3,
    }


@pytest.mark.parametrize("marker", ["#REF!", "#NAME?", "#DIV/0!", "Err:502", "#N/A", "null"])
def test_a_spreadsheets_error_is_no_class(marker):
    with pytest.raises(InputError, match="Row 7, column 'class': there is no class"):
        read_table(frame(**{"class": [*"jojoj", marker]}))


def test_classes_are_merged_with_a_notice_and_thousands_are_not():
    with pytest.warns(Notice, match="'Jay' is read as 'jay'"):
        assert len(read_table(frame(**{"class": ["jay", "jay", "Jay", *"ooo"]})).class_names) == 2
    numbers = ["1", "1.0", "1,000", "1.000", "10", "2,0"]
    names = read_table(frame(**{"class": numbers})).class_names
    assert names == ("1", "2", "10", "1,000", "1.000")


def test_an_encoding_is_never_guessed():
    frame(**{"class": ["乌鸦", "燕子"] * 3}).to_csv("labels.csv", index=False, encoding="gbk")
    with pytest.raises(InputError, match="Give its --encoding"):
        read_table("labels.csv")
    assert read_table("labels.csv", encoding="gbk").class_names == ("乌鸦", "燕子")
    for wrong in ("utf-8", "gkb"):
        with pytest.raises(InputError, match=f"not text in '{wrong}'"):
            read_table("labels.csv", encoding=wrong)


def test_a_name_without_its_extension_finds_the_one_image_that_fits():
    Path("a.json").touch()
    table = frame(image=[*"abcdeF"])
    assert [path.name for path in read_table(table).images.paths] == [*frame()["image"]]
    Image.new("RGB", (8, 8)).save("b.jpg")
    with pytest.raises(InputError, match=r"'b' has no extension, and could be b\.jpg and b\.png"):
        read_table(table)


def test_missing_images_and_unreadable_ones_are_each_named_at_once():
    with pytest.raises(InputError, match=r"no file 'y', 'z' in .*2 of 6 are missing"):
        read_table(frame(image=[*"abcdyz"]))
    for name in "ace":
        Path(f"{name}.png").write_text("cut off")
    with pytest.raises(InputError, match="3 images cannot be read") as error:
        run(frame(split=["train"] * 4 + ["val", "test"]), backbone="cnn", epochs=1)
    assert all(f"{name}.png" in str(error.value) for name in "ace")


def test_the_index_that_pandas_writes_is_left_out():
    frame().set_axis([9, 4, 7, 20, 0, 1]).to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("twice.csv")
    for source in ("once.csv", "twice.csv", pd.read_csv("twice.csv")):
        table = read_table(source)
        assert table.concept_names == ("x",) and "holds row numbers" in repr(table)


@pytest.mark.parametrize("cell", ["z" * 200_000, "[\n" + " 1,\n" * 50 + "]"], ids=["long", "lines"])
def test_an_ignored_column_may_hold_anything(cell, labels):
    frame(outline=[cell] * 6).to_csv("labels.csv", index=False)
    assert labels(read_table("labels.csv", ignore_columns="outline")) == {"x": [1, 0] * 3}


@pytest.mark.parametrize("marks", [['"', "", "", '"', "", ""], ["", "", "", '"open', "", ""]])
def test_a_stray_quotation_mark_there_swallows_no_row(read, marks):
    rows = [",".join(row) for row in frame(notes=marks).astype(str).to_numpy()]
    with pytest.raises(InputError, match="Close its quotation mark"):
        read("image,class,x,notes", *rows, ignore_columns="notes")


def test_a_file_may_have_one_column():
    Path("list.csv").write_text("image\na.png\nb, again.png\n")
    cells = read_cells(Path("list.csv"), ["image"], TableOptions())
    assert cells.columns == {"image": ["a.png", "b, again.png"]}


def test_a_folder_has_a_table_for_each_split(labels):
    table = frame()
    table[:3].to_csv("birds_v1_Train.csv", index=False)
    table[3:4].assign(notes="late").iloc[:, ::-1].to_csv("birds-valid.tsv", index=False, sep="\t")
    table[4:].rename(columns=str.upper).to_excel("test.xlsx", index=False)
    for other in ("latest.csv", "~$test.xlsx", "._test.xlsx"):
        Path(other).touch()
    found = read_table(".", ignore_columns="notes")
    assert found.splits == ["train"] * 3 + ["val", "test", "test"]
    assert labels(found) == {"x": [1, 0] * 3}
    assert len(run(Path.cwd(), ignore_columns="notes", backbone="cnn", epochs=1).data.test) == 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels": frame()}, "This is a folder. Name one table"),
        ({"train": frame(), "train_2": frame()}, r"It has \['train.csv', 'train_2.csv'\]"),
        ({"train": frame()[:4], "test": frame(y=1)[4:]}, "test.csv, one lacks 'y'"),
        ({"train": frame()[:4], "test": frame()[3:]}, "Row 2 of test.csv.* row 5 of train.csv too"),
        ({"train": frame(), "test": frame()[:0]}, "test.csv: The table has a header, and no rows"),
    ],
)
def test_a_folders_faults_are_named(files, message):
    for name, table in files.items():
        table.to_csv(f"{name}.csv", index=False)
    with pytest.raises(InputError, match=message):
        read_table(".")


def test_wbcatt_is_read_as_published(real_data):
    columns = {"image_column": "path", "class_column": "label", "ignore_columns": "img_name"}
    folder = real_data("wbcatt")
    data = load_table(folder, **columns)
    for name, split in data.splits.items():
        published = pd.read_csv(folder / f"pbc_attr_v1_{name}.csv")
        assert [path.name for path in split.inputs.paths] == published["img_name"].tolist()
        big = split.concepts[:, data.concept_names.index("cell_size::big")]
        assert big.tolist() == (published["cell_size"] == "big").tolist()
    assert (len(data.class_names), len(data.group_names)) == (5, 11)


@pytest.mark.parametrize(
    "concepts",
    [
        np.ma.array([[1], [0], [1]] * 2, mask=[[0], [0], [1]] * 2),
        pd.DataFrame({"x": [1, 0, pd.NA] * 2}, dtype=object),
        pd.DataFrame({"x": [True, False, None] * 2}, dtype="boolean"),
        [[1], [0], [None]] * 2,
    ],
    ids=["mask", "object", "nullable", "list"],
)
def test_arrays_keep_what_is_unknown(concepts):
    data = from_arrays(np.ones((6, 1)), concepts, [0] * 6, splits=["train"] * 4 + ["dev", "test"])
    assert data.train.concepts.nan_to_num(-1).flatten().tolist() == [1, 0, -1, 1]


@pytest.mark.parametrize(
    "classes",
    [np.array(["a", np.nan, "a"]), ["a", " ", "a"], np.ma.array([1, 2, 1], mask=[0, 1, 0])],
)
def test_arrays_take_no_gap_for_a_class(classes):
    with pytest.raises(InputError, match=r"Row 1.*there is no class"):
        from_arrays(np.ones((3, 1)), np.ones((3, 1)), classes)


@pytest.mark.parametrize(("mode", "value"), [("L", 55), ("I;16", 55 * 257)])
def test_white_may_be_zero(mode, value):
    Image.new(mode, (2, 2), value).save("scan.tif")
    black_is_zero, white_is_zero = (struct.pack("<HHIH", 262, 3, 1, each) for each in (1, 0))
    Path("scan.tif").write_bytes(
        Path("scan.tif").read_bytes().replace(black_is_zero, white_is_zero)
    )
    assert open_rgb("scan.tif").getpixel((0, 0)) == (200, 200, 200)
