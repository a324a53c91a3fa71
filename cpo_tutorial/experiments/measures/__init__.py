"""What a sweep can measure. Each measure turns data and settings into rows of a table."""

import time
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit import repair
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.evaluation import scores as scores_on
from cpo_tutorial.experiments.comparisons import VALIDATION
from cpo_tutorial.experiments.measures.crops import lost_to_crops
from cpo_tutorial.experiments.measures.gradients import compare_gradients
from cpo_tutorial.experiments.measures.memorisation import best_and_last, memorisation_history
from cpo_tutorial.experiments.measures.streaming import RATE_FACTORS, first_round, stream_updates
from cpo_tutorial.experiments.measures.uncertainty import fit_temperature, uncertainty_report
from cpo_tutorial.experiments.results import ORDERS, packed, packed_by_epoch
from cpo_tutorial.metrics import calibration_error
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.evaluate import intervention_curve
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.fit import fit
from cpo_tutorial.running.inputs import Source, prepare_inputs
from cpo_tutorial.running.labels import with_noise, with_repair
from cpo_tutorial.running.predict import predict
from cpo_tutorial.running.result import Run
from cpo_tutorial.running.run import pipeline
from cpo_tutorial.running.settings import DATA_SETTINGS, SETTINGS, Settings
from cpo_tutorial.storage.runs import RunFolder
from cpo_tutorial.training.loop import copy_of_weights
from cpo_tutorial.training.recipe import Recipe

Folder = RunFolder | None


