"""The one training loop: the forward pass, the backward pass and the epochs."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.devices import autocast
from cpo_tutorial._support.errors import InputError, TrainingError, check_name
from cpo_tutorial._support.progress import progress_bar
from cpo_tutorial._support.randomness import seeded, stream
from cpo_tutorial.data.dataset import Batch, ConceptData, Split
from cpo_tutorial.evaluation import calibrate
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.alignment import data_for
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.training.objective import Objective
from cpo_tutorial.training.optimiser import Optimiser
from cpo_tutorial.training.recipe import Recipe

Row = dict[str, Any]
Watch = Callable[[ConceptModel], Row]


def fit(
    model: ConceptModel,
    data: ConceptData,
    recipe: Recipe,
    *,
    loss: Any = None,
    seed: int = 0,
    stages: tuple[str, ...] | None = None,
    prior: ConceptModel | None = None,
    checkpoint: str | Path | None = None,
    checkpoint_minutes: float = 0.0,
    watch: Watch | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Train a model in place, and leave it as it was at the epoch that the recipe keeps.

    Its probabilities are then calibrated on the validation split. The test split is never read.

    Args:
        model: From ``build_model``, or an instance of your own class.
        loss: A name or a ``function(logits, labels)``, in place of the recipe's.
        stages: What to train, in order, if not what the model calls for. ``"joint"`` is
            everything. ``"concepts"`` freezes the class head and reads no class labels in
            its loss. ``"classes"`` trains the class head alone.
        prior: A model whose concept logits are CPO's prior. ``None`` is the uniform prior.
        checkpoint: A folder to save the run in after each epoch, and to resume it from.
        checkpoint_minutes: The least time between two saves.
        watch: Called with the model after each epoch. Its numbers join the history.

    Returns:
        A row for each epoch, with the training loss and the validation scores.
    """
    if not isinstance(model, ConceptModel):
        raise InputError(
            "fit trains a model in place, so build it first: "
            "build_model(Architecture(YourModel, data.concept_names, data.class_names))."
        )
    recipe = recipe if loss is None else replace(recipe, loss=loss)
    saver = None if checkpoint is None else Checkpoint(checkpoint, checkpoint_minutes)
    done = train_stages(model, data, recipe, seed, saver, progress, stages, prior, watch)
    calibrate(model, data, data)
    return history(done)


def train_stages(
    model: ConceptModel,
    data: ConceptData,
    recipe: Recipe,
    seed: int,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
    names: tuple[str, ...] | None = None,
    prior: ConceptModel | None = None,
    watch: Watch | None = None,
) -> list["Stage"]:
    if recipe.augment and not data.train.holds_images:
        raise InputError("Cached features cannot be augmented. Fine-tune, or turn augment off.")
    data, stages = data_for(model.architecture, data), []
    for name in names or model.stages:
        check_name("stage", name, ("joint", "concepts", "classes"))
        stages.append(Stage(Objective(name, model, recipe, data, prior), seed))
    model.backbone.measure(data.train.inputs)
    model.calibration = None  # It was that of other weights.
    model.trained_on |= frozenset(data.train.hashes())
    with seeded(seed, "dropout"):
        for stage in checkpoint.resume(stages, data) if checkpoint else stages:
            stage.train(data, checkpoint, watch, progress)
    model.eval()
    return stages


