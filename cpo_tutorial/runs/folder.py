"""A finished run, and the folder that holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.devices import best_device, on_device
from cpo_tutorial.errors import InputError
from cpo_tutorial.files import as_json, as_path, claimed, read_json, write_files
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.storage import DESCRIPTION, WEIGHTS, load_model, model_files
from cpo_tutorial.runs.provenance import provenance
from cpo_tutorial.runs.settings import Settings

METRICS, SETTINGS, HISTORY = "metrics.json", "settings.json", "history.csv"


@dataclass(frozen=True, repr=False)
class Run:
    """A trained model, with all that went into it.

    Attributes:
        settings: Every setting, given or not.
        model: As it was at its best epoch. Its ``architecture`` has the concepts' and classes'
            names.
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

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, the settings, the history and the metrics into ``folder``."""
        with claimed(folder := as_path(folder)):
            if not overwrite:
                check_unused(folder, "overwrite=True")
            write_run(self, folder)


def write_run(run: Run, folder: Path) -> None:
    origin = {"data_identity": run.data.identity()} | provenance()
    files = model_files(run.model) | {
        SETTINGS: as_json(run.settings.as_dict()),
        HISTORY: run.history.to_csv(index=False).encode(),
        METRICS: as_json(origin | run.metrics),
    }
    write_files({folder / name: content for name, content in files.items()})


def read_run(folder: Path, data: ConceptData, settings: Settings) -> Run:
    """The run in ``folder``, which must have been made of this data and these settings."""
    metrics = read_json(folder / METRICS)
    stored = read_json(folder / SETTINGS) | {"images or labels": metrics.get("data_identity")}
    if changes := settings.identity(data.identity()).differences(stored):
        raise InputError(
            f"{folder} already holds a result, of another run ({changes}). Choose another folder."
        )
    model = on_device(load_model(folder), best_device())
    return Run(settings, data, model, pd.read_csv(folder / HISTORY), metrics)


def check_unused(folder: Path, how_to_replace: str = "") -> None:
    if any((folder / name).exists() for name in (METRICS, SETTINGS, HISTORY, DESCRIPTION, WEIGHTS)):
        otherwise = f", or replace it with {how_to_replace}" if how_to_replace else ""
        raise InputError(f"{folder} already holds a result. Choose another folder{otherwise}.")
