"""One run, from settings to scores: load → add noise → train → predict → measure."""

import time
from pathlib import Path
from typing import Any

from cpo_tutorial._support.devices import best_device, on_device
from cpo_tutorial._support.errors import notice
from cpo_tutorial._support.files import claimed
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.evaluation import calibrate, evaluate
from cpo_tutorial.models import ConceptModel, build_model
from cpo_tutorial.running.inputs import Data, settle
from cpo_tutorial.running.labels import with_noise
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.storage.runs import (
    Run,
    check_unused,
    is_finished,
    kept_defaults,
    read_run,
    write_run,
)
from cpo_tutorial.training.loop import Stage, history, train_stages


def run(
    data: Data = "birds",
    *,
    root: str | Path | None = None,
    download: bool = False,
    out: str | Path | None = None,
    checkpoint_minutes: float = 0.0,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train one model and score it.

    Args:
        data: The name of a data set, a table as ``load_table`` takes it, or a loaded data set.
        root: Where a named data set is (the default is ``CPO_DATA``), or a table's images.
        download: Whether to fetch it if it is not there.
        out: A folder for a checkpoint after each epoch, and then for the result. Given the
            same settings and folder again, a stopped run resumes, and a finished one is read.
        checkpoint_minutes: The least time between two checkpoints, for a slow drive. With
            it, the last checkpoint is kept, since the result may not have reached the drive.
        progress: Whether to show progress bars.
        settings: Any of the settings, such as ``loss="bce"`` or ``noise=0.3``. These also
            take your own code: ``loss=function(logits, labels)``, ``model=Class``,
            ``noise=function(labels, generator)`` and ``backbone=module``.

    Example:
        >>> result = run("birds", classes=2, loss="bce", epochs=2, progress=False)
        >>> result, len(result.history)
        (Run(cbm with bce on birds), 2)
    """
    checkpoint = None if out is None else Checkpoint(out, checkpoint_minutes)
    kept = kept_defaults(checkpoint) if checkpoint else None
    chosen, prepared = settle(data, settings, root, download, progress, kept)
    if not checkpoint:
        return calibrated_run(prepared, chosen, None, progress)
    if is_finished(checkpoint):
        result = read_run(checkpoint.folder, with_noise(prepared, chosen, checkpoint), chosen)
        notice(f"This run had finished. It is read from {checkpoint.folder}.")
        return result
    return kept_run(prepared, chosen, checkpoint, progress)


def kept_run(
    prepared: ConceptData,
    settings: Settings,
    checkpoint: Checkpoint,
    progress: bool,
    overwrite: bool = False,
) -> Run:
    """Train with a checkpoint, and then put the result in its place."""
    with claimed(checkpoint.folder):
        if overwrite:
            checkpoint.path.unlink(missing_ok=True)
        elif not checkpoint.path.exists():
            check_unused(checkpoint.folder)
        result = calibrated_run(prepared, settings, checkpoint, progress)
        write_run(result, checkpoint.folder)
        if not checkpoint.minutes:
            checkpoint.path.unlink(missing_ok=True)
    return result


def calibrated_run(
    prepared: ConceptData, settings: Settings, checkpoint: Checkpoint | None, progress: bool
) -> Run:
    result = scored_run(prepared, settings, checkpoint, progress)
    calibrate(result.model, result.data, prepared)
    return result


def scored_run(
    prepared: ConceptData, settings: Settings, checkpoint: Checkpoint | None, progress: bool
) -> Run:
    start = time.perf_counter()
    data = with_noise(prepared, settings, checkpoint)
    stages = train(data, settings, checkpoint, progress)
    model, epochs = stages[-1].model, history(stages)
    metrics = {
        **evaluate(model, data.test, precision=settings.precision),
        "val_score": stages[-1].best["val_score"],
        "epochs_run": len(epochs),
        "seconds": round(time.perf_counter() - start, 2),
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "label_source": data.label_source,
    }
    return Run(settings, data, model, epochs, metrics)


def train(
    data: ConceptData,
    settings: Settings,
    checkpoint: Checkpoint | None = None,
    progress: bool = False,
) -> list[Stage]:
    model = new_model(data, settings)
    return train_stages(model, data, settings, settings.seed, checkpoint, progress)


def new_model(data: ConceptData, settings: Settings) -> ConceptModel:
    architecture = settings.architecture(data)
    model = build_model(architecture, seed=settings.seed, pretrained=settings.pretrained)
    model.split_by = settings.split_by
    model.backbone.measure(data.train.inputs)
    return on_device(model, best_device())
