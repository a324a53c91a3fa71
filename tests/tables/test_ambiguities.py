"""What could mean two things is refused, with the way out. Nothing is left out in silence."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from folders import write_image
from PIL import Image

from cpo_tutorial import InputError, compare_losses, from_arrays, predict_table, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial._support.files import claimed
from cpo_tutorial.cli import main
from cpo_tutorial.data.feature_files import read_features
from cpo_tutorial.data.tables.cells import LIMITS, PLACES
from cpo_tutorial.data.tables.reader import read_table
from cpo_tutorial.recorded.checkpoints import toy_models


@pytest.fixture
def table():
    for n in range(12):
        write_image(Path(f"é {n}.png"), 20 * n)
    names = [f"é {n}.png" for n in range(12)]
    return pd.DataFrame({"image": names, "class": ["owl", "jay"] * 6, "hat": [0, 0, 1] * 4})


def long(table):
    return table.melt(["image", "class"], var_name="concept", value_name="label")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class": [0, 1, -1]}, "no class, if '-1' means"),
        ({"class": ["owl", "jay", "Unknown"]}, "if 'Unknown' means"),
        ({"class": ["EU", "NA"]}, "if 'NA' means"),
        ({"class": [*"CcDd"]}, "may be one value or two"),
        ({"genes": ["Aa", "aa", "AA"]}, "may be one value or two"),
        ({"marks": ["dots", "rings", "dots#rings"]}, "several answers"),
        ({"cap_r1": [0, 1], "cap_r2": [1, 0]}, "two raters' answers.*long table"),
        ({"Reader A cap": [0, 1], "Reader B cap": [1, 0]}, "two raters' answers"),
        ({"cap": [1, -1, 0]}, "--zero-means"),
    ],
)
def test_it_is_refused(table, change, message):
    with pytest.raises(InputError, match=message):
        read_table(table.assign(**{name: v * (12 // len(v)) for name, v in change.items()}))


def test_what_has_one_meaning_is_read(table):
    def read(name, values, **options):
        return read_table(table.assign(**{name: values * (12 // len(values))}), **options)

    assert read("class", [1, -1]).class_names == ("1", "-1")
    assert len(read("hue", ["dark", "brown", "dark brown"]).concept_names) == 4
    assert (
        read("rater", ["r1", "r2"]).concept_names
        == read("certainty", [0, 1]).concept_names
        == ("hat",)
    )
    labels = read("hat", [1, -1, 0], zero_means="unknown").everything.concepts[:3, 0]
    assert labels.nan_to_num(9).tolist() == [1, 0, 9]
    encoded = table.assign(image=[f"/files/?d=x/%C3%A9%20{n}.png" for n in range(12)])
    assert read_table(encoded).images == read_table(table).images


def test_repeated_answers_are_not_raters_who_agree(table):
    once, other = long(table), long(table.assign(hat=1))
    assert read_table(pd.concat([once, other])).everything.answers.labels.shape == (12, 1, 2)
    for parts in ([once, once], [once, once[:3]], [once, other] * 2):
        with pytest.raises(InputError, match="exported twice"):
            read_table(pd.concat(parts))
    for form in (table, once):
        with pytest.raises(InputError, match="'r1' answered this in row 2 too"):
            read_table(
                pd.concat(
                    [form.assign(rater="r1"), form.assign(rater="r2"), form[:1].assign(rater="r1")]
                )
            )


def test_a_concept_does_not_take_another_columns_name(table, features):
    with pytest.raises(InputError, match="'Class' is a column's name too"):
        read_table(pd.concat([long(table), long(table).assign(concept="Class")]))
    rows = features.train
    data = from_arrays(
        rows.inputs, rows.concepts[:, :2], rows.classes, concept_names=["class", "b"]
    )
    found = predict_table(run(data, epochs=1), data.test)
    assert [*found] == ["image", "class", "probability", "concept: class", "b", "unfamiliar"]


def test_features_in_memory_are_sent_to_from_arrays(table, features):
    with pytest.raises(InputError, match="use from_arrays"):
        read_table(table, features=features.train.inputs)


def test_the_cause_is_named(table):
    table.to_csv("western.csv", index=False, encoding="cp1252")
    with pytest.raises(InputError, match="--encoding cp1252"):
        read_table("western.csv")
    assert read_table("western.csv", encoding="cp1252").images == read_table(table).images
    Path("spaces.txt").write_text("image class hat\na.png owl 1\n")
    with pytest.raises(InputError, match="separated by spaces"):
        read_table("spaces.txt")
    np.savez("named.npz", features=np.eye(12), image=table["image"].to_numpy(object))
    with pytest.raises(InputError, match=r"Python objects.*str\(name\) for name"):
        read_features("named.npz")


def test_a_wide_table_has_the_limit_on_labels_too(table, monkeypatch):
    monkeypatch.setitem(LIMITS, PLACES, 40)
    with pytest.raises(InputError, match="more than 40 places"):
        read_table(table.assign(hue=["red", "tan", "blue"] * 4))


@pytest.mark.filterwarnings("ignore:This model was stored without")
def test_a_folders_files_are_answered_or_named():
    write_image(Path("elsewhere/linked.png"), 0)
    Path("photos").mkdir()
    Image.new("RGB", (8, 8)).save("photos/saved.jfif", "JPEG")
    Path("photos/scan.dcm").touch()
    Path("photos/more").symlink_to(Path("elsewhere").absolute())
    Path("elsewhere/loop").symlink_to(Path("photos").absolute())
    with pytest.warns(Notice, match=r"left out: 1, such as scan\.dcm"):
        found = predict_table(toy_models()["CBM-CPO"], "photos")
    assert [Path(name).name for name in found["image"]] == ["linked.png", "saved.jfif"]


def test_no_command_replaces_what_another_wrote(features):
    model = run(features, epochs=1).model
    with claimed(Path("out")), pytest.raises(InputError, match="Another run is writing"):
        predict_table(model, features.test, out="out")
    (killed := Path("out/.predictions.csv.0123abcd.part")).touch()
    predict_table(model, features.test, out="out")
    assert not killed.exists() and Path("out/predictions.csv").read_bytes()[:3] == b"\xef\xbb\xbf"
    Path("out/comparison.html").write_text("mine")
    with pytest.raises(InputError, match="not ours"):
        compare_losses(features, "out")


def test_every_review_counts_and_notes_are_kept(table, capsys):
    np.save("features.npy", np.arange(12.0)[:, None])
    table.to_csv("labels.csv", index=False, encoding="cp1252")
    for name, row in [("first", 0), ("second", 1)]:
        Path(f"{name}.csv").write_text(f"image,concept,truth\né {row}.png,hat,1\n", "cp1252")
    Path("out").mkdir()
    Path("out/review.csv").write_text(notes := "image,concept,truth,note\na.png,hat,,blurred\n")
    command = "audit labels.csv --features features.npy --encoding cp1252 --out out"
    assert main([*command.split(), "--reviewed", "first.csv", "--reviewed", "second.csv"]) == 0
    assert "answers 2 cells" in capsys.readouterr().out
    assert pd.read_csv("out/repaired.csv")["hat"][:2].tolist() == [1, 1]
    assert Path("out/review.csv").read_text() == notes


def test_a_comparison_prints_where_there_is_no_lambda(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    command = (
        "-m cpo_tutorial compare --classes 2 --epochs 1 --seeds 2 --concept-weights 1 --out out"
    )
    assert b"Each seed chose" in subprocess.check_output([sys.executable, *command.split()])


@pytest.mark.parametrize("spelt", ["hat.", "ｈａｔ"])
def test_a_concept_that_is_typed_another_way_is_the_same_concept(table, spelt):
    answers = long(table)
    answers.loc[0, "concept"] = spelt
    assert read_table(pd.concat([answers, long(table).assign(concept="b")])).concept_names == (
        "hat",
        "b",
    )
