"""The report's numbers are right, and it warns when it should, and only then."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from folders import write_image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from cpo_tutorial import InputError, evaluate, from_arrays, intervention_curve, run
from cpo_tutorial.cli import main
from cpo_tutorial.reports.intervals import aucs, share


def made_up(change=lambda concepts, classes, rng: None, blur=0.1):
    rng = np.random.default_rng(0)
    concepts = (rng.random((1500, 4)) < 0.5).astype(float)
    features = np.column_stack(
        [concepts + blur * rng.normal(size=(1500, 4)), rng.normal(size=1500)]
    )
    classes = concepts[:, 0] + 2 * concepts[:, 1]
    change(concepts, classes, rng)
    splits = ["train"] * 700 + ["val"] * 200 + ["test"] * 600
    return from_arrays(features, concepts, classes, splits=splits, concept_names=[*"abcd"])


def headlines(data, **settings):
    return [each.partition(".")[0] for each in run(data, epochs=15, **settings).report.warnings]


@pytest.mark.parametrize("blur", [0.1, 0.4, 0.8])
def test_true_labels_get_no_warning_however_hard_they_are_to_see(blur):
    assert headlines(made_up(blur=blur)) == []


def test_a_concept_that_the_features_do_not_show_is_named():
    def coin(concepts, classes, rng):
        concepts[:, 3] = rng.random(1500) < 0.5

    report = run(made_up(coin), epochs=15).report
    (warning,) = report.warnings
    assert warning.startswith("1 concept was not learned") and " d (0." in warning
    assert report.concepts["name"].iloc[0] == "d"


def test_a_rare_value_that_is_never_found_is_named():
    def rare(concepts, classes, rng):
        concepts[:, 3] *= rng.random(1500) < 0.15

    (warning,) = run(made_up(rare), epochs=15).report.warnings
    assert "rarely found" in warning and " d (0 of " in warning


def test_random_classes_are_no_better_than_chance():
    found = headlines(made_up(lambda concepts, classes, rng: rng.shuffle(classes)))
    assert found[0] == "The model is no better than chance"


def test_a_class_that_leaks_past_the_concepts_is_noticed():
    data = made_up().without_groups(["b"])
    assert "Correcting the concepts does not help" in headlines(data, randint=0, concept_weight=1)


def test_flipped_test_labels_are_in_doubt():
    def flip(concepts, classes, rng):
        concepts[:] = abs(concepts - (rng.random(concepts.shape) < 0.1))

    for settings in ({"epochs": 15}, {"epochs": 1}, {"epochs": 15, "repair": True}):
        labels = run(made_up(flip), **settings).report.labels
        assert (labels.flip_rate, labels.test_floor) == pytest.approx((0.1, 0.1), abs=0.04)


def test_harm_from_wrong_test_labels_is_not_called_leakage():
    def flip(concepts, classes, rng):
        concepts[:] = abs(concepts - (rng.random(concepts.shape) < 0.1))

    said = " ".join(run(made_up(flip), epochs=15, repair=True).report.warnings)
    assert "the corrections are the test labels" in said and "leakage" not in said


def test_the_baseline_is_as_good_as_scikit_learns():
    data = made_up(blur=0.6)
    ours, train, test = run(data, epochs=1).report.baseline, data.train, data.test
    accuracy = (
        LogisticRegression().fit(train.inputs, train.classes).score(test.inputs, test.classes)
    )
    fits = [LogisticRegression().fit(train.inputs, labels) for labels in train.concepts.T]
    auc = roc_auc_score(
        test.concepts, np.stack([f.decision_function(test.inputs) for f in fits], 1)
    )
    assert (ours["accuracy"].value, ours["auc"].value) == pytest.approx((accuracy, auc), abs=0.015)


def test_intervals_hold_the_truth_19_times_in_20():
    lots, held = torch.Generator().manual_seed(0), []
    truth = torch.special.ndtr(torch.tensor(0.5**0.5)).item()
    for _ in range(400):
        labels = (torch.rand(200, 1, generator=lots) < 0.3).float().expand(-1, 3)
        scores = labels + torch.randn(200, 1, generator=lots)  # Three copies are no more evidence.
        mean, accuracy = aucs(scores, labels)[0], share(torch.rand(200, generator=lots) < 0.9)
        held.append([mean.low < truth < mean.high, accuracy.low < 0.9 < accuracy.high])
    assert mean.value == pytest.approx(roc_auc_score(labels, scores))
    assert np.mean(held, 0) == pytest.approx([0.95, 0.95], abs=0.03)


def test_only_rows_with_labels_count_as_corrected():
    data = made_up(blur=0.6)
    result, labelled = run(data, epochs=10), data.test.take(slice(200))
    data.test.concepts[200:] = torch.nan
    found, expected = (evaluate(result, each) for each in (data.test, labelled))
    assert found["corrected_accuracy"] == expected["corrected_accuracy"] > found["task_accuracy"]
    assert intervention_curve(result, data.test).equals(intervention_curve(result, labelled))


def test_train_lists_its_splits_and_says_why_a_score_is_missing(capsys):
    names = [f"={n}.png" for n in range(30)]
    splits = ["train"] * 20 + ["val"] * 5 + ["test"] * 5
    for n, name in enumerate(names):
        write_image(Path(name), 8 * n)
    red = [n % 2 * (split != "test") for n, split in enumerate(splits)]
    table = pd.DataFrame({"image": names, "class": [0, 1] * 15, "split": splits, "red": red})
    table.to_csv("labels.csv", index=False)
    assert main(["train", "--data", "labels.csv", "--backbone", "cnn", "--out", "out"]) == 0
    said = capsys.readouterr().out
    assert "nan" not in said and "no concept has both of its values in the test split" in said
    assert "1 concept is not tested" in Path("out/report.html").read_text(encoding="utf-8")
    listed = pd.read_csv("out/splits.csv")
    assert listed.to_numpy().tolist() == [[f"'{n}", s] for n, s in zip(names, splits, strict=True)]


@pytest.mark.parametrize("name", ["report.html", "splits.csv"])
def test_a_users_own_file_is_not_replaced(features, name):
    Path(name).write_text("mine")
    with pytest.raises(InputError, match=name):
        run(features, epochs=1, out=".")
    assert Path(name).read_text() == "mine"


@pytest.mark.parametrize("model", ["cem", "probcbm_sequential", "no_concepts"])
def test_every_kind_of_model_has_a_report_even_with_no_test_label(few_birds, model):
    unknown = replace(few_birds.test, concepts=few_birds.test.concepts * torch.nan)
    for data in (few_birds, replace(few_birds, test=unknown)):
        page = run(data, model=model, epochs=1, embedding_samples=2)._repr_html_()
        assert "no better than chance" in page and " nan" not in page and "&gt;nan" not in page


def test_the_verdict_leads_with_a_class_that_is_missed():
    def hidden(concepts, classes, rng):
        classes[rng.random(1500) < 0.02] = 4

    verdict = run(made_up(hidden), epochs=15).report.verdict
    assert verdict.paragraphs[0].startswith("The worst class is found 0 times in ")
    assert verdict.warnings[0].startswith("1 class is mostly missed")
    assert not any("Every class" in each for each in verdict.passed)


def test_a_class_with_no_test_image_gets_no_all_clear():
    data = made_up()
    data = replace(data, test=data.test.take(data.test.classes != 3))
    assert headlines(data) == ["1 class is hardly tested"]


def test_the_verdict_leads_with_patients_who_cross_the_splits():
    data = made_up().map_splits(lambda s: replace(s, groups=(np.arange(len(s)) % 30).astype(str)))
    first = run(data, epochs=2).report.verdict.paragraphs[0]
    assert first.startswith("The scores are flattered. 30 groups")


@pytest.mark.parametrize(("count", "accuracy"), [(10, 0.8), (10, 0.93), (30, 0.98)])
def test_intervals_allow_for_groups(count, accuracy):
    rng, patients, held = np.random.default_rng(0), np.arange(30 * count) // 30, []
    for _ in range(300):
        ease = rng.beta(accuracy / 2, (1 - accuracy) / 2, count)
        hits = torch.tensor(rng.random(len(patients)) < ease[patients])
        scores = share(hits, patients), share(hits)
        held.append([each.low < accuracy < each.high for each in scores])
    grouped, independent = np.mean(held, 0)
    assert grouped > 0.93 and independent < 0.6
