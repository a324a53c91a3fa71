"""``compare``, and what a sweep prints."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import t

from cpo_tutorial import InputError, TrainingError, compare_losses, recorded
from cpo_tutorial.cli import main
from cpo_tutorial.experiments import measures
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.jobs import Job
from cpo_tutorial.reports.sweep import sweep_report

CPO, BCE = "CBM-CPO", "CBM-BCE + RandInt"
QUICK = {"seeds": 2, "epochs": 2, "concept_weights": [1, 10]}


@pytest.fixture
def scripted(monkeypatch, features, capsys):
    """Compare runs whose scores are given: CPO's leads, and how they vary by seed and by fold."""

    def compared(accuracy, auc, by_seed=0.0, by_fold=0.0, images=1800):
        def rows(source, settings, _):
            wobble = by_seed * (-1) ** settings.seed + by_fold * np.array([0, *[1, -1] * 5])
            ahead = settings.loss == "cpo"
            scores = {"task_accuracy": accuracy + wobble, "concept_auc": auc + wobble}
            table = 0.7 + ahead * pd.DataFrame(scores)
            return table.assign(fold=range(11), corrected_accuracy=1.0, val_score=0.5)

        monkeypatch.setitem(measures.TASKS, "folds", measures.Measure(rows))
        data = replace(features, test=features.test.take(np.arange(images) % 180))
        found = compare_losses(data, "out", seeds=4, concept_weights=[1])
        return found, capsys.readouterr().out.splitlines()[0]

    return compared


@pytest.mark.parametrize(
    ("leads", "verdict"),
    [
        ((0.05, 0), "Use CPO. It is ahead in task accuracy. They are within 0.01 in concept ROC-"),
        ((-0.05, -0.05), "Use BCE. It is ahead in task accuracy and concept ROC-AUC."),
        ((0.05, -0.05), "It is a trade. CPO is ahead in task accuracy, and BCE in concept ROC-AUC"),
        ((0, 0), "Either loss will do."),
        ((0.02, 0, 0.03), "keep to CPO, the default. More seeds may tell about task"),
        ((0.02, 0, 0, 0.06), "default. The test split, of 1,800 images, is too small to tell"),
        ((0, 0, 0, 0, 40), "default. The test split, of 40 images, is too small to tell"),
    ],
)
def test_the_verdict_follows_from_the_intervals(scripted, leads, verdict):
    assert verdict in scripted(*leads)[1]
    assert verdict in Path("out/comparison.html").read_text()


def test_an_interval_allows_for_the_seeds_and_for_the_test_images(scripted):
    first = scripted(0.1, 0, 0.01, 0.03)[0].iloc[0]
    seeds, folds = t.ppf(0.975, 3) * 0.01 / 3**0.5, t.ppf(0.975, 9) * 0.03 / 9**0.5
    reach = np.hypot(seeds, folds)
    assert first[["low", "difference", "high"]].tolist() == pytest.approx(
        [0.1 - reach, 0.1, 0.1 + reach]
    )


def test_each_seed_chooses_by_validation_and_a_stopped_comparison_resumes(features, monkeypatch):
    compute, computed = Job.compute, []

    def stop_once(job):
        computed.append(job.path)
        if len(computed) == 4:
            raise KeyboardInterrupt
        return compute(job)

    monkeypatch.setattr(Job, "compute", stop_once)
    with pytest.raises(KeyboardInterrupt):
        compare_losses(features, "out", noise=0.2, **QUICK)
    found = compare_losses(features, "out", noise=0.2, **QUICK)
    assert (len(computed), len({*computed})) == (11, 10)
    runs = recorded.read_results("out/runs.csv").query("fold == 0")
    assert runs.groupby("method")["randint"].min().to_dict() == {
        CPO: 0.15,
        BCE: 0.15,
        "No concepts": 0,
    }
    best = runs.sort_values("val_score").groupby(["method", "seed"]).last()
    for row in found.itertuples():
        leads = best.loc[row.method, row.score] - best.loc[row.baseline, row.score]
        assert row.difference == pytest.approx(leads.mean(), abs=1e-5)
    assert len(found) == len(recorded.read_results("out/comparison.csv")) == 4


def test_the_command_takes_a_table_with_features(features, capsys):
    table = pd.DataFrame(features.train.concepts.int().numpy(), columns=features.concept_names)
    table.assign(image=range(240), label=[*"uvwxyz"] * 40).to_csv("labels.csv", index=False)
    np.save("f.npy", features.train.inputs)
    command = "compare --data labels.csv --class-column label --features f.npy --out out"
    assert main(f"{command} --seeds 2 --epochs 1 --concept-weights 3 --model cem".split()) == 0
    said = capsys.readouterr().out
    assert said.count("240 rows") == 1
    assert all(words in said for words in ("CEM-CPO", "No concepts", "understate"))
    stored = [json.loads(path.read_text())["settings"] for path in Path("out/runs").iterdir()]
    assert len(stored) == 6 and {each["epochs"] for each in stored} == {1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seeds": 1}, "2 seeds or more"),
        ({"seed": 1}, "sets seed"),
        ({"model": "no_concepts"}, "adds no_concepts"),
        ({"model": "probcbm"}, "evidence lower bound"),
        ({"concept_weights": [-1]}, "0 or more"),
        ({"class_prior": True}, "Only CPO has a prior"),
        ({"blank_means": "maybe"}, "blank"),
    ],
)
def test_what_cannot_be_compared_is_refused_before_any_run(features, options, message):
    with pytest.raises(InputError, match=message):
        compare_losses(features, "out", **options)
    assert not Path("out/runs").exists()


def test_a_file_of_the_users_is_not_replaced(features):
    Path("comparison.csv").write_text("mine")
    with pytest.raises(InputError, match="would replace"):
        compare_losses(features, ".")


def test_runs_that_fail_give_no_verdict(features):
    with pytest.warns(UserWarning), pytest.raises(TrainingError, match="Lower the learning rate"):
        compare_losses(features, "out", learning_rate=1e30, **QUICK)


def test_a_sweep_prints_its_scores_and_verdicts(features, capsys, monkeypatch):
    monkeypatch.setattr("cpo_tutorial.experiments.sweep.load_data", lambda *_: features)
    Path("study.toml").write_text(
        '[settings]\nbackbone = "features"\nepochs = 1\n[grid]\nseed = [0, 1]\n'
        '[methods]\none = { loss = "bce" }\nsame = { loss = "bce" }\n'
        '[compare]\npairs = [["one", "same"]]\nscores = ["concept_auc"]\n'
    )
    assert main(["sweep", "study.toml", "--out", "out"]) == 0
    said = capsys.readouterr().out
    assert f"{recorded.read_results('out/study.csv')['concept_auc'].mean():.3f}" in said
    assert said.split()[-7:] == ["concept", "ROC-AUC", "0.000", "0.000", "0.000", "2", "tie"]


@pytest.mark.parametrize("name", ["cub200_rivals", "birds_gradients", "cub_streaming", "cub_crops"])
def test_a_report_suits_other_measures_and_a_methods_own_grid(name):
    table = recorded.results(name).assign(error="")
    study = read_experiment(recorded.experiment_path(name))
    said = sweep_report(table, study.varied, study.rule)
    assert ("task accuracy" in said) == ("task_accuracy" in table)
    verdicts = said.partition("verdict")[2].splitlines()
    for method, baseline in study.rule.pairs if "task_accuracy" in table else ():
        assert any(method in line and baseline in line for line in verdicts)
