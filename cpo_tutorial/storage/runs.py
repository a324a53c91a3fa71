"""A finished run, and the folder that holds it."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial._support.devices import best_device, on_device
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_json, as_path, claimed, read_json, write_files
from cpo_tutorial._support.own_code import Own
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.data.tables.text import inert_table
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.reports.run import Report
from cpo_tutorial.running.provenance import provenance
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.storage.models import DESCRIPTION, WEIGHTS, load_model, model_files
from cpo_tutorial.storage.settings import ABSENT, DATA, Values, defaults_taken

METRICS, SETTINGS, HISTORY = "metrics.json", "settings.json", "history.csv"
REPORT, SPLITS = "report.html", "splits.csv"
#: What a finished run is read from.
RESULT = METRICS, SETTINGS, HISTORY, DESCRIPTION, WEIGHTS


@dataclass(frozen=True, repr=False)
class Run:
    """A trained model, with all that went into it. A notebook shows it as its report.

    Attributes:
        settings: Every setting, given or not.
        model: As it was at the epoch that was kept. Its ``architecture`` has the names of the
            concepts and classes.
        data: As the model saw it, so with noise, and as features if the backbone is frozen.
        history: A row for each epoch.
        metrics: The scores on the test split, and ``val_score``.
    """

    settings: Settings
    data: ConceptData
    model: ConceptModel
    history: pd.DataFrame
    metrics: dict[str, Any]

    def __repr__(self) -> str:
        return f"Run({self.settings.model} with {self.settings.loss} on {self.data.name})"

    def _repr_html_(self) -> str:
        page = escape(self.report.page(self.settings).decode())
        look = "width:100%;height:42em;border:1px solid #8886;background:Canvas"
        return f'<iframe title="The run\'s report" sandbox style="{look}" srcdoc="{page}"></iframe>'

    @cached_property
    def report(self) -> Report:
        return Report(self.model, self.data, self.history, self.settings.repair)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, its settings, history, metrics and report into ``folder``."""
        with claimed(folder := as_path(folder)):
            if not overwrite:
                check_unused(folder, "overwrite=True")
            write_run(self, folder)


def write_run(run: Run, folder: Path) -> None:
    origin = {"data_identity": run.data.identity(), "given": run.settings.given} | provenance()
    files = model_files(run.model) | {
        SETTINGS: as_json(run.settings.as_dict()),
        HISTORY: run.history.to_csv(index=False).encode(),
        SPLITS: _splits(run.data).encode("utf-8-sig", "replace"),
        REPORT: run.report.page(run.settings),
        METRICS: as_json(origin | run.metrics),
    }
    write_files({folder / name: content for name, content in files.items()})


def _splits(data: ConceptData) -> str:
    """Each image by its name in the table, or its path, or else its number within its split."""
    rows = [
        (image if isinstance(image, int) else str(image), name)
        for name, split in data.splits.items()
        for image in (
            getattr(split.images, "paths", range(len(split)))
            if split.ids is None
            else split.ids.tolist()
        )
    ]
    return inert_table(pd.DataFrame(rows, columns=["image", "split"])).to_csv(index=False)


def read_run(folder: Path, data: ConceptData, settings: Settings) -> Run:
    """The run in ``folder``, which must have been made of this data and these settings."""
    stored, metrics = stored_run(folder)
    stored[DATA] = metrics.get("data_identity")
    if changes := settings.identity(data.identity()).differences(stored):
        raise InputError(
            f"{folder} already holds a result, of another run ({changes}). Choose another folder."
        )
    parts = {name: getattr(settings, name) for name in ("backbone", "model")}
    own = {name: part.code for name, part in parts.items() if isinstance(part, Own)}
    model = on_device(load_model(folder, **own), best_device())
    return Run(settings, data, model, pd.read_csv(folder / HISTORY), metrics)


def stored_run(folder: Path) -> tuple[Values, Values]:
    """A finished run's resolved settings, and its metrics."""
    settings, metrics = ABSENT | read_json(folder / SETTINGS), read_json(folder / METRICS)
    if "given" in metrics:
        return settings | {"given": metrics.pop("given")}, metrics
    settings["given"] = [*settings.keys() - defaults_taken(settings)]
    if settings["backbone"] != "features":  # Version 1 kept the resolved size with the model.
        settings["image_size"] = read_json(folder / DESCRIPTION)["image_size"]
    return settings, metrics


def kept_defaults(checkpoint: Checkpoint) -> Values:
    """Those that the folder's finished or stopped run took, if it holds one."""
    if is_finished(checkpoint):
        return defaults_taken(stored_run(checkpoint.folder)[0])
    if not (stored := checkpoint.header().get("run")):
        return {}
    size = None if stored["backbone"] == "features" else stored["image_size"]
    kept = defaults_taken(stored | {"image_size": None})
    return kept | {"image_size": size} if "image_size" in kept else kept


def is_finished(checkpoint: Checkpoint) -> bool:
    """A drive that uploads in the background may have kept only some of the result's files."""
    there = {name for name in RESULT if (checkpoint.folder / name).exists()}
    return there == {*RESULT} or (METRICS in there and not checkpoint.path.exists())


def check_unused(folder: Path, how_to_replace: str = "") -> None:
    if found := [name for name in (*RESULT, REPORT, SPLITS) if (folder / name).exists()]:
        otherwise = f", or replace it with {how_to_replace}" if how_to_replace else ""
        raise InputError(
            f"{folder} already holds a result ({found[0]}). Choose another folder{otherwise}."
        )
