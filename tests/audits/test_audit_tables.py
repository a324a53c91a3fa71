"""The audit of a table: the files that it writes, and the review that it reads back."""

import csv
import json
import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cpo_tutorial import InputError, load_table
from cpo_tutorial._support.devices import is_cpu_with_bfloat16
from cpo_tutorial.audit import audit_table, repair, tables
from cpo_tutorial.cli import main
from cpo_tutorial.data.sets.cub import read_answers, read_index
from cpo_tutorial.data.tables.reader import read_table
from cpo_tutorial.models.backbones import FROZEN_BACKBONE

ODD = '=1+1;@b <b>a&"b"</script>'
RING = {"ignore_columns": ["ring"]}


@pytest.fixture
def table(monkeypatch):
    """60 plain images in two classes, with one wrong answer in each column."""
    monkeypatch.setattr(tables, "evidence_inputs", lambda files, *_: files[:].float().mean((2, 3)))
    rows = [["image", "class", ODD, "wing", "ring"]]
    for number in range(60):
        name, red = f"{'=' * (number == 3)}{number}.png", number % 2
        Image.new("RGB", (9, 9), (200 * red, number, 0)).save(name)
        rows.append([name, ["-jay", ODD][red], ["no", "yes"][red], ["blue", "red"][red], number])
    rows[4][2], rows[7][3], rows[9][2] = "no", "red", ""
    with Path("labels.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    return Path("labels.csv")


def test_a_table_is_repaired_by_the_evidence_that_audits_it(table, monkeypatch):
    backbones = []

    def mean_colours(files, backbone, *_):
        backbones.append(backbone)
        return files[:].float().mean((2, 3))

    for module in ("tables", "data_sets"):
        monkeypatch.setattr(f"cpo_tutorial.audit.{module}.evidence_inputs", mean_colours)
    audit_table(table, ignore_columns=["ring"])
    data = load_table(table, ignore_columns=["ring"])
    repair(data)
    repair(data, backbone="cnn")
    assert backbones == [FROZEN_BACKBONE, FROZEN_BACKBONE, "cnn"]


def test_a_word_in_one_row_is_pointed_out(table, capsys):
    table.write_text(table.read_text().replace(";red;", ";rde;", 1))
    load_table(table, ignore_columns=["ring"])
    assert "In 'wing', one row only has 'rde'" in capsys.readouterr().out


def test_the_command_writes_suspects_a_repaired_table_and_a_page(table, capsys):
    before = table.read_bytes()
    assert (
        main(["audit", "labels.csv", "--repair", "--out", "out", "--ignore-columns", "ring"]) == 0
    )
    assert "changes 2 of 119" in capsys.readouterr().out
    assert table.read_bytes() == before
    assert json.loads(Path("out/audit.json").read_text())["changed_labels"] == 2

    suspects = pd.read_csv("out/suspects.csv")
    assert list(suspects) == ["image", "concept", "label", "p_wrong"] and len(suspects) == 119
    assert suspects["p_wrong"].is_monotonic_decreasing
    assert set(suspects["image"][:2]) == {"'=3.png", "6.png"}

    given, mended = (read_table(p, ignore_columns=["ring"]) for p in (table, "out/repaired.csv"))
    for name in ("images", "concept_names", "class_names"):
        assert getattr(mended, name) == getattr(given, name)
    assert mended.cells.columns["ring"] == given.cells.columns["ring"]
    assert mended.cells.columns[ODD][:10] == ["no", "yes"] * 4 + ["", "yes"]
    assert mended.cells.columns["wing"] == ["blue", "red"] * 30

    for name in ("suspects.csv", "repaired.csv", "review.csv"):
        assert not re.search(r'(^|[,;])"?[=+@-]', Path("out", name).read_text(), re.MULTILINE)
    page = Path("out/audit.html").read_text()
    assert ODD not in page and ODD in unescape(page) and page.count("</script>") == 1
    assert {source[:5] for source in re.findall(r'src="([^"]*)', page)} == {"data:"}


def test_a_repaired_table_reads_again_when_a_word_is_gone(table):
    frame = pd.read_csv(table, sep=";").drop(columns="ring").assign(shape="round")
    frame.loc[5, "shape"] = "square"
    review = pd.DataFrame({"image": ["5.png"], "concept": "shape", "truth": "round"})
    found = audit_table(frame, "out", reviewed=review)
    mended = read_table("out/repaired.csv")
    assert mended.concept_names[-2:] == ("shape::round", "shape::square")
    assert mended.everything.concepts[:, -2:].sum(0).tolist() == [60, 0]
    torch.testing.assert_close(mended.everything.concepts, found.repaired, equal_nan=True)


def test_nothing_is_overwritten_unasked_and_the_table_never(table):
    options = {"ignore_columns": ["ring"]}
    audit_table(table, "out", **options)
    with pytest.raises(InputError, match="--overwrite"):
        audit_table(table, "out", **options)
    audit_table(table, "out", overwrite=True, **options)
    with pytest.raises(InputError, match="its own table"):
        audit_table("out/repaired.csv", "out", overwrite=True, **options)


def test_the_command_trains_on_a_table_and_names_its_faults(table, capsys):
    command = ["train", "--data", "labels.csv", "--backbone", "cnn", "--epochs", "1"]
    assert main(command) == 1
    assert "column 'ring'" in capsys.readouterr().err
    assert main([*command, "--ignore-columns", "ring", "--out", "out"]) == 0
    assert "Splits: 42 train, 6 val, 12 test" in capsys.readouterr().out


def test_a_column_of_words_gives_one_entry_and_a_clean_table_none(table):
    audit_table(table, "out", repair=True, **RING)
    page = " ".join(Path("out/audit.html").read_text().split())
    verdicts = re.findall(r'class="verdict">(.*?) \(', page)
    assert sorted(verdicts) == ["labelled no, probably yes", "labelled red, probably blue"]
    again = audit_table("out/repaired.csv", "clean", **RING)
    page = Path("clean/audit.html").read_text()
    assert not again.changed.any() and "Nothing is suspect" in page and '"verdict"' not in page


def test_the_review_is_read_back_and_its_answers_are_never_replaced(table):
    audit_table(table, "out", **RING)
    review = pd.read_csv("out/review.csv", dtype=str)
    assert list(review) == ["image", "concept", "label", "truth"] and review["truth"].isna().all()
    assert len(review) == 119
    review.assign(truth=review["label"]).to_csv("out/review.csv", index=False)
    filled = Path("out/review.csv").read_bytes()
    command = ["audit", "labels.csv", "--out", "out", "--ignore-columns", "ring", "--overwrite"]
    assert main([*command, "--reviewed", "out/review.csv"]) == 0
    summary = json.loads(Path("out/audit.json").read_text())
    assert summary["changed_labels"] == summary["flip_rate"] == 0
    assert main(command) == 0 and Path("out/review.csv").read_bytes() == filled


def test_a_review_as_typed_mends_and_fills_what_it_names(table):
    rows = ["My review", "Truth;IMAGE;Concept", " RED ;./2.png;Wing", "", "yes;4.png;wing::red"]
    quoted = ODD.replace('"', '""')
    Path("typed.csv").write_text("\n".join([*rows, f'No;8.png;"{quoted}"', "?;1.png;wing"]))
    found = audit_table(table, "out", reviewed="typed.csv", **RING)
    assert found.repaired[[2, 4], 1:].tolist() == [[0, 1], [0, 1]] and found.repaired[8, 0] == 0
    mended = read_table("out/repaired.csv", **RING).cells.columns
    assert (mended["wing"][2], mended["wing"][4], mended[ODD][8]) == ("red", "red", "no")
    written = pd.read_csv("out/review.csv").dropna(subset="truth")
    assert written["image"].tolist() == ["2.png", "4.png", "8.png"]
    assert written["label"].isna().tolist() == [False, False, True]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["99.png,wing,red"], "another table.*'99.png'"),
        (["1.png,tail,1"], "no concept 'tail'"),
        (["1.png,wing,green"], "'green' is no answer"),
        (["1.png,wing,red", "1.png,wing::blue,1"], "Row 3.*says otherwise"),
        (["1.png,wing,"], "no truth"),
    ],
)
def test_a_review_that_cannot_be_used_is_refused_with_its_cause(table, rows, cause):
    Path("bad.csv").write_text("\n".join(["image,concept,truth", *rows]))
    with pytest.raises(InputError, match=cause):
        audit_table(table, "out", reviewed="bad.csv", **RING)
    assert not Path("out").exists()


