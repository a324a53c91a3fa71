"""One run: load → add noise → repair → train → calibrate → score → report."""

import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.metrics import validation_score
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.calibration import calibration_of
from cpo_tutorial.running.evaluate import evaluate
from cpo_tutorial.running.familiarity import summary_of
from cpo_tutorial.running.finetuning import FrozenStart, inputs_for, new_model, validated
from cpo_tutorial.running.fit import Watch, fit
from cpo_tutorial.running.inputs import Data, Source, resolve
from cpo_tutorial.running.labels import with_noise, with_repair
from cpo_tutorial.running.probes import probe
from cpo_tutorial.running.result import Run, read_run, run_files
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.storage.runs import RunFolder


def run(
    data: Data = "birds",
    *,
    root: str | Path | None = None,
    download: bool = False,
    out: str | Path | None = None,
    overwrite: bool = False,
    checkpoint_minutes: float | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train one model and score it.

    Args:
        data: The name of a data set, a table as ``load_table`` takes it, or a loaded data set.
        root: Where a named data set is (the default is ``CPO_DATA``), or a table's images.
        download: Whether to fetch it if it is not there.
        out: A folder for checkpoints, and then for the result. Given the
            same settings and folder again, a stopped run resumes, and a finished one is read.
        overwrite: Whether to start afresh, and replace the run that ``out`` holds.
        checkpoint_minutes: The least time between two checkpoints, by default 5 minutes. 0
            saves every epoch. If you give more, the last checkpoint is kept, since the result
            may not have reached a slow drive.
        progress: Whether to show progress bars.
        settings: Any of the settings, such as ``loss="bce"`` or ``noise=0.3``. These also
            take your own code: ``loss=function(logits, labels)``, ``model=Class``,
            ``noise=function(labels, generator)``, ``repair=function(data)`` and
            ``backbone=module``.

    Example:
        >>> result = run("birds", classes=2, loss="bce", epochs=2, progress=False)
        >>> result, len(result.history)
        (Run(cbm with bce on birds), 2)
    """
    folder = None if out is None else RunFolder(out, checkpoint_minutes, overwrite=overwrite)
    kept = folder.kept_defaults() if folder else {}
    source = resolve(data, settings, root, download, progress, kept)
    with folder.claimed() if folder else nullcontext():
        return pipeline(source, source.settings, folder, keeps_model=True, progress=progress)


def pipeline(
    source: Source,
    settings: Settings,
    folder: RunFolder | None = None,
    *,
    score_on: str = "test",
    watch: Watch | None = None,
    keeps_model: bool = False,
    progress: bool = False,
) -> Run:
    """The path of every run, be it ``run``'s, a sweep's, a comparison's or the benchmark's.

    Args:
        score_on: ``"val"`` for a try in tuning, which must not read the test split.
        keeps_model: Whether anyone will predict with it. A sweep keeps only the scores.
    """
    # Load the images or features, as the model will see them.
    clean = source.prepared
    start = time.perf_counter()

    # Add noise, and repair. Neither touches the test split.
    noisy = with_noise(clean, settings)
    data = with_repair(noisy, settings, folder)

    probed = probe(settings.architecture(data), settings.loss, data.train)
    if folder and folder.is_finished:
        stored = read_run(folder.path, data, settings, probed)
        data, noisy = inputs_for(stored.model, data), inputs_for(stored.model, noisy)
        return replace(stored, data=data, _before_repair=noisy)

    # Train.
    frozen = FrozenStart(data, settings, progress) if settings.start_frozen else None
    model = frozen.thawed() if frozen else new_model(data, settings)
    history = fit(
        model,
        data,
        settings,
        seed=settings.seed,
        checkpoint=folder.checkpoint if folder else None,
        watch=watch,
        calibrate=False,  # fit does not know the labels from before the noise.
        progress=progress,
    )
    if frozen and not frozen.is_beaten_by(model):
        model = frozen.model
        data, noisy = inputs_for(model, data), inputs_for(model, noisy)

    # Calibrate.
    model.calibration = calibration_of(model, data.val, columns_from=clean)
    model.familiar = summary_of(model, data) if keeps_model else None

    # Score.
    metrics = {
        **evaluate(model, data.splits[score_on], precision=settings.precision),
        **_validation_scores(model, data, history, settings),
        "epochs_run": len(history),
        "seconds": round(time.perf_counter() - start, 2),
        "parameters": sum(weight.numel() for weight in model.parameters()),
        "label_source": data.label_source,
    }

    # Report. Without a folder, the report is made when it is first shown.
    result = Run(settings, data, model, history, metrics, _probe=probed, _before_repair=noisy)
    if folder and folder.keeps_result:
        folder.write_result(run_files(result))
    return result


def _validation_scores(
    model: ConceptModel, data: ConceptData, history: pd.DataFrame, settings: Settings
) -> dict[str, float]:
    """Those of the epoch that was kept, unless the model is no longer as that epoch left it."""
    if settings.refit_head or settings.start_frozen:
        return validated(model, data.val)[0]
    kept = history[history["best"]].iloc[-1]
    accuracy, auc = float(kept["val_task_accuracy"]), float(kept["val_concept_auc"])
    score = validation_score(accuracy, auc)
    return {"val_score": score, "val_task_accuracy": accuracy, "val_concept_auc": auc}
