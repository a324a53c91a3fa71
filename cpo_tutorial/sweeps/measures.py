"""What a sweep can measure. Each measure turns data and settings into rows of a table."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from cpo_tutorial.audit import repair
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.evaluation import intervention_curve, predict
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.runs.folder import Run
from cpo_tutorial.runs.inputs import Source, prepare_inputs
from cpo_tutorial.runs.label_noise import with_noise
from cpo_tutorial.runs.settings import Settings
from cpo_tutorial.runs.single_run import (
    best_score,
    new_model,
    scored_run,
    train,
)
from cpo_tutorial.studies.crops import lost_to_crops
from cpo_tutorial.studies.gradients import gradients_under_noise
from cpo_tutorial.studies.memorisation import memorisation_history
from cpo_tutorial.studies.streaming import first_round, stream_updates
from cpo_tutorial.studies.uncertainty import fit_temperature, uncertainty_report
from cpo_tutorial.sweeps.curves import ORDERS, packed, packed_by_epoch
from cpo_tutorial.training.fit import fit


class Task(NamedTuple):
    """What a measure is given. Training is saved in ``checkpoint`` after each epoch."""

    source: Source
    settings: Settings
    checkpoint: Path | None = None

    def noisy_data(self) -> ConceptData:
        return with_noise(self.source.prepared, self.settings, self.checkpoint)

    def train(self, data: ConceptData) -> tuple[ConceptModel, pd.DataFrame]:
        return train(data, self.settings, self.progress, self.checkpoint)

    @property
    def progress(self) -> bool:
        """Only fine-tuning is slow enough for a bar of its own."""
        return self.source.progress and self.settings.finetune


def scores(task: Task) -> pd.DataFrame:
    """One row: the test scores, and the intervention curves by group as JSON lists."""
    result, row = _scored(task)
    for order in ORDERS:
        test, seed = result.data.test, task.settings.seed
        curve = intervention_curve(result.model, test, order=order, seed=seed)
        row[f"curve_{order}"] = packed(curve["task_accuracy"])
    return pd.DataFrame([row])


def epochs(task: Task) -> pd.DataFrame:
    """One row: the test scores, and each epoch's loss and validation scores as JSON lists."""
    result, row = _scored(task)
    return pd.DataFrame([row | packed_by_epoch(result.history)])


def memorisation(task: Task) -> pd.DataFrame:
    """One row: how many of the flipped and of the other labels the model repeats, by epoch."""
    history = memorisation_history(task.source.prepared, task.settings)
    return pd.DataFrame([packed_by_epoch(history[["flipped", "unflipped", "val_score"]])])


def gradients(task: Task) -> pd.DataFrame:
    """For each loss and reference, means over the steps of ``gradients_under_noise``."""
    noise, seed = task.settings.noise, task.settings.seed
    steps = gradients_under_noise(task.source.prepared, noise, every=10, seed=seed)
    steps = steps.assign(gradient_of=steps["method"], log_distance=np.log(steps["distance"]))
    scores = ["log_distance", "relative_distance", "cosine"]
    return steps.groupby(["gradient_of", "reference"])[scores].mean().reset_index()


def audit(task: Task) -> pd.DataFrame:
    """One row: how the audit of the training and validation labels fares against the truth."""
    clean = task.source.prepared
    noisy = with_noise(clean, replace(task.settings, repair=False))
    _, found = repair(noisy, backbone=task.settings.audit_backbone, progress=False)
    truth = torch.cat([clean.train.concepts, clean.val.concepts])
    masks = {
        "wrong_before": found.labels == 1 - truth,
        "wrong_after": found.repaired == 1 - truth,
        "changed": found.changed,
    }
    shares = {name: mask[~truth.isnan()].float().mean().item() for name, mask in masks.items()}
    return pd.DataFrame([{"estimated_rate": found.flip_rate, **shares}])


def cost(task: Task) -> pd.DataFrame:
    """One row: the seconds that an epoch takes, with its validation, after one to warm up."""
    data, settings = task.source.prepared, task.settings
    model = new_model(data, settings)
    fit(model, data, replace(settings, epochs=1), progress=False)
    start = time.perf_counter()
    history = fit(model, data, settings, progress=False)
    return pd.DataFrame([{"epoch_seconds": (time.perf_counter() - start) / len(history)}])


def occlusion(task: Task) -> pd.DataFrame:
    """Two rows, as trained and with a fitted temperature: see ``uncertainty_report``."""
    data = task.noisy_data()
    model, _ = task.train(data)
    pictures = prepare_inputs(task.source.loaded, task.settings, progress=False, as_pixels=True)
    fitted = fit_temperature(predict(model, data.val.inputs).concept_logits, data.val.concepts)
    rows = []
    for temperature in (None, fitted):
        report = uncertainty_report(model, pictures.test, temperature=temperature)
        rows.append({"temperature": temperature, **report})
    return pd.DataFrame(rows)


def _scored(task: Task) -> tuple[Run, dict[str, Any]]:
    result = scored_run(task.source.prepared, task.settings, task.progress, task.checkpoint)
    # Without its time, a run's row is the same whenever it is made.
    return result, {name: value for name, value in result.metrics.items() if name != "seconds"}


def _validate(task: Task) -> float:
    return best_score(task.train(task.noisy_data())[1])


def _validate_first_round(task: Task) -> float:
    return best_score(task.train(first_round(task.noisy_data(), task.settings.seed))[1])


class Measure(NamedTuple):
    rows: Callable[[Task], pd.DataFrame]
    #: What tuning maximises. It never reads the test split.
    validate: Callable[[Task], float] = _validate
    #: Measures that validate alike name the same task, and share their tuning runs.
    tuning_task: str = "tune scores"


MEASURES = {
    "scores": Measure(scores),
    "epochs": Measure(epochs),
    "memorisation": Measure(memorisation),
    "gradients": Measure(gradients),
    "audit": Measure(audit),
    "cost": Measure(cost),
    "occlusion": Measure(occlusion),
    "crops": Measure(lambda task: lost_to_crops(task.source.loaded, seed=task.settings.seed)),
    "streaming": Measure(
        lambda task: stream_updates(task.noisy_data(), task.settings),
        _validate_first_round,
        "tune streaming",
    ),
}
