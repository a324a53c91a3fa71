"""``fit``: check what is asked, and take a model through its stages, from a checkpoint if any."""

import warnings
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from cpo_tutorial.data.alignment import aligned_data
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.errors import InputError, Notice, check_name
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.randomness import seeded
from cpo_tutorial.training.checkpoint import Checkpoint, describe_run
from cpo_tutorial.training.loop import Stage
from cpo_tutorial.training.objective import Objective
from cpo_tutorial.training.recipe import Recipe
from cpo_tutorial.training.stopping import Row


def fit(
    model: ConceptModel,
    data: ConceptData,
    recipe: Recipe,
    *,
    seed: int = 0,
    stages: tuple[str, ...] | None = None,
    prior: ConceptModel | None = None,
    checkpoint: str | Path | None = None,
    watch: Callable[[ConceptModel], Row] | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Train a model in place, and leave it as it was at its best validation epoch.

    The test split is never read.

    Args:
        stages: What to train, in order, if not what the model calls for. ``"joint"`` is
            everything. ``"concepts"`` freezes the class head and reads no class labels in
            its loss. ``"classes"`` trains the class head alone.
        prior: A model whose concept logits are CPO's prior. ``None`` is the uniform prior.
        checkpoint: A folder to save the run in after each epoch, and to resume it from.
        watch: Called with the model after each epoch. Its numbers join the history.
        progress: Whether to show a progress bar.

    Returns:
        A row for each epoch, with the training loss and the validation scores.
    """
    stages = stages or model.stages
    _check_fit(model, data, recipe, stages, prior)
    data = aligned_data(data, model.architecture.concept_names, model.architecture.class_names)
    saver = saved = None
    if checkpoint is not None:
        saver = Checkpoint(checkpoint, describe_run(model, data, recipe, seed, stages, prior))
        saved = saver.read()
    history: list[Row] = saved.notes["earlier"] if saved else []
    stages_done = sum(row["best"] for row in history)  # A stage has one best epoch.
    with seeded(seed, "dropout"):
        for name in stages[stages_done:]:
            stage = Stage(Objective(name, model, recipe, data.train, prior), seed, history)
            if saved:
                stage.restore(saved)
                where = f"after epoch {stage.stopping.epochs} ({name})"
                warnings.warn(f"Resuming from the checkpoint, {where}.", Notice, stacklevel=2)
                saved = None
            history = history + stage.train(data, saver, watch, progress)
    model.eval()
    return pd.DataFrame(history)


def _check_fit(
    model: ConceptModel,
    data: ConceptData,
    recipe: Recipe,
    stages: tuple[str, ...],
    prior: ConceptModel | None,
) -> None:
    model.check_loss(recipe.loss)
    for name in stages:
        check_name("stage", name, ("joint", "concepts", "classes"))
    if (model.concepts, model.classes) != (len(data.concept_names), len(data.class_names)):
        raise InputError(
            f"The model has {model.concepts} concepts and {model.classes} classes, and the "
            f"data {len(data.concept_names)} and {len(data.class_names)}. Build a model for it."
        )
    if prior is not None and recipe.loss != "cpo":
        raise InputError("Only CPO has a prior. Leave it out, or use the loss 'cpo'.")
    if prior is not None and recipe.class_prior:
        raise InputError("CPO takes one prior. Leave out either prior or class_prior.")
    if recipe.augment and not data.train.holds_images:
        raise InputError("Cached features cannot be augmented. Fine-tune, or turn augment off.")
