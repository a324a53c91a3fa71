"""Running a model over a whole split: its predictions, scores and intervention curve."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.devices import autocast, inference_type, send
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import Inputs, Split
from cpo_tutorial.interventions import correction_turns
from cpo_tutorial.metrics import concept_auc, concept_balanced_accuracy, task_accuracy
from cpo_tutorial.models import ConceptModel, Prediction

BATCH, FEATURE_BATCH = 128, 512


def answers(
    model: ConceptModel, inputs: Inputs, corrections: Tensor | None = None, precision: str = "auto"
) -> Prediction:
    """The model's forward pass over any number of inputs, in batches, gathered on the CPU."""
    # The base class's own, so that these are the answers of the path that training took.
    forward = partial(ConceptModel.forward, model)
    return Prediction(*_in_batches(model, forward, inputs, corrections, precision))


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


def scores(model: ConceptModel, split: Split, precision: str = "auto") -> dict[str, float]:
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


def corrected_in_turn(
    model: ConceptModel, split: Split, groups: Tensor, order: str, seed: int, stride: int = 1
) -> pd.DataFrame:
    """The curve at every ``stride``-th number of groups, and at all of them."""
    steps = int(groups.max()) + 1
    # One lot for each group, or large groups would tend to come first.
    lots = torch.rand(len(split), steps, generator=stream(seed, "corrections"))[:, groups]
    correct = dict.fromkeys([*range(0, steps, stride), steps], 0)
    counted = split.has_labels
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