def test_a_long_table_names_its_careless_rater_and_is_repaired_as_a_wide_one():
    lots, words = np.random.default_rng(0), np.array(["blue", "brown", "red"])
    truth = lots.integers(3, size=300)
    np.save("features.npy", 3 * np.eye(3)[truth] + lots.normal(size=(300, 3)))
    answers = pd.concat(
        pd.DataFrame({"image": range(300), "class": np.arange(300) % 2, "concept": "wing"}).assign(
            rater=rater,
            label=words[np.where(lots.random(300) < p, lots.integers(3, size=300), truth)],
        )
        for rater, p in {"first": 0.2, ODD: 0.8, "third": 0.2}.items()
    )
    found = audit_table(answers, "out", features="features.npy")
    assert found.raters.query("careless").index.tolist() == [ODD]
    mended = pd.read_csv("out/repaired.csv")
    assert list(mended) == ["image", "class", "wing"]
    majority = (found.labels.argmax(1).numpy() != truth).mean()
    assert (mended["wing"] != words[truth]).mean() < majority / 2
    assert ODD not in Path("out/audit.html").read_text()


def test_every_unreadable_image_is_named(table):
    for name in ("5.png", "50.png"):
        Path(name).write_text("no image")
    with pytest.raises(InputError, match=r"(?s)2 images.*5\.png.*50\.png"):
        audit_table(table, **RING)


