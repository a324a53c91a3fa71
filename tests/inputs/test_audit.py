"""The audit finds flipped labels, leaves true ones alone, and writes what it should."""

import csv
import json
import re
from dataclasses import replace
from html import unescape
from pathlib import Path

import pandas as pd
import pytest
import torch
from PIL import Image

from cpo_tutorial import InputError, add_noise, load_table, recorded
from cpo_tutorial.audit import audit_labels, audit_table, repair, tables
from cpo_tutorial.audit.evidence import _kernel_basis, _left_out, class_votes
from cpo_tutorial.cli import main
from cpo_tutorial.models.backbones import PHOTO_BACKBONE
from cpo_tutorial.noise import flip_labels
from cpo_tutorial.tables.reader import read_table

ODD = '=1+1;@b <b>a&"b"</script>'


def made_up(individual, visible, rows=600):
    """Concepts that follow 10 classes, but for a share, and features that may show them."""
    lots = torch.Generator().manual_seed(0)
    classes = torch.arange(rows) % 10
    truth = (torch.rand(10, 12, generator=lots) < 0.35).float()[classes]
    truth = flip_labels(truth, individual, generator=lots)
    features = visible * truth.repeat(1, 2) + torch.randn(rows, 24, generator=lots)
    return features, truth, classes, lots


@pytest.mark.parametrize(
    ("individual", "visible"), [(0, 0), (0.15, 3), (0.5, 3)], ids=["class", "both", "image"]
)
def test_each_kind_of_evidence_is_used_as_far_as_it_goes(individual, visible):
    features, truth, classes, lots = made_up(individual, visible)
    assert audit_labels(features, truth, classes).changed.float().mean() < 0.01
    found = audit_labels(features, flip_labels(truth, 0.2, generator=lots), classes)
    wrong = found.labels != truth
    assert found.flip_rate == pytest.approx(0.2, abs=0.035)
    assert (found.repaired != truth).float().mean() < 0.05
    assert abs(found.p_wrong.mean() - wrong.float().mean()) < 0.025


def test_with_no_evidence_rare_concepts_are_not_voted_away():
    features, _, classes, lots = made_up(0, 0)
    labels = (torch.rand(600, 6, generator=lots) < 0.1).float()
    assert not audit_labels(features, labels, classes).changed.any()


@pytest.mark.parametrize(("columns", "ones"), [(3, 1), (3, 12), (12, 40)])
def test_rare_concepts_neither_stop_the_repair_nor_are_erased_by_it(columns, ones):
    features, truth, classes, lots = made_up(0, 0)
    labels = flip_labels(truth, 0.15, generator=lots)
    rare = torch.rand(600, columns, generator=lots).argsort(0) < ones
    found = audit_labels(features, torch.cat([labels, rare], 1), classes)
    assert (found.repaired[:, :12] != truth).float().mean() < 0.01
    assert not found.changed[:, 12:].any()


def test_unknown_labels_stay_unknown_and_constant_columns_do_no_harm():
    features, truth, classes, lots = made_up(0, 1)
    labels = flip_labels(truth, 0.1, generator=lots)
    labels[::3], labels[:, 0], labels[:, 1], features[:, 0] = torch.nan, torch.nan, 1, 7
    found = audit_labels(features, labels, classes)
    assert torch.equal(found.p_wrong.isnan(), labels.isnan())
    assert torch.equal(found.repaired.isnan(), labels.isnan())
    assert (found.repaired == 1 - truth)[:, 2:].float().mean() < 0.01
    assert (found.repaired[:, 1] == 1).all()


def test_evidence_leaves_each_label_out(monkeypatch):
    features, truth, classes, _ = made_up(0.2, 1, rows=40)
    monkeypatch.setattr("cpo_tutorial.audit.evidence.PENALTIES", [1.0])
    basis, strength = _kernel_basis(features)
    other = truth.clone()
    other[7] = 1 - other[7]
    for evidence in (
        lambda labels: _left_out(basis, strength, labels.double()),
        lambda labels: class_votes(labels, classes)[0],
    ):
        assert torch.allclose(evidence(truth)[7], evidence(other)[7])
        assert not torch.allclose(evidence(truth)[17], evidence(other)[17])


