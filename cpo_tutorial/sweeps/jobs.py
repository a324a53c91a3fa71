"""A sweep's runs as jobs, which any process can do, and whose results are kept on disk."""

import os
import shutil
import threading
import traceback
from collections.abc import Generator
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cpo_tutorial.errors import InputError
from cpo_tutorial.files import digest, read_json, write_json
from cpo_tutorial.runs.inputs import Source
from cpo_tutorial.runs.provenance import provenance
from cpo_tutorial.runs.settings import Settings
from cpo_tutorial.sweeps.measures import MEASURES, Task

Rows = list[dict[str, Any]]
Endings = Generator[tuple["Job", Exception | None], None, None]

_IMPORTING_PROCESS = os.getpid()
_ONE_AT_A_TIME = threading.Lock()


class DataName(NamedTuple):
    """Enough for another process to load a ``Source``, and to know that it is the same."""

    settings: Settings
    root: Path | None
    identity: str


@dataclass(frozen=True)
class Job:
    """One run. It names its data, so that it is small enough to send anywhere.

    Attributes:
        tuning: Whether only the validation score is wanted.
        folder: Where finished runs are kept.
    """

    measure: str
    tuning: bool
    settings: Settings
    data: DataName
    folder: Path

    @property
    def task(self) -> str:
        return MEASURES[self.measure].tuning_task if self.tuning else self.measure

    @property
    def path(self) -> Path:
        what = (self.task, self.settings.as_dict(), self.data.identity, version("cpo-tutorial"))
        return self.folder / f"{digest(*what)}.json"

    @property
    def checkpoint(self) -> Path:
        return self.path.with_suffix(".unfinished")

    def compute(self, source: Source) -> Rows:
        # A run on cached features is over in seconds, and is not worth saving by the epoch.
        task = Task(source, self.settings, None if self.settings.frozen else self.checkpoint)
        measure = MEASURES[self.measure]
        if self.tuning:
            return [{"val_score": measure.validate(task)} | provenance()]
        table = measure.rows(task).assign(label_source=source.loaded.label_source, **provenance())
        return [{str(k): v for k, v in row.items()} for row in table.to_dict("records")]

    def save(self, rows: Rows) -> None:
        write_json(
            self.path, {"task": self.task, "settings": self.settings.as_dict(), "rows": rows}
        )
        shutil.rmtree(self.checkpoint, ignore_errors=True)

    def saved(self) -> Rows:
        return read_json(self.path)["rows"]


def run_here(jobs: dict[Job, Source]) -> Endings:
    """Do and save each job in turn. Whatever stops one must not stop the rest."""
    for job, source in jobs.items():
        try:
            job.save(job.compute(source))
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # They hold the model, on the GPU.
            yield job, error
        else:
            yield job, None


def run_on(executor: Executor, jobs: dict[Job, Source]) -> Endings:
    """Hand out all the jobs, and save each as it comes back."""
    futures: dict[Future[Rows], Job] = {}
    try:
        for job in jobs:
            try:
                futures[executor.submit(_work, job)] = job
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


def _work(job: Job) -> Rows:
    if os.getpid() != _IMPORTING_PROCESS:
        torch.set_num_threads(1)  # A forked process would wait for ever on its parent's threads.
    with _ONE_AT_A_TIME:  # Threads would share torch's global generator, and spoil the seeds.
        return job.compute(_source(*job.data))


@lru_cache(maxsize=4)
def _source(settings: Settings, root: Path | None, identity: str) -> Source:
    source = Source(settings, root)
    if source.identity != identity:
        raise InputError(f"A worker's copy of {settings.data} differs. Give all the same files.")
    return source