def test_200_reviews_mend_and_calibrate_cubs_real_answers(real_data):
    folder, checks = real_data("CUB_200_2011"), real_data("cub_checks")
    file = checks / "image_attribute_labels_1198.txt"
    index = (
        read_index(folder).loc[np.unique(np.loadtxt(file, int, usecols=0))].query("`class` < 50")
    )
    labels = pd.DataFrame(read_answers(file, index.index.to_numpy())[0].numpy(), index["path"])
    truth = np.loadtxt(checks / "class_concepts_200x112.txt")[index["class"]]
    frame = labels.assign(**{"class": index["class"].to_numpy()}).rename_axis("image").reset_index()
    options = {
        "root": folder / "images",
        "precision": "bfloat16" if is_cpu_with_bfloat16(torch.device("cpu")) else "auto",
    }
    assert not audit_table(frame, "out", **options).settled
    review = pd.read_csv("out/review.csv")
    review["truth"] = truth[labels.index.get_indexer(review["image"]), review["concept"]]
    found = audit_table(frame, reviewed=review, **options)
    wrong, p_wrong = (labels != truth).to_numpy().ravel(), found.p_wrong.numpy().ravel()
    likeliest = found.posterior.round().numpy()  # Unlike the repair, it covers the test rows.
    assert len(review) == 200 and (likeliest != truth).mean() <= 0.11
    gaps = pd.Series(wrong - p_wrong).groupby((10 * p_wrong).astype(int)).sum()
    assert gaps.abs().sum() / len(wrong) < 0.05


def test_nothing_changes_unasked_and_a_test_row_only_by_an_answer():
    kinds = np.arange(200) % 2
    np.save("features.npy", kinds[:, None] + np.linspace(0, 0.1, 200)[:, None])
    splits, labels = ["train"] * 150 + ["test"] * 50, kinds.copy()
    labels[[3, 40, 77, 160, 171]] ^= 1
    frame = pd.DataFrame({"image": range(200), "class": kinds, "split": splits, "cap": labels})

    def changed(**options):
        audit_table(frame, "out", features="features.npy", overwrite=True, **options)
        return np.flatnonzero(pd.read_csv("out/repaired.csv")["cap"] != labels).tolist()

    assert changed() == []
    assert changed(repair=True) == changed(class_determines=True) == [3, 40, 77]
    with pytest.warns(UserWarning, match="Nothing is inferred"):
        assert changed(reviewed=pd.DataFrame({"image": [160], "concept": "cap", "truth": 0})) == [
            160
        ]


