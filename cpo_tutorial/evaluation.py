"""Running a model over a whole split: its predictions, scores and intervention curve."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.devices import autocast, inference_type, send
from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Inputs, Split, group_numbers
from cpo_tutorial.interventions import correction_turns
from cpo_tutorial.metrics import concept_auc, concept_balanced_accuracy, task_accuracy
from cpo_tutorial.models import ConceptModel, Prediction
from cpo_tutorial.running.alignment import data_for, split_for
from cpo_tutorial.running.calibration import choices_in, fit_calibration
from cpo_tutorial.storage.models import as_model

BATCH, FEATURE_BATCH = 128, 512


def answers(
    model: ConceptModel, inputs: Inputs, corrections: Tensor | None = None, precision: str = "auto"
) -> Prediction:
    """The model's forward pass over any number of inputs, in batches, gathered on the CPU."""
    return Prediction(*_in_batches(model, model, inputs, corrections, precision))


def _in_batches(
    model: ConceptModel,
    forward: Callable[..., tuple[Tensor, ...]],
    inputs: Inputs,
    corrections: Tensor | None,
    precision: str,
) -> list[Tensor]:
    parts, device = [], model.device
    with evaluating(model), autocast(inference_type(precision, device), device):
        for rows in batch_slices(inputs):
            shown = None if corrections is None else send(corrections[rows], device)
            parts.append(forward(send(inputs[rows], device), shown))
    return [torch.cat(each).float().cpu() for each in zip(*parts, strict=True)]


def calibrate(model: ConceptModel, data: ConceptData, before_noise: ConceptData) -> None:
    """Fit the model's probabilities to the validation labels. Its logits stay as they are.

    Noise can give a column two words at once, so the columns are read from ``before_noise``.
    """
    val, given = data_for(model.architecture, data).val, data_for(model.architecture, before_noise)
    choices = choices_in(given.concept_names, torch.cat([given.train.concepts, given.val.concepts]))
    model.calibration = fit_calibration(*answers(model, val.inputs)[:2], val, *choices)


def evaluate(model: Any, split: Split, *, precision: str = "auto") -> dict[str, float]:
    """The model's scores.

    ``corrected_accuracy`` is with every known concept corrected, on the rows that have one.
    The split may come from another table: its concepts and classes are matched by name. Of a
    whole data set, the test split is scored. It warns of images that the model trained on.
    """
    model, split = _paired(model, split)
    if seen := seen_in_training(model, split):
        notice(
            f"The model trained on {seen:,} of these {len(split):,} images, which flatters its "
            "scores. Remove the copies, or give them one split."
        )
    return scores(model, split, precision)


def seen_in_training(model: ConceptModel, split: Split) -> int:
    return sum(each in model.trained_on for each in split.hashes())


def scores(model: ConceptModel, split: Split, precision: str) -> dict[str, float]:
    def both_ways(batch: Tensor, shown: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        encoding = model.encode(batch)  # Once, because the backbone takes nearly all the time.
        return encoding.logits, model.classify(encoding), model.classify(encoding, shown)

    labels, rows = split.concepts, split.has_labels
    logits, plain, corrected = _in_batches(model, both_ways, split.inputs, labels, precision)
    return {
        "task_accuracy": task_accuracy(plain, split.classes),
        "concept_auc": concept_auc(logits, labels),
        "concept_balanced_accuracy": concept_balanced_accuracy(logits, labels),
        "corrected_accuracy": task_accuracy(corrected[rows], split.classes[rows]),
    }


def intervention_curve(
    model: ConceptModel,
    split: Split,
    *,
    by: str = "group",
    order: str = "uncertain",
    seed: int = 0,
) -> pd.DataFrame:
    """Task accuracy as an expert corrects each image's concepts, from none to all (Fig. 4).

    Rows with no known concept label cannot be corrected, and are left out.

    Args:
        by: Correct a whole ``"group"`` at a time, or one ``"concept"``.
        order: The most ``"uncertain"`` first, or a ``"random"`` order for each image.
        seed: Chooses the random order.

    Returns:
        The columns ``corrected`` and ``task_accuracy``.
    """
    check_name("unit of correction", by, ("group", "concept"))
    check_name("order", order, ("uncertain", "random"))
    model, split = _paired(model, split)
    names = model.architecture.concept_names
    groups = group_numbers(names) if by == "group" else torch.arange(len(names))
    return corrected_in_turn(model, split, groups, order, seed)


def corrected_in_turn(
    model: ConceptModel, split: Split, groups: Tensor, order: str, seed: int, stride: int = 1
) -> pd.DataFrame:
    """The curve at every ``stride``-th number of groups, and at all of them."""
    steps = int(groups.max()) + 1
    # One lot for each group, or large groups would tend to come first.
    lots = torch.rand(len(split), steps, generator=stream(seed, "corrections"))[:, groups]
    correct, counted = dict.fromkeys([*range(0, steps, stride), steps], 0), split.has_labels
    with evaluating(model):
        for rows in batch_slices(split.inputs):
            encoding = model.encode(split.inputs[rows].to(model.device))
            labels = split.concepts[rows]
            priority = model.uncertainty(encoding).cpu() if order == "uncertain" else lots[rows]
            turns = correction_turns(priority, ~labels.isnan(), groups, model.group_uncertainty)
            for step in correct:
                corrections = labels.where(turns < step, torch.nan).to(model.device)
                guesses = model.classify(encoding, corrections).argmax(1).cpu()
                correct[step] += int((guesses == split.classes[rows])[counted[rows]].sum())
    accuracy = pd.Series([*correct.values()]) / int(counted.sum())
    return pd.DataFrame({"corrected": [*correct], "task_accuracy": accuracy})


def _paired(model: Any, data: Any) -> tuple[ConceptModel, Split]:
    model, split = as_model(model), data.test if isinstance(data, ConceptData) else data
    if not isinstance(split, Split):
        raise InputError(f"Give a split, as in load_table(...).test, not a {type(data).__name__}.")
    if model.split_by == "row" and split.by_row:
        notice("This model had its splits drawn by row, so its test rows are drawn so too.")
        split = split.by_row().test
    return model, split_for(model.architecture, split)


@contextmanager
def evaluating(model: ConceptModel) -> Iterator[None]:
    """Evaluation mode and no gradients inside the block, then each layer's mode as it was."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes:
            module.training = training


def batch_slices(inputs: Inputs) -> list[slice]:
    if len(inputs) == 0:
        raise InputError("There are no inputs to predict. Give at least one.")
    size = FEATURE_BATCH if inputs.ndim == 2 else BATCH
    return [slice(start, start + size) for start in range(0, len(inputs), size)]
