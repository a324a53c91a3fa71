"""A finished run: the files that it is saved as, and how it is read from them again."""

from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cpo_tutorial._support.devices import best_device, on_device
from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.files import as_json, claimed, write_files
from cpo_tutorial._support.own_code import Own
from cpo_tutorial._support.text import inert_table
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.reports.changes import changes_by_class
from cpo_tutorial.reports.run import Report
from cpo_tutorial.running.baseline import logistic_regression
from cpo_tutorial.running.fit import new_stage
from cpo_tutorial.running.label_check import check_labels
from cpo_tutorial.running.probes import check_repeats
from cpo_tutorial.running.provenance import provenance
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.storage import runs
from cpo_tutorial.storage.models import load_model, model_files
from cpo_tutorial.storage.settings import DATA, PROBE, Values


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
    _probe: Values = field(default_factory=dict, kw_only=True)
    _before_repair: ConceptData | None = field(default=None, kw_only=True)

    def __repr__(self) -> str:
        return f"Run({self.settings.model} with {self.settings.loss} on {self.data.name})"

    def _repr_html_(self) -> str:
        page = escape(self.report.page(self.settings).decode())
        look = "width:100%;height:42em;border:1px solid #8886;background:Canvas"
        return f'<iframe title="The run\'s report" sandbox style="{look}" srcdoc="{page}"></iframe>'

    @cached_property
    def report(self) -> Report:
        baseline = logistic_regression(self.model, self.data)
        given = self._before_repair or self.data
        changes = _changes(given, self.data) if self.settings.repair else None
        labels = check_labels(self.model, given)
        return Report(self.model, self.data, self.history, baseline, labels, changes)

    def save(self, folder: str | Path, *, overwrite: bool = False) -> None:
        """Write the model, its settings, history, metrics and report into ``folder``."""
        place = runs.RunFolder(folder)
        with claimed(place.path):
            if not overwrite:
                place.check_unused("overwrite=True")
            write_files({place.path / name: content for name, content in run_files(self).items()})


def _changes(given: ConceptData, repaired: ConceptData) -> pd.DataFrame | None:
    """None if a reader's own repair has dropped rows."""
    if (len(given.train), len(given.val)) != (len(repaired.train), len(repaired.val)):
        return None
    before, after = (
        torch.cat([each.train.hardened().concepts, each.val.hardened().concepts])
        for each in (given, repaired)
    )
    classes = torch.cat([given.train.classes, given.val.classes])
    return changes_by_class(before, after, classes, given.concept_names, given.class_names)


def run_files(run: Run) -> dict[str, bytes]:
    origin = {"data_identity": run.data.identity(), "given": run.settings.given}
    return model_files(run.model) | {
        runs.SETTINGS: as_json(run.settings.as_dict()),
        runs.HISTORY: run.history.to_csv(index=False).encode(),
        runs.SPLITS: _splits_table(run.data).encode("utf-8-sig", "replace"),
        runs.REPORT: run.report.page(run.settings),
        runs.METRICS: as_json(origin | run._probe | provenance() | run.metrics),
    }


def _splits_table(data: ConceptData) -> str:
    rows = [(image, name) for name, split in data.splits.items() for image in _image_names(split)]
    return inert_table(pd.DataFrame(rows, columns=["image", "split"])).to_csv(index=False)


def _image_names(split: Split) -> list[Any]:
    """Each image's name in the table, or its path, or else its number within its split."""
    if split.ids is not None:
        return split.ids.tolist()
    return [*map(str, getattr(split.images, "paths", ()))] or [*range(len(split))]


def read_run(folder: Path, data: ConceptData, settings: Settings, probed: Values) -> Run:
    """The run in ``folder``, which must have been made of this data, these settings and code."""
    stored, metrics = runs.stored_run(folder)
    stored[DATA] = metrics.get("data_identity")
    if PROBE in metrics:
        stored[PROBE] = metrics.pop(PROBE)
    run = settings.identity(data.identity(), probed)
    if changes := run.differences(stored):
        raise InputError(
            f"{folder} already holds a result, of another run ({changes}). Choose another folder."
        )
    parts = {name: getattr(settings, name) for name in ("backbone", "model")}
    own = {name: part.code for name, part in parts.items() if isinstance(part, Own)}
    model = on_device(load_model(folder, **own), best_device())
    history = pd.read_csv(folder / runs.HISTORY)
    if run.cannot_vouch_for(stored):
        for _, kept in history[history["best"]].iterrows():
            stage = new_stage(kept["stage"], model, data, settings, settings.seed)
            check_repeats(stage, dict(kept), data.val, folder)
    notice(f"This run had finished. It is read from {folder}.")
    return Run(settings, data, model, history, metrics, _probe=probed)
