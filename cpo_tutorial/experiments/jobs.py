"""A sweep's runs as jobs, which any process can do, and whose results are kept on disk."""

import os
import shutil
import threading
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import Executor, Future, as_completed
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import torch

from cpo_tutorial._support.files import digest, read_json, write_json
from cpo_tutorial.experiments.measures import MEASURES, TASKS
from cpo_tutorial.running.inputs import Source
from cpo_tutorial.running.provenance import provenance
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.storage.settings import RunIdentity
from cpo_tutorial.storage.version_1 import earlier_names

Rows = list[dict[str, Any]]
Endings = Generator[tuple["Job", Exception | None], None, None]

_IMPORTING_PROCESS = os.getpid()
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True, eq=False)
class Job:
    """One run, small enough to send anywhere.

    Attributes:
        task: What is measured, or for tuning what is validated.
        folder: Where finished runs are kept, and the checkpoints of the others.
    """

    task: str
    settings: Settings
    source: Source
    folder: Path

    @cached_property
    def run(self) -> RunIdentity:
        return self.settings.identity(self.source.identity)

    @cached_property
    def name(self) -> str:
        """Version 1 counted rows with no labels as corrected, so such runs are made again."""
        all_labelled = self.source.loaded.test.has_labels.all()
        return self.task + ", correcting labelled rows" * (
            self.task in MEASURES and not all_labelled
        )

    @property
    def path(self) -> Path:
        return self.folder / f"{digest(self.name, self.run.essence)}.json"

    def adopt_from_version_1(self) -> None:
        """Give today's name to what version 1 kept of this run."""
        names = earlier_names(self.name, self.settings, self.source.loaded, self.source.identity)
        for ours, name in product((self.path, self.path.with_suffix(".unfinished")), names):
            if (theirs := ours.with_stem(name)).exists() and not ours.exists():
                theirs.rename(ours)

    def compute(self) -> Rows:
        # A run on cached features is over in seconds, and is not worth saving by the epoch.
        unfinished = Checkpoint(self.path.with_suffix(".unfinished"))
        checkpoint = None if self.settings.frozen else unfinished
        table = TASKS[self.task].rows(self.source, self.settings, checkpoint)
        table = table.assign(label_source=self.source.loaded.label_source, **provenance())
        return [{str(k): v for k, v in row.items()} for row in table.to_dict("records")]

    def save(self, rows: Rows) -> None:
        settings = self.settings.as_dict() | {"given": self.settings.given}
        write_json(self.path, {"task": self.task, "settings": settings, "rows": rows})
        shutil.rmtree(self.path.with_suffix(".unfinished"), ignore_errors=True)

    def saved(self) -> Rows:
        return read_json(self.path)["rows"]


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
        return job.compute()
