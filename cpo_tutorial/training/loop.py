"""The one training loop: the forward pass, the backward pass and the epochs."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from cpo_tutorial._support.devices import autocast
from cpo_tutorial._support.errors import TrainingError
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import Batch, ConceptData, Split
from cpo_tutorial.training.objective import Objective
from cpo_tutorial.training.optimiser import Optimiser

Row = dict[str, Any]


class Stage:
    """Trains a model on one objective. A joint model has one stage, and a sequential one two.

    Attributes:
        rows: The training loss and the validation scores of each epoch so far.
    """

    def __init__(self, objective: Objective, seed: int) -> None:
        self.objective, self.seed = objective, seed
        self.name, self.model, self.recipe = objective.stage, objective.model, objective.recipe
        self.optimiser = Optimiser(self.model, self.recipe, class_head_only=self.name == "classes")
        purposes = ("batches", "augmentation", "randint", "draws")
        self.random = {purpose: stream(seed, purpose) for purpose in purposes}
        self.rows: list[Row] = []

    def train(
        self, data: ConceptData, after_epoch: Callable[["Stage"], None] | None = None
    ) -> None:
        """Train until the epochs are used up, or until early stopping ends them."""
        if not self.rows:
            self.kept_weights = copy_of_weights(self.model)
        train, val = data.train.on(self.model.device), data.val.on(self.model.device)
        try:
            while not self.is_over:
                train_loss = self.train_on(self.batches(train))
                self.record(train_loss, self.validate(val))
                self.optimiser.end_epoch([row["train_loss"] for row in self.rows], self.best_epoch)
                if after_epoch:
                    after_epoch(self)
        finally:  # Also after an interruption, or a loss that turned NaN.
            self.model.load_state_dict(self.kept_weights)

    def batches(self, split: Split) -> Iterator[Batch]:
        recipe, device = self.recipe, self.optimiser.device
        crop_to = self.model.architecture.image_size if recipe.augment else None
        crops = crop_to, recipe.gentle_crops, recipe.rotation
        return split.batches(recipe.batch_size, device, self.random, *crops)

    def train_on(self, epoch: Iterable[Batch]) -> float:
        """The mean loss. Reading it is the only time in an epoch that the host waits for a GPU."""
        self.model.train()
        if self.name == "classes":  # Frozen layers must not update their batch statistics.
            for part in self.model.children():
                part.train(part is self.model.class_head)
        return torch.stack([self.step(batch) for batch in epoch]).mean().item()

    def step(self, batch: Batch) -> Tensor:
        self.optimiser.zero_grad()
        loss = self.loss(batch)
        self.optimiser.backward(loss)
        self.optimiser.step()
        return loss.detach()

    def loss(self, batch: Batch) -> Tensor:
        """The forward pass: images → concepts → RandInt → classes → the objective."""
        model, draws = self.model, self.random["draws"]
        with autocast(self.optimiser.dtype, self.optimiser.device):
            with torch.set_grad_enabled(self.name != "classes"):
                encoding = model.encode(batch.inputs, draws)
            class_logits = None
            if self.name != "concepts":
                rate = self.recipe.randint
                shown = model.training_corrections(batch.labels, rate, self.random["randint"])
                class_logits = model.classify(encoding, shown)
            return self.objective(encoding, class_logits, batch, draws)

    def validate(self, split: Split) -> Row:
        with autocast(self.optimiser.dtype, self.optimiser.device):
            return self.objective.validate(split, draws=stream(self.seed, "validation"))

    def record(self, train_loss: float, scores: Row) -> None:
        epoch, total = len(self.rows) + 1, train_loss + scores["val_loss"]
        if not math.isfinite(total):
            cause = self.objective.likely_cause
            if self.optimiser.dtype == torch.float16:
                cause += ' Or float16 overflowed: try precision="float32".'
            raise TrainingError(f"The loss became {total} in epoch {epoch}. {cause}")
        self.rows.append({"stage": self.name, "epoch": epoch, "train_loss": train_loss, **scores})
        if self.kept_epoch == epoch:
            self.kept_weights = copy_of_weights(self.model)

    @property
    def best_epoch(self) -> int:
        """The first of those that validated best, counted from 1."""

        def merit(row: Row) -> float:
            by_loss = self.recipe.stop_on == "loss" or math.isnan(row["val_score"])
            return -row["val_loss"] if by_loss else row["val_score"]

        return max(self.rows, key=merit)["epoch"] if self.rows else 0

    @property
    def kept_epoch(self) -> int:
        return len(self.rows) if self.recipe.stop_on == "never" else self.best_epoch

    @property
    def is_over(self) -> bool:
        epochs = len(self.rows)
        return epochs >= self.recipe.epochs or epochs - self.kept_epoch >= self.recipe.patience

    def history(self) -> list[Row]:
        kept = self.kept_epoch
        return [row | {"best": row["epoch"] == kept} for row in self.rows]


def copy_of_weights(model: torch.nn.Module) -> dict[str, Tensor]:
    return {name: value.clone() for name, value in model.state_dict().items()}
