"""One run, from settings to scores: load → add noise → train → predict → measure."""

import time
import warnings
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.devices import best_device
from cpo_tutorial.errors import Notice
from cpo_tutorial.evaluation import evaluate
from cpo_tutorial.files import check_writable
from cpo_tutorial.models import Architecture, ConceptModel, build_model
from cpo_tutorial.runs.folder import METRICS, Run, check_unused, read_run
from cpo_tutorial.runs.inputs import Data, settle
from cpo_tutorial.runs.label_noise import with_noise
from cpo_tutorial.runs.settings import Settings
from cpo_tutorial.training.checkpoint import CHECKPOINT
from cpo_tutorial.training.fit import fit


def run(
    data: Data = "birds",
    *,
    root: str | Path | None = None,
    download: bool = False,
    out: str | Path | None = None,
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
        progress: Whether to show progress bars.
        settings: Any of the settings, such as ``loss="bce"`` or ``noise=0.3``.

    Example:
        >>> result = run("birds", classes=2, loss="bce", epochs=2, progress=False)
        >>> result, len(result.history)
        (Run(cbm with bce on birds), 2)
    """
    chosen, prepared = settle(data, settings, root, download, progress)
    if out is None:
        return scored_run(prepared, chosen, progress)
    folder = Path(out)
    if (folder / METRICS).exists():
        result = read_run(folder, with_noise(prepared, chosen, folder), chosen)
        warnings.warn(f"This run had finished. It is read from {folder}.", Notice, stacklevel=2)
        return result
    if not (folder / CHECKPOINT).exists():
        check_unused(folder)
    return run_into(folder, prepared, chosen, progress)


def run_into(folder: Path, prepared: ConceptData, settings: Settings, progress: bool) -> Run:
    """Train with a checkpoint in ``folder``, and then put the result in its place."""
    check_writable(folder)
    result = scored_run(prepared, settings, progress, checkpoint=folder)
    result.save(folder, overwrite=True)
    (folder / CHECKPOINT).unlink(missing_ok=True)
    return result


def scored_run(
    prepared: ConceptData, settings: Settings, progress: bool, checkpoint: Path | None = None
) -> Run:
    start = time.perf_counter()
    data = with_noise(prepared, settings, checkpoint)
    model, history = train(data, settings, progress, checkpoint)
    metrics = {
        **evaluate(model, data.test),
        "val_score": best_score(history),
        "epochs_run": len(history),
        "seconds": round(time.perf_counter() - start, 2),
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "label_source": data.label_source,
    }
    return Run(settings, data, model, history, metrics)


def train(
    data: ConceptData, settings: Settings, progress: bool, checkpoint: Path | None = None
) -> tuple[ConceptModel, pd.DataFrame]:
    model = new_model(data, settings)
    seed = settings.seed
    return model, fit(model, data, settings, seed=seed, checkpoint=checkpoint, progress=progress)


def new_model(data: ConceptData, settings: Settings) -> ConceptModel:
    architecture = Architecture(
        model=settings.model,
        concept_names=data.concept_names,
        class_names=data.class_names,
        backbone=settings.backbone,
        image_size=data.image_size or 64,
        feature_width=data.train.inputs[:1].shape[1] if settings.frozen else None,
        auxiliary_weight=settings.auxiliary_weight,
        embedding_samples=settings.embedding_samples,
        last_stage=settings.last_stage,
        centre_crop=data.test.centre_crop,
    )
    model = build_model(architecture, seed=settings.seed, pretrained=settings.pretrained)
    return model.to(best_device())


def best_score(history: pd.DataFrame) -> float:
    """The validation score of the weights that were kept."""
    return float(history.loc[history["best"], "val_score"].iloc[-1])
