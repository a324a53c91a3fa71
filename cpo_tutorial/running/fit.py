"""``fit``: the training loop, with checkpoints, a progress bar and calibration around it."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.files import digest, tensor_digest
from cpo_tutorial._support.progress import progress_bar
from cpo_tutorial._support.randomness import seeded
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.alignment import data_for
from cpo_tutorial.running.calibration import calibration_of
from cpo_tutorial.running.class_head import refit_class_head
from cpo_tutorial.running.familiarity import summary_of
from cpo_tutorial.running.leaks import remember
from cpo_tutorial.running.probes import check_repeats, probe
from cpo_tutorial.running.sharpness import SharpnessAwareStage
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.storage.models import description
from cpo_tutorial.storage.settings import DATA, RunIdentity
from cpo_tutorial.training.loop import Row, Stage
from cpo_tutorial.training.objective import Objective
from cpo_tutorial.training.recipe import Recipe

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
    checkpoint: str | Path | Checkpoint | None = None,
    checkpoint_minutes: float = 0.0,
    watch: Watch | None = None,
    calibrate: bool = True,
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
        calibrate: With ``False``, the model is left without a calibration, and cannot tell
            an unfamiliar image.

    Returns:
        A row for each epoch, with the training loss and the validation scores.
    """
    recipe = recipe if loss is None else replace(recipe, loss=loss)
    _check_request(model, data, recipe)
    if not model.architecture.feature_names and not model.trained_on:
        model.architecture = replace(model.architecture, feature_names=data.train.feature_names)
    data = data_for(model.architecture, data)
    todo = [new_stage(name, model, data, recipe, seed, prior) for name in stages or model.stages]
    if checkpoint is None or todo[0].objective.loss.takes_rows:
        saver = None  # A loss's state is not saved, so its run could not resume as it was.
    elif isinstance(checkpoint, Checkpoint):
        saver = checkpoint
    else:
        saver = Checkpoint(checkpoint, checkpoint_minutes)

    model.backbone.measure(data.train.inputs)
    model.calibration = model.familiar = None  # They were those of other weights.
    remember(model, data.train)
    with seeded(seed, "dropout"):
        for stage in _resume(saver, todo, data) if saver else todo:
            _train(stage, data, saver, watch, progress)
    model.eval()
    if recipe.refit_head and model.additive and todo[-1].name != "concepts":
        refit_class_head(model, data, recipe.randint, seed)
    if calibrate:
        model.calibration = calibration_of(model, data.val, columns_from=data)
        model.familiar = summary_of(model, data)
    return pd.DataFrame([row for stage in todo for row in stage.history()])


def new_stage(
    name: str,
    model: ConceptModel,
    data: ConceptData,
    recipe: Recipe,
    seed: int,
    prior: ConceptModel | None = None,
) -> Stage:
    check_name("stage", name, ("joint", "concepts", "classes"))
    kind = SharpnessAwareStage if recipe.sharpness else Stage
    return kind(Objective(name, model, recipe, data, prior), seed)


def _check_request(model: ConceptModel, data: ConceptData, recipe: Recipe) -> None:
    if not isinstance(model, ConceptModel):
        raise InputError(
            "fit trains a model in place, so build it first: "
            "build_model(Architecture(YourModel, data.concept_names, data.class_names))."
        )
    if getattr(model.forward, "__func__", None) is not ConceptModel.forward:
        raise InputError(
            f"{type(model).__name__} replaces forward, but training and scoring call encode and "
            "classify. Move your change into one of those."
        )
    if recipe.augment and not data.train.holds_images:
        raise InputError("Cached features cannot be augmented. Fine-tune, or turn augment off.")


def _train(
    stage: Stage, data: ConceptData, saver: Checkpoint | None, watch: Watch | None, progress: bool
) -> None:
    def after_epoch(stage: Stage) -> None:
        row = stage.rows[-1]
        if watch:
            row.update(watch(stage.model))
        if saver and saver.is_due():
            saver.write(stage)
        bar.set_postfix(loss=row["train_loss"], score=row["val_score"], refresh=False)
        bar.update()

    epochs, done = stage.recipe.epochs, len(stage.rows)
    with progress_bar(None, stage.name, progress, total=epochs, initial=done) as bar:
        stage.train(data, after_epoch)


def _resume(saver: Checkpoint, stages: list[Stage], data: ConceptData) -> list[Stage]:
    """The stages that are left. The first is as the checkpoint has it."""
    run, stored = _identity(stages, data), saver.header().get("run")
    left = saver.resume(stages, run)
    if stored and run.cannot_vouch_for(stored):
        # A later stage leaves alone the weights on which an earlier one's loss depends.
        for stage in stages[: stages.index(left[0])]:
            check_repeats(stage, stage.rows[stage.kept_epoch - 1], data.val, saver.folder)
        check_repeats(left[0], left[0].rows[-1], data.val, saver.folder)
    return left


def _identity(stages: list[Stage], data: ConceptData) -> RunIdentity:
    model, recipe, prior = stages[0].model, stages[0].recipe, stages[0].objective.prior
    described = description(model)
    values = asdict(recipe) | described
    values |= probe(replace(model.architecture, model=described["model"]), recipe.loss, data.train)
    values["seed"] = stages[0].seed
    values["stages"] = [stage.name for stage in stages]
    values["prior"] = prior and tensor_digest(*prior.state_dict().values())
    values[DATA] = digest(data.train.identity(), data.val.identity())
    run = RunIdentity(values, recipe)
    run.ignored.add("feature_names")  # Older checkpoints lack them, and the data are compared.
    if isinstance(data.train.images, Tensor):  # Only files are cropped.
        run.ignored.add("centre_crop")
    return run