class Stage:
    """One stage of training, with its own optimiser, random streams and best epoch."""

    def __init__(self, objective: Objective, seed: int) -> None:
        self.objective, self.seed = objective, seed
        self.name, self.model, self.recipe = objective.stage, objective.model, objective.recipe
        trained = "class_head." if self.name == "classes" else ""
        self.optimiser = Optimiser(self.model, self.recipe, only=trained)
        purposes = ("batches", "augmentation", "randint", "draws")
        self.random = {purpose: stream(seed, purpose) for purpose in purposes}
        self.rows: list[Row] = []
        self.best_epoch, self.best_weights = 0, self.copy_of_weights()

    def train(
        self, data: ConceptData, checkpoint: Checkpoint | None, watch: Watch | None, progress: bool
    ) -> None:
        """The epochs, until they are used up or the validation set stops improving."""
        recipe, rows = self.recipe, self.rows
        self.best_weights = self.best_weights if rows else self.copy_of_weights()
        bar = progress_bar(None, self.name, progress, total=recipe.epochs, initial=len(rows))
        try:
            while len(rows) < recipe.epochs and len(rows) - self.best_epoch < recipe.patience:
                loss = self.train_on(self.batches(data.train))
                row: Row = {"stage": self.name, "epoch": len(rows) + 1, "train_loss": loss}
                self.record(row | self.validate(data.val) | (watch(self.model) if watch else {}))
                self.optimiser.end_epoch([each["train_loss"] for each in rows], self.best_epoch)
                if checkpoint and checkpoint.is_due():
                    checkpoint.write(self)
                bar.set_postfix(loss=loss, score=rows[-1]["val_score"], refresh=False)
                bar.update()
            self.last_weights = self.copy_of_weights()
        finally:  # Also after an interruption, or a loss that turned NaN.
            bar.close()
            self.model.load_state_dict(self.best_weights)

    def batches(self, split: Split) -> Iterator[Batch]:
        crop_to = self.model.architecture.image_size if self.recipe.augment else None
        size, turn = self.recipe.batch_size, self.recipe.rotation
        return split.batches(size, self.optimiser.device, self.random, crop_to, turn)

    def train_on(self, epoch: Iterable[Batch]) -> float:
        """The mean loss. Reading it is the only time in an epoch that the host waits."""
        self.model.train()
        if self.name == "classes":  # Frozen layers must not update their batch statistics.
            for part in self.model.children():
                part.train(part is self.model.class_head)
        return torch.stack([self.step(batch) for batch in epoch]).mean().item()

    def step(self, batch: Batch) -> Tensor:
        """The backward pass. The scaler does nothing unless the forward pass is in float16."""
        optimiser, scaler = self.optimiser, self.optimiser.scaler
        with optimiser.uphill(lambda: self.loss(batch), self.random.values()):
            optimiser.zero_grad()
            loss = self.loss(batch)
            scaler.scale(loss).backward()
        scaler.step(optimiser.inner)
        scaler.update()
        return loss.detach()

    def loss(self, batch: Batch) -> Tensor:
        """The forward pass: images → concepts → RandInt → classes → the objective."""
        model, random, class_logits = self.model, self.random, None
        with autocast(self.optimiser.dtype, self.optimiser.device):
            with torch.set_grad_enabled(self.name != "classes"):
                encoding = model.encode(batch.inputs, random["draws"])
            if self.name != "concepts":
                rate = self.recipe.randint
                shown = model.training_corrections(batch.labels, rate, random["randint"])
                class_logits = model.classify(encoding, shown)
            return self.objective(encoding, class_logits, batch, random["draws"])

    def validate(self, split: Split) -> Row:
        with autocast(self.optimiser.dtype, self.optimiser.device):
            return self.objective.validate(split, draws=stream(self.seed, "validation"))

    def record(self, row: Row) -> None:
        """Note an epoch's scores, and copy the model's weights if they are the best yet."""
        if not math.isfinite(loss := row["train_loss"] + row["val_loss"]):
            raise TrainingError(
                f"The loss became {loss} in epoch {row['epoch']}. {self.objective.likely_cause}"
            )
        self.rows.append(row)
        if not self.best_epoch or self.merit(row) > self.merit(self.best):
            self.best_epoch, self.best_weights = row["epoch"], self.copy_of_weights()

    def merit(self, row: Row) -> float:
        if self.recipe.stop_on == "never":
            return row["epoch"]
        by_loss = self.recipe.stop_on == "loss" or math.isnan(row["val_score"])
        return -row["val_loss"] if by_loss else row["val_score"]

    @property
    def best(self) -> Row:
        return self.rows[self.best_epoch - 1]

    def history(self) -> list[Row]:
        return [row | {"best": row["epoch"] == self.best_epoch} for row in self.rows]

    def copy_of_weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.model.state_dict().items()}


def history(stages: list[Stage]) -> pd.DataFrame:
    return pd.DataFrame([row for stage in stages for row in stage.history()])
