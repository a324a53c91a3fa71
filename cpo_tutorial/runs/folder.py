"""A finished run, and the folder that holds it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.devices import best_device
from cpo_tutorial.errors import InputError
from cpo_tutorial.files import atomic, read_json, write_json
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.storage import DESCRIPTION, WEIGHTS, load_model, save_model
from cpo_tutorial.runs.provenance import provenance
from cpo_tutorial.runs.settings import Settings, make_settings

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
        folder = Path(folder)
        if not overwrite:
            check_unused(folder, "overwrite=True")
        # The metrics go last, so that their presence vouches for the rest.
        (folder / METRICS).unlink(missing_ok=True)
        save_model(self.model, folder, overwrite=True)
        write_json(folder / SETTINGS, self.settings.as_dict())
        with atomic(folder / HISTORY) as scratch:
            self.history.to_csv(scratch, index=False)
        origin = {"data_identity": self.data.identity()} | provenance()
        write_json(folder / METRICS, origin | self.metrics)


def read_run(folder: Path, data: ConceptData, settings: Settings) -> Run:
    """The run in ``folder``, which must have been made of this data and these settings."""
    metrics = read_json(folder / METRICS)
    if read_settings(folder) != settings or metrics.get("data_identity") != data.identity():
        raise InputError(
            f"{folder} already holds a result, from other settings or data. Choose another folder."
        )
    model = load_model(folder).to(best_device())
    return Run(settings, data, model, pd.read_csv(folder / HISTORY), metrics)


def read_settings(folder: Path) -> Settings:
    return make_settings(**read_json(folder / SETTINGS))


def check_unused(folder: Path, how_to_replace: str = "") -> None:
    if any((folder / name).exists() for name in (METRICS, SETTINGS, HISTORY, DESCRIPTION, WEIGHTS)):
        otherwise = f", or replace it with {how_to_replace}" if how_to_replace else ""
        raise InputError(f"{folder} already holds a result. Choose another folder{otherwise}.")
