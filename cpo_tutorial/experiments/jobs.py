"""A sweep's runs as jobs, which any process can do, and whose results are kept on disk."""

import os
import shutil
import threading
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import digest, read_json, write_json
from cpo_tutorial._support.own_code import Own
from cpo_tutorial.experiments.measures import MEASURES, TASKS
from cpo_tutorial.models.timm_networks import local_folder
from cpo_tutorial.running.inputs import Source, load_data
from cpo_tutorial.running.labels import with_noise, with_repair
from cpo_tutorial.running.probes import probe
from cpo_tutorial.running.provenance import provenance
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.storage.runs import RunFolder
from cpo_tutorial.storage.settings import RunIdentity

Rows = list[dict[str, Any]]
Endings = Generator[tuple["Job", Exception | None], None, None]

_IMPORTING_PROCESS = os.getpid()
_ONE_AT_A_TIME = threading.Lock()


class Address(NamedTuple):
    """All that another process is sent of a data set, which it then loads for itself.

    Attributes:
        table: Where the settings' table was found, if they name one.
    """

    settings: Settings
    root: Path | None
    table: Path | None
    identity: str


@dataclass(frozen=True, eq=False)
class Job:
    """One run of a sweep.

    Attributes:
        task: What is measured, or for tuning what is validated.
        folder: Where finished runs are kept, and the checkpoints of the others.
        address: Of the source, unless its data exist only in this process.
    """

    task: str
    settings: Settings
    source: Source
    folder: Path
    address: Address | None = None
    checkpoint_minutes: float | None = None

    @cached_property
    def run(self) -> RunIdentity:
        settings, identity, probed = self.settings, self.source.identity, {}
        # What a reader's own noise or repair computes is the labels.
        if isinstance(settings.repair_kind, Own):
            identity = with_repair(with_noise(self.source.prepared, settings), settings).identity()
        elif isinstance(settings.noise_kind, Own):
            identity = with_noise(self.source.prepared, settings).identity()
        parts = settings.loss, settings.model, settings.backbone
        if any(isinstance(each, Own) for each in parts) or local_folder(settings.backbone):
            data = self.source.prepared
            probed = probe(settings.architecture(data), settings.loss, data.train)
        return settings.identity(identity, probed)

    @cached_property
    def name(self) -> str:
        """The task, and each mend that changes this run. Runs from before it are made again."""
        settings, all_labelled = self.settings, self.source.loaded.test.has_labels.all()
        mends = {
            "correcting labelled rows": self.task in MEASURES and not all_labelled,
            "seeing plateaus": settings.schedule == "plateau" and settings.stop_on == "never",
            "with one dropout mask": settings.sharpness > 0,
            "with a minimised temperature": self.task == "occlusion",
            "with a bounded repair": self.task == "audit",
        }
        return ", ".join([self.task, *(mend for mend, applies in mends.items() if applies)])

    @cached_property
    def path(self) -> Path:
        return self.folder / f"{digest(self.name, self.run.essence)}.json"

    @property
    def unfinished(self) -> RunFolder:
        return RunFolder(
            self.path.with_suffix(".unfinished"), self.checkpoint_minutes, keeps_result=False
        )

    def compute(self) -> Rows:
        return _rows(self.task, self.settings, self.source, self.unfinished)

    def save(self, rows: Rows) -> None:
        settings = self.settings.as_dict() | {"given": self.settings.given}
        write_json(self.path, {"task": self.task, "settings": settings, "rows": rows})
        shutil.rmtree(self.unfinished.path, ignore_errors=True)

    def saved(self) -> Rows:
        return read_json(self.path)["rows"]


def _rows(task: str, settings: Settings, source: Source, unfinished: RunFolder) -> Rows:
    # A run on cached features is over in seconds, and is not worth a checkpoint.
    table = TASKS[task].rows(source, settings, None if settings.frozen else unfinished)
    table = table.assign(label_source=source.loaded.label_source, **provenance())
    return [{str(k): v for k, v in row.items()} for row in table.to_dict("records")]


def run_here(jobs: Sequence[Job]) -> Endings:
    """Do and save each job in turn. Whatever stops one must not stop the rest."""
    for job in jobs:
        try:
            job.save(job.compute())
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the model, on the GPU.
            yield job, error
        else:
            yield job, None


def run_on(executor: Executor, jobs: Sequence[Job]) -> Endings:
    """Hand out all the jobs, and save each as it comes back."""
    futures: dict[Future[Rows], Job] = {}
    try:
        for job in jobs:
            assert job.address, "An executor takes only data that its workers can load."
            try:
                order = job.task, job.settings, job.address, job.unfinished
                futures[executor.submit(_work, *order)] = job
            except RuntimeError as error:  # The pool is broken, or shut down.
                yield job, error
        for future in as_completed(futures):
            try:
                futures[future].save(future.result())
            except Exception as error:
                yield futures[future], error
            else:
                yield futures[future], None
    finally:
        for future in futures:
            future.cancel()


def _work(task: str, settings: Settings, address: Address, unfinished: RunFolder) -> Rows:
    if os.getpid() != _IMPORTING_PROCESS:
        torch.set_num_threads(1)  # A forked process would wait for ever on its parent's threads.
    with _ONE_AT_A_TIME:  # Threads would share torch's global generator, and spoil the seeds.
        return _rows(task, settings, _source_at(address), unfinished)


@lru_cache(maxsize=4)
def _source_at(address: Address) -> Source:
    """A worker loads a data set once for all its jobs."""
    data = load_data(address.settings, address.root, table=address.table)
    if data.identity() != address.identity:
        raise InputError(f"A worker's copy of {data.name} differs. Give all the same files.")
    return Source(address.settings, data)