def test_no_value_is_erased():
    kinds = np.arange(200) % 2
    np.save("features.npy", kinds[:, None] * 1.0)
    words = np.where(np.arange(200) % 20 == 0, "lilac", np.array(["blue", "red"])[kinds])
    frame = pd.DataFrame({"image": range(200), "class": kinds, "hue": words})
    audit_table(frame, "out", features="features.npy", class_determines=True)
    assert (pd.read_csv("out/repaired.csv")["hue"] == words).all()


def hues(rows=600, **columns):
    """Three words that the features show, and the table's features on disk."""
    lots, words = np.random.default_rng(0), np.array(["blue", "brown", "red"])
    truth = lots.integers(3, size=rows)
    np.save("features.npy", 6 * np.eye(3)[truth] + lots.normal(size=(rows, 3)))
    said = np.where(lots.random(rows) < 0.15, (truth + lots.integers(1, 3, rows)) % 3, truth)
    frame = pd.DataFrame({"image": range(rows), "class": np.arange(rows) % 2, "hue": words[said]})
    return frame.assign(**columns), words[truth]


def test_rates_and_counts_are_of_cells_and_each_value_is_counted_before_and_after():
    frame, truth = hues()
    found = audit_table(frame, "out", features="features.npy", repair=True)
    summary, mended = (
        json.loads(Path("out/audit.json").read_text()),
        pd.read_csv("out/repaired.csv"),
    )
    assert found.flip_rate == pytest.approx((frame.hue != truth).mean(), abs=0.01)
    assert summary["known_labels"] == len(found.suspects) == 600
    assert summary["changed_labels"] == (mended.hue != frame.hue).sum() > 50
    counts = pd.concat([frame.hue.value_counts(), mended.hue.value_counts()], axis=1)
    assert summary["values"] == {"hue": counts.T.reset_index(drop=True).to_dict("list")}
    before, after = counts.loc["red"]
    assert f"red: {before} → {after}" in Path("out/audit.html").read_text()
    assert torch.allclose(found.posterior.sum(1), torch.ones(600))


def test_the_test_rows_that_training_draws_keep_what_people_said():
    frame, truth = hues()
    audit_table(frame, "out", features="features.npy", repair=True)
    given, mended = (load_table(t, features="features.npy") for t in (frame, "out/repaired.csv"))
    assert [*given.test.ids] == [*mended.test.ids]
    assert torch.equal(given.test.concepts, mended.test.concepts)
    training = mended.train.ids.astype(int)
    assert (pd.read_csv("out/repaired.csv").hue != truth)[training].mean() < 0.01


@pytest.mark.parametrize("tested", [200, 1600])
def test_named_test_labels_are_no_evidence_about_training_labels(tested):
    frame, _ = hues(400 + tested, split=["train"] * 400 + ["test"] * tested)
    other = frame.assign(hue=frame.hue.where(frame.split == "train", "red"))
    ours, theirs = (audit_table(each, features="features.npy") for each in (frame, other))
    assert torch.equal(ours.posterior[:400], theirs.posterior[:400])


def test_a_repair_before_training_gives_each_cell_one_word():
    frame, truth = hues()
    mended, _ = repair(load_table(frame, features="features.npy"))
    assert (mended.train.concepts.sum(1) == 1).all()
    said = np.array(["blue", "brown", "red"])[mended.train.concepts.argmax(1)]
    assert (said != truth[mended.train.ids.astype(int)]).mean() < 0.01


def test_a_blank_that_means_none_is_a_value_like_the_others():
    frame, truth = hues(split=["train"] * 598 + ["test"] * 2)
    frame = frame.replace({"hue": {"blue": ""}})
    options = {"features": "features.npy", "blank_means": "no", "repair": True}
    audit_table(frame, "out", **options)
    page = " ".join(Path("out/audit.html").read_text().split())
    verdicts = set(
        re.findall(r'"verdict">labelled (\S+), (?:probably|but it looks like) (\S+)', page)
    )
    assert {("(none)", "red"), ("red", "(none)")} <= verdicts
    assert all(label != guess for label, guess in verdicts)
    mended = pd.read_csv("out/repaired.csv").hue.fillna("blue")
    assert (mended != truth).mean() < 0.01
    row = int(np.flatnonzero(truth == "red")[0])
    review = pd.DataFrame({"image": [row], "concept": "hue", "truth": "(none)"})
    with pytest.warns(UserWarning, match="Nothing is inferred"):
        assert not audit_table(frame, reviewed=review, **options).repaired[row].any()


