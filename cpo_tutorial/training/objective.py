"""What training minimises: task loss + λ · concept loss (§3)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from cpo_tutorial._support.devices import send
from cpo_tutorial._support.errors import InputError
from cpo_tutorial.data.dataset import Batch, ConceptData, Split
from cpo_tutorial.evaluation import answers, evaluating
from cpo_tutorial.losses import LOSSES, loss_named
from cpo_tutorial.metrics import concept_auc, task_accuracy, validation_score
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.base import Encoding
from cpo_tutorial.training.recipe import Recipe


class Objective:
    """A stage's loss. ``"concepts"`` has no task loss, and ``"classes"`` no concept loss."""

    def __init__(
        self,
        stage: str,
        model: ConceptModel,
        recipe: Recipe,
        data: ConceptData,
        prior: ConceptModel | None,
    ) -> None:
        self.loss, train = loss_named(recipe.loss), data.train
        model.check_loss(self.loss)
        if prior is not None:
            self.loss.check_takes_a_prior()
        if prior is not None and recipe.class_prior:
            raise InputError("CPO takes one prior. Leave out either prior or class_prior.")
        self.stage, self.model, self.recipe, self.prior = stage, model, recipe, prior
        self.soft_labels = train.soft_labels or data.val.soft_labels
        self.weights = self.class_prior = None
        if recipe.imbalance_weights:
            self.weights = imbalance_weights(train.concepts).to(model.device)
        if recipe.class_prior:
            self.class_prior = class_prior_logits(train, model.classes).to(model.device)

    def __call__(
        self, encoding: Encoding, class_logits: Tensor | None, batch: Batch, draws: torch.Generator
    ) -> Tensor:
        terms = [] if class_logits is None else [cross_entropy(class_logits, batch.classes)]
        if self.stage != "classes":
            prior = self.prior_logits(batch)
            terms.append(self.concept_term(encoding.logits, batch.labels, prior, draws, batch.rows))
            classes = batch.classes if self.stage == "joint" else None
            if (extra := self.model.extra_loss(encoding, classes)) is not None:
                terms.append(extra)
        return sum(terms[1:], start=terms[0])

    def concept_term(
        self,
        logits: Tensor,
        labels: Tensor,
        prior: Tensor | None,
        draws: torch.Generator,
        rows: Tensor | None = None,
    ) -> Tensor:
        # A Split checks its labels when it is made, so that no step has to.
        options: dict[str, Any] = {"check_values": False, "soft_labels": self.soft_labels}
        if self.loss.takes_rows and rows is not None:
            options["rows"] = send(rows, logits.device)
        loss = self.loss.bound(self.recipe, prior, draws)
        if self.weights is None:
            return self.recipe.concept_weight * loss(logits, labels, **options)
        each = loss(logits, labels, reduction="none", **options) * self.weights
        return self.recipe.concept_weight * each.sum() / (~labels.isnan()).sum().clamp(min=1)

    def prior_logits(self, batch: Batch) -> Tensor | None:
        if self.prior is None:
            return None if self.class_prior is None else self.class_prior[batch.classes]
        with evaluating(self.prior):
            return self.prior.encode(batch.inputs.to(self.prior.device)).logits

    @property
    def likely_cause(self) -> str:
        """Of a loss that is not finite."""
        rate = f"Lower the learning rate (now {self.recipe.learning_rate:g})"
        if self.recipe.loss in LOSSES:
            return f"{rate}, and check that the inputs hold no NaN."
        return (
            f"Your loss {self.loss.title} must leave out labels that are NaN. If it does: {rate}."
        )

    def validate(self, split: Split, draws: torch.Generator) -> dict[str, float]:
        """The loss and the scores on a whole split, with no RandInt."""
        logits, class_logits, _ = answers(self.model, split.inputs)
        accuracy = task_accuracy(class_logits, split.classes)
        auc = concept_auc(logits, split.hardened().concepts)
        loss = 0.0
        if self.stage != "concepts":
            loss += cross_entropy(class_logits, split.classes).item()
        if self.stage != "classes":
            prior = None if self.class_prior is None else self.class_prior[split.classes]
            if self.prior is not None:
                prior = answers(self.prior, split.inputs).concept_logits
            logits, labels = (send(each, self.model.device) for each in (logits, split.concepts))
            loss += self.concept_term(logits, labels, prior, draws).item()
        return {
            "val_loss": loss,
            "val_task_accuracy": accuracy,
            "val_concept_auc": auc,
            "val_score": auc if self.stage == "concepts" else validation_score(accuracy, auc),
        }


def imbalance_weights(labels: Tensor) -> Tensor:
    """Each concept's ratio of 0s to 1s, ``(concepts,)``, or 1 if it has only one of them."""
    zeros, ones = (1 - labels).nansum(0), labels.nansum(0)
    return (zeros / ones).where(zeros * ones > 0, 1)


def class_prior_logits(split: Split, classes: int) -> Tensor:
    """The log-odds of each concept in each class, ``(classes, concepts)``.

    Both counts start at one, which keeps them finite.
    """
    start = torch.ones(classes, split.concepts.shape[1])
    shares = split.concepts, 1 - split.concepts
    ones, zeros = (start.index_add(0, split.classes, each.nan_to_num()) for each in shares)
    return (ones / zeros).log()