def test_repair_never_reads_the_test_split(features):
    noisy = add_noise(features, 0.25)
    mended, _ = repair(noisy)
    again, _ = repair(replace(noisy, test=noisy.val))
    assert mended.test is noisy.test
    assert torch.equal(mended.train.concepts, again.train.concepts)
    assert (mended.val.concepts != features.val.concepts).float().mean() < 0.03


@pytest.fixture
def table(monkeypatch):
    """60 plain images in two classes, with one wrong answer in each column."""
    monkeypatch.setattr(tables, "evidence_inputs", lambda files, *_: files[:].float().mean((2, 3)))
    monkeypatch.setattr("cpo_tutorial.audit.posterior.LEAST_RATE", 0.02)  # Too few to estimate it.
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

    for module in ("tables", "labels"):
        monkeypatch.setattr(f"cpo_tutorial.audit.{module}.evidence_inputs", mean_colours)
    audit_table(table, ignore_columns=["ring"])
    data = load_table(table, ignore_columns=["ring"])
    repair(data)
    repair(data, backbone="cnn")
    assert backbones == [PHOTO_BACKBONE, PHOTO_BACKBONE, "cnn"]


def test_a_word_in_one_row_is_pointed_out(table, capsys):
    table.write_text(table.read_text().replace(";red;", ";rde;", 1))
    load_table(table, ignore_columns=["ring"])
    assert "In 'wing', one row only has 'rde'" in capsys.readouterr().out


def test_the_command_writes_suspects_a_repaired_table_and_a_page(table, capsys):
    before = table.read_bytes()
    assert main(["audit", "labels.csv", "--out", "out", "--ignore-columns", "ring"]) == 0
    assert "changes 3 of 179" in capsys.readouterr().out
    assert table.read_bytes() == before
    assert json.loads(Path("out/audit.json").read_text())["changed_labels"] == 3

    suspects = pd.read_csv("out/suspects.csv")
    assert list(suspects) == ["image", "concept", "label", "p_wrong"] and len(suspects) == 179
    assert suspects["p_wrong"].is_monotonic_decreasing
    assert set(suspects["image"][:3]) == {"'=3.png", "6.png"}

    given, mended = (read_table(p, ignore_columns=["ring"]) for p in (table, "out/repaired.csv"))
    for name in ("images", "concept_names", "class_names"):
        assert getattr(mended, name) == getattr(given, name)
    assert mended.cells.columns["ring"] == given.cells.columns["ring"]
    assert mended.cells.columns[ODD][:10] == ["no", "yes"] * 4 + ["", "yes"]
    assert mended.cells.columns["wing"] == ["blue", "red"] * 30

    for name in ("suspects.csv", "repaired.csv"):
        assert not re.search(r'(^|[,;])"?[=+@-]', Path("out", name).read_text(), re.MULTILINE)
    page = Path("out/audit.html").read_text()
    assert ODD not in page and ODD in unescape(page) and "script>" not in page
    assert {source[:5] for source in re.findall(r'src="([^"]*)', page)} == {"data:"}


def test_a_repaired_table_reads_again_when_a_word_is_gone(table):
    frame = pd.read_csv(table, sep=";").drop(columns="ring").assign(shape="round")
    frame.loc[5, "shape"] = "square"
    found = audit_table(frame, "out")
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


def test_the_recorded_audits_meet_their_targets():
    cub, birds = recorded.results("cub_audit"), recorded.results("birds_audit")
    noisy = cub.query("noise == 0.3")
    assert len(noisy) == 5 and (noisy["estimated_rate"] - 0.3).abs().max() <= 0.02
    assert noisy["wrong_after"].max() <= 0.03
    assert pd.concat([cub, birds]).query("noise == 0")["changed"].max() < 0.01
    assert birds.query("noise == 0.2").eval("wrong_after / wrong_before").max() <= 0.5

    auc = recorded.results("cub_repair").pivot_table("concept_auc", "method", "noise")
    for method in ("CBM-BCE + RandInt", "CBM-CPO"):
        gain = auc.loc[f"Repair, then {method}", 0.3] - auc.loc[method, 0.3]
        assert gain >= 2 / 3 * (auc.loc[method, 0] - auc.loc[method, 0.3])