@pytest.mark.parametrize("tied_by", ["group", "copies"])
def test_a_patients_images_do_not_vouch_for_each_other(tied_by):
    lots, patient = np.random.default_rng(0), np.arange(400) // 5
    blur = 0.2 * lots.normal(size=(400, 30)) * (tied_by == "group")
    np.save("features.npy", lots.normal(size=(80, 30))[patient] + blur)
    coins = lots.integers(2, size=(80, 6))[patient]
    frame = pd.DataFrame(coins, columns=[*"abcdef"]).assign(image=range(400))
    frame["class"], options = patient % 2, {"features": "features.npy"}
    if tied_by == "group":
        assert audit_table(frame, **options).disagreement < 0.02
        frame["patient"], options["group_column"] = patient, "patient"
    assert audit_table(frame, **options).disagreement > 0.3


SPLIT = ["train"] * 400 + ["test"] * 200
GIVEN = {"features": "features.npy"}


def test_a_tie_in_a_test_row_stays_unknown():
    frame, truth = hues(split=SPLIT)
    answers = pd.concat([frame.assign(rater="one"), frame.assign(rater="two", hue=truth)])
    audit_table(answers, "out", **GIVEN)
    unknown = pd.read_csv("out/repaired.csv").hue.isna()
    assert unknown.equals((frame.hue != truth) & (frame.split == "test")) and unknown.any()


@pytest.mark.filterwarnings("ignore:The review's answers are used")
def test_denying_a_word_changes_only_a_cell_that_held_it_and_outlives_the_round():
    frame, truth = hues(split=SPLIT)
    wrong = np.flatnonzero(frame.hue != truth)
    third = {row: ({"blue", "brown", "red"} - {frame.hue[row], truth[row]}).pop() for row in wrong}
    denied = third | {row: frame.hue[row] for row in (wrong[0], wrong[-1])}
    review = pd.DataFrame({"image": wrong, "concept": [f"hue::{denied[n]}" for n in wrong]})
    audit_table(frame, "out", reviewed=review.assign(truth=0), **GIVEN)
    mended = pd.read_csv("out/repaired.csv").hue
    assert mended[mended != frame.hue].to_dict() == {wrong[0]: truth[wrong[0]], wrong[-1]: "?"}
    audit_table(frame, "again", reviewed="out/review.csv", **GIVEN)
    assert pd.read_csv("again/repaired.csv").hue.equals(mended)


def test_one_hot_columns_are_one_cell_and_are_written_as_they_were():
    frame, _ = hues(split=SPLIT)
    wide = pd.get_dummies(frame, columns=["hue"], prefix_sep="::", dtype=int)
    found = audit_table(wide, "out", flip_rate=0.3, **GIVEN)
    mended = pd.read_csv("out/repaired.csv")
    assert [*mended] == [*wide] and (mended.filter(like="::").sum(axis=1) == 1).all()
    assert len(found.suspects) == 600 and found.changed_cells > 40


def test_a_table_whose_only_labels_are_in_test_rows_is_still_ranked():
    frame, truth = hues(split=SPLIT)
    found = audit_table(frame.assign(hue=frame.hue.where(frame.split == "test")), **GIVEN)
    worst = found.suspects.image[:10].astype(int)
    assert (frame.hue[worst] != truth[worst]).all()


def test_the_range_holds_what_a_short_review_confirmed():
    frame, truth = hues()
    review = pd.DataFrame({"image": range(40), "concept": "hue", "truth": "red"})
    with pytest.warns(UserWarning, match="Nothing is inferred"):
        found = audit_table(frame.assign(hue=truth), reviewed=review, **GIVEN)
    assert found.rate_range[0] == pytest.approx((truth[:40] != "red").sum() / 600)
    assert found.rate_range[0] <= found.flip_rate <= found.rate_range[1]


def test_a_soft_repair_keeps_a_rare_word():
    frame, _ = hues(split=SPLIT)
    frame.loc[:9, "hue"] = "lilac"
    data = load_table(frame, **GIVEN)
    lilac = data.concept_names.index("hue::lilac")
    assert repair(data, soft=True)[0].train.concepts[:, lilac].max() > 0.5
