"""Logistic regression on a run's own features: what a model must match to be worth its layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cpo_tutorial._support.devices import send
from cpo_tutorial._support.minimise import minimise
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.evaluation import batch_slices, evaluating
from cpo_tutorial.losses import bce_loss
from cpo_tutorial.metrics import concept_auc, task_accuracy
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.backbones import Standardise

MOST_ROWS = 20_000
#: The weights of the L2 penalty to choose from. Each is scikit-learn's 1 / C.
PENALTIES = (1000, 100, 10, 1)


def logistic_regression(model: ConceptModel, data: ConceptData) -> tuple[Tensor, Tensor]:
    """The test split's concept logits and class logits. Each penalty is chosen on validation."""
    train = data.train.take(
        torch.randperm(len(data.train), generator=stream(0, "baseline"))[:MOST_ROWS]
    )
    features = [features_of(model, split) for split in (train, data.val, data.test)]
    scaling = Standardise(features[0].shape[1])
    scaling.measure(features[0])
    inputs, val, test = map(scaling, features)
    labels, classes = data.val.hardened().concepts, data.val.classes

    def best(
        outputs: int, misfit: Callable[[Tensor], Tensor], score: Callable[[Tensor], float]
    ) -> Tensor:
        weights = torch.zeros(inputs.shape[1], outputs, requires_grad=True)
        bias, found = torch.zeros(outputs, requires_grad=True), []

        def cost(penalty: float) -> Tensor:
            total = misfit(inputs @ weights + bias) + penalty * weights.square().sum() / 2
            return total / len(inputs)

        for penalty in PENALTIES:
            minimise(partial(cost, penalty), [weights, bias], steps=60)
            with torch.no_grad():
                found.append((score(val @ weights + bias), test @ weights + bias))
        return max(found, key=lambda each: each[0])[1]

    options: dict[str, Any] = {"soft_labels": train.soft_labels, "check_values": False}
    return (
        best(
            model.concepts,
            partial(bce_loss, labels=train.concepts, reduction="sum", **options),
            partial(concept_auc, labels=labels),
        ),
        best(
            model.classes,
            partial(cross_entropy, target=train.classes, reduction="sum"),
            partial(task_accuracy, classes=classes),
        ),
    )


def features_of(model: ConceptModel, split: Split) -> Tensor:
    """The frozen features or, if the backbone was trained, those that it learned."""
    if split.inputs.ndim == 2:
        return split.inputs[:].float().cpu()
    with evaluating(model):
        batches = (send(split.inputs[rows], model.device) for rows in batch_slices(split.inputs))
        maps = (model.backbone(batch).float() for batch in batches)
        return torch.cat([each.reshape(*each.shape[:2], -1).mean(2).cpu() for each in maps])