def scores(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """One row: the test scores, and the intervention curves by group as JSON lists."""
    result = _run(source, settings, folder)
    row = _timeless(result.metrics)
    for order in ORDERS:
        curve = intervention_curve(result.model, result.data.test, order=order, seed=settings.seed)
        row[f"curve_{order}"] = packed(curve["task_accuracy"])
    return pd.DataFrame([row])


def calibrated(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """One row: the test scores, and the calibration error of the probabilities that people read."""
    result = _run(source, settings, folder)
    model, test = result.model, result.data.test.hardened()
    probs = model.calibration.concept_probs(predict(model, test.inputs).concept_logits)
    error = calibration_error(probs, test.concepts)
    return pd.DataFrame([_timeless(result.metrics) | {"calibration_error": error}])


def epochs(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """One row: the test scores, and each epoch's loss and validation scores as JSON lists."""
    result = _run(source, settings, folder)
    return pd.DataFrame([_timeless(result.metrics) | packed_by_epoch(result.history)])


def folds(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """The scores on the whole test split, as fold 0, and on each tenth of it."""
    result = _run(source, settings, folder)
    test = result.data.test.hardened()
    parts = torch.randperm(len(test), generator=stream(0, "folds")).tensor_split(min(10, len(test)))
    rows = [{}, *(scores_on(result.model, test.take(part), settings.precision) for part in parts)]
    return pd.DataFrame({"fold": n} | _timeless(result.metrics) | row for n, row in enumerate(rows))


def both_ends(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """Two rows, as in ``best_and_last``. The last epoch's also has the curves of ``epochs``."""
    # A run that resumes after its last epoch trains no more, so its checkpoint has the weights.
    last = folder.checkpoint.tensors()["weights"] if folder and folder.is_stopped else {}

    def note_weights(model: ConceptModel) -> dict[str, float]:
        last.update(copy_of_weights(model))
        return {}

    result = _run(source, settings, folder, watch=note_weights)
    ends = best_and_last(result, last, source.prepared)
    return ends.join(pd.DataFrame([packed_by_epoch(result.history)], index=ends.index[-1:]))


def repeats(source: Source, settings: Settings, _: Folder) -> pd.DataFrame:
    """One row: how many of the flipped and of the other labels the model repeats, by epoch."""
    history = memorisation_history(source, settings)
    return pd.DataFrame([packed_by_epoch(history[["flipped", "unflipped", "val_score"]])])


def gradient_gaps(source: Source, settings: Settings, _: Folder) -> pd.DataFrame:
    """For each loss and reference, means over the steps of ``gradients_under_noise``."""
    steps = compare_gradients(source.prepared, settings, steps=100, every=10)
    steps = steps.assign(gradient_of=steps["method"], log_distance=np.log(steps["distance"]))
    scores = ["log_distance", "relative_distance", "cosine"]
    return steps.groupby(["gradient_of", "reference"])[scores].mean().reset_index()


def audit(source: Source, settings: Settings, _: Folder) -> pd.DataFrame:
    """One row: how the audit of the training and validation labels fares against the truth."""
    clean = source.prepared.map_splits(Split.hardened)
    noisy = with_noise(clean, settings)
    found = repair(noisy, backbone=settings.audit_backbone, progress=False)[1]
    truth = torch.cat([clean.train.concepts, clean.val.concepts])
    masks = {
        "wrong_before": found.labels == 1 - truth,
        "wrong_after": found.repaired == 1 - truth,
        "changed": found.changed,
    }
    shares = {name: mask[~truth.isnan()].float().mean().item() for name, mask in masks.items()}
    return pd.DataFrame([{"estimated_rate": found.flip_rate, **shares}])


def cost(source: Source, settings: Settings, _: Folder) -> pd.DataFrame:
    """One row: the seconds that an epoch takes, with its validation, after one to warm up."""
    data = _labelled(source, settings)
    model = new_model(data, settings)
    train = partial(fit, model, data, seed=settings.seed, calibrate=False, progress=False)
    train(replace(settings, epochs=1))
    start = time.perf_counter()
    epochs = len(train(settings))
    return pd.DataFrame([{"epoch_seconds": (time.perf_counter() - start) / epochs}])


def occlusion(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """Two rows, as trained and with a fitted temperature: see ``uncertainty_report``."""
    result = _run(source, settings, folder)
    model, val = result.model, result.data.val
    pictures = prepare_inputs(source.loaded, settings, progress=False, as_pixels=True).test
    fitted = fit_temperature(predict(model, val.inputs).concept_logits, val.concepts)
    return pd.DataFrame(
        {"temperature": each, **uncertainty_report(model, pictures, temperature=each)}
        for each in (None, fitted)
    )


def cropped_parts(source: Source, settings: Settings, _: Folder) -> pd.DataFrame:
    return lost_to_crops(source.loaded.without_groups(settings.hidden_groups), seed=settings.seed)


def streamed(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    return stream_updates(_labelled(source, settings, folder), settings)


def tuned_stream(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    return stream_updates(_labelled(source, settings, folder), settings, rate_factors=RATE_FACTORS)


def validated(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """One row: what tuning maximises."""
    result = _run(source, settings, folder, score_on="val")
    return pd.DataFrame([{name: result.metrics[name] for name in VALIDATION}])


def validated_first_round(source: Source, settings: Settings, folder: Folder) -> pd.DataFrame:
    """The same, for the model with which a stream begins."""
    data = first_round(_labelled(source, settings, folder), settings.seed)
    history = fit(
        new_model(data, settings),
        data,
        settings,
        seed=settings.seed,
        checkpoint=folder.checkpoint if folder else None,
        calibrate=False,
        progress=False,
    )
    return history[history["best"]][[*VALIDATION]].tail(1)


def _run(source: Source, settings: Settings, folder: Folder, **options: Any) -> Run:
    """Only fine-tuning is slow enough for a progress bar of its own."""
    progress = source.progress and settings.finetune
    return pipeline(source, settings, folder, progress=progress, **options)


def _labelled(source: Source, settings: Settings, folder: Folder = None) -> ConceptData:
    """The data that a run would train on, for a measure that trains in its own way."""
    return with_repair(with_noise(source.prepared, settings), settings, folder)


def _timeless(metrics: dict[str, Any]) -> dict[str, Any]:
    """Without its time, a run's row is the same whenever it is made."""
    return {name: value for name, value in metrics.items() if name != "seconds"}


class Measure(NamedTuple):
    rows: Callable[[Source, Settings, Folder], pd.DataFrame]
    #: Settings that have no effect on it. Its table leaves them blank.
    ignores: frozenset[str] = frozenset()
    #: Measures that validate alike name the same task, and share their tuning runs.
    tuning_task: str = "tune scores"


_RECIPE = frozenset(field.name for field in fields(Recipe))
_OF_DATA = frozenset(DATA_SETTINGS) - {
    "augment",
    "gentle_crops",
    "start_frozen",
    "bfloat16_features",
} | {"seed"}
_OF_NOISE = {"noise", "noise_kind", "noise_on_zeros", "noisy_validation", "pretrained"}
_OF_IMAGES = {
    "backbone",
    "finetune",
    "last_stage",
    "image_size",
    "whole_image",
    "precision",
    "bfloat16_features",
}
MEASURES = {
    "scores": Measure(scores),
    "calibrated": Measure(calibrated),
    "validation": Measure(validated),
    "epochs": Measure(epochs),
    "folds": Measure(folds),
    "best and last": Measure(both_ends),
    "memorisation": Measure(repeats),
    "gradients": Measure(
        gradient_gaps, _RECIPE - {"batch_size", "precision"} | {"auxiliary_weight"}
    ),
    "audit": Measure(audit, frozenset(SETTINGS) - _OF_DATA - _OF_NOISE),
    "cost": Measure(cost),
    "occlusion": Measure(occlusion),
    "crops": Measure(cropped_parts, frozenset(SETTINGS) - _OF_DATA | _OF_IMAGES),
    "streaming": Measure(streamed, tuning_task="tune streaming"),
    "tuned streaming": Measure(tuned_stream, tuning_task="tune streaming"),
}
TASKS = MEASURES | {
    "tune scores": Measure(validated),
    "tune streaming": Measure(validated_first_round),
}
