"""Every way to train takes one path, and no step of it takes another run's leavings."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from freeze import stopped_after

from cpo_tutorial import (
    InputError,
    benchmark,
    compare_losses,
    evaluate,
    from_arrays,
    run,
    sweep,
)
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.cli import main
from cpo_tutorial.data import cub_features
from cpo_tutorial.experiments.comparisons import best_try
from cpo_tutorial.metrics import task_accuracy
from cpo_tutorial.running.predict import predict

STUDY = "[settings]\nclasses = 2\nepochs = 1\n"
WAYS = {
    "command": lambda: main(["train", "--classes", "2"]),
    "sweep": lambda: sweep("study.toml", "out"),
    "comparison": lambda: compare_losses("birds", "out", classes=2),
    "benchmark": lambda: benchmark({"Mine": {"loss": "focal"}}, "out", tracks="cub_clean"),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_train_reaches_fit_through_the_pipeline(monkeypatch, way):
    def stop(*_, **__):
        raise SystemExit("reached")

    Path("study.toml").write_text(STUDY)
    monkeypatch.setattr("cpo_tutorial.running.run.fit", stop)
    with pytest.raises(SystemExit, match="reached"):
        WAYS[way]()


def test_a_refused_command_leaves_no_folder(capsys):
    assert main(["train", "--data", "absent.csv"]) == 1
    assert "absent.csv" in capsys.readouterr().err and not [*Path("runs").iterdir()]


def test_evaluate_scores_exactly_the_rows_that_it_is_given():
    result, birds = run("cub_features", classes=20, epochs=2), cub_features(classes=20).test
    names = result.data.class_names
    given = from_arrays(
        birds.inputs,
        birds.concepts,
        [names[number] for number in birds.classes],
        concept_names=result.data.concept_names,
    ).test
    said = predict(result, given).class_logits
    expected = task_accuracy(
        said, torch.tensor([names.index(given.names.classes[n]) for n in given.classes])
    )
    assert evaluate(result, given)["task_accuracy"] == expected


def is_soft(result):
    return bool(result.data.train.concepts.frac().any())


@pytest.mark.parametrize("earlier", ["finished", "stopped", "killed before its first epoch"])
def test_a_new_run_never_trains_on_the_repair_of_an_earlier_one(features, earlier):
    settings = {"noise": 0.2, "repair": True, "epochs": 2, "out": "out"}
    with stopped_after(0 if earlier == "finished" else 1):
        assert not is_soft(run(features, soft_repair=False, **settings))
    if earlier.startswith("killed"):
        Path("out/checkpoint.safetensors").unlink()
    assert is_soft(run(features, overwrite=not earlier.startswith("killed"), **settings))
    with pytest.warns(Notice, match="had finished"):
        assert is_soft(run(features, **settings))
    with pytest.raises(InputError, match="another run"):
        run(features, soft_repair=False, **settings)


def test_an_overwrite_that_is_stopped_leaves_the_earlier_result_with_its_repair(features):
    settings = {"noise": 0.2, "repair": True, "epochs": 2, "out": "out"}
    run(features, soft_repair=False, **settings)
    with stopped_after(1):
        run(features, overwrite=True, **settings)
    with pytest.warns(Notice, match="had finished"):
        assert not is_soft(run(features, soft_repair=False, **settings))


def test_patience_stops_a_frozen_backbones_run_at_its_best_epoch(features):
    history = run(features, noise=0.3, patience=2, epochs=100).history
    assert len(history) == history["val_score"].idxmax() + 3 < 100
    assert history["best"].idxmax() == history["val_score"].idxmax()


def test_a_plateau_lowers_the_rate_even_if_the_last_epoch_is_kept(features, monkeypatch):
    rates = []
    monkeypatch.setattr(
        "cpo_tutorial.storage.checkpoints.Checkpoint.write",
        lambda _, stage: rates.append(stage.optimiser.rate),
    )
    options = {"schedule": "plateau", "learning_rate": 0.01, "epochs": 40}
    history = run(features, noise=0.3, out="out", **options).history
    best = history["val_score"].cummax().diff().ne(0)
    since_best = history.groupby(best.cumsum()).cumcount()
    first = since_best.eq(10).idxmax()
    assert len(history) == 40 and rates[first - 1 : first + 1] == pytest.approx([0.01, 0.001])


def test_best_and_last_resumes_after_its_last_epoch():
    Path("study.toml").write_text(f'measure = "best and last"\n{STUDY}noise = 0.3\n')
    with stopped_after(1):
        sweep("study.toml", "out")
    with pytest.warns(Notice, match="Resuming"):
        assert sweep("study.toml", "out").equals(sweep("study.toml", "alone"))


def test_the_best_try_is_the_first_that_validates_best_and_never_a_failure():
    assert best_try(pd.DataFrame({"val_score": [float("nan"), 0.5, 0.5]})) == 1


@pytest.mark.parametrize("flips", [0, 0.2, 0.4])
def test_flips_do_not_change_which_try_is_best(flips):
    accuracy, true_auc = np.array([0.86, 0.83, 0.60]), np.array([0.74, 0.87, 0.88])
    auc = 0.5 + (true_auc - 0.5) * (1 - 2 * flips)
    scores = {"val_task_accuracy": accuracy, "val_concept_auc": auc}
    assert best_try(pd.DataFrame(scores | {"val_score": (accuracy + auc) / 2})) == 1
