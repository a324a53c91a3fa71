"""The state of a run after its latest epoch, in one safetensors file. No pickles."""

import json
import time
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.errors import InputError
from cpo_tutorial.files import (
    FORMAT_VERSION,
    as_path,
    check_version,
    digest,
    remove_scratch,
    tensor_digest,
    write_files,
)
from cpo_tutorial.models import Architecture, ConceptModel
from cpo_tutorial.training.identity import RunIdentity
from cpo_tutorial.training.recipe import Recipe

CHECKPOINT = "checkpoint.safetensors"

Row = dict[str, Any]
Tensors = dict[str, dict[str, Tensor]]


class Snapshot(NamedTuple):
    """Named sets of tensors, and notes that JSON can hold."""

    tensors: Tensors
    notes: dict[str, Any]


def describe_fit(
    model: ConceptModel,
    data: ConceptData,
    recipe: Recipe,
    seed: int,
    stages: tuple[str, ...],
    prior: ConceptModel | None,
) -> RunIdentity:
    values = {
        **asdict(recipe),
        **asdict(model.architecture),
        "seed": seed,
        "stages": stages,
        "prior": prior and tensor_digest(*prior.state_dict().values()),
        "images or labels": digest(data.train.identity(), data.val.identity()),
    }
    return RunIdentity(values, type(recipe), Architecture)


class Checkpoint:
    """The file that keeps a run's latest snapshot, written at most once in so many ``minutes``."""

    def __init__(self, folder: str | Path, minutes: float = 0.0) -> None:
        if not isinstance(minutes, int | float) or not minutes >= 0:
            raise InputError(f"checkpoint_minutes must be 0 or more, not {minutes!r}.")
        self.folder, self.minutes = as_path(folder), minutes
        self.path, self.written = self.folder / CHECKPOINT, time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self.written >= 60 * self.minutes

    def write(self, snapshot: Snapshot) -> None:
        flat = {
            f"{part}/{name}": value.detach().cpu().contiguous().clone()
            for part, values in snapshot.tensors.items()
            for name, value in values.items()
        }
        header = {"format_version": FORMAT_VERSION, "run": self.run.values, "notes": snapshot.notes}
        try:
            write_files({self.path: save(flat, {k: json.dumps(v) for k, v in header.items()})})
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. Mend that, and start the run "
                "again: it will resume from the last checkpoint that was written."
            ) from error
        self.written = time.monotonic()

    def open(self, run: RunIdentity) -> Snapshot | None:
        """Where the run was, if it has begun. Another run's file is refused, and left as it is."""
        self.run = run
        if not self.path.exists():
            remove_scratch(self.path)
            return None
        tensors: Tensors = defaultdict(dict)
        try:
            with safe_open(self.path, "pt") as file:
                header = {name: json.loads(text) for name, text in (file.metadata() or {}).items()}
                for key in file.keys():  # noqa: SIM118
                    part, _, name = key.partition("/")
                    tensors[part][name] = file.get_tensor(key).clone()
        except (SafetensorError, OSError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Restore it, or delete it to start afresh."
            ) from error
        check_version(header.get("format_version"), self.path)
        if changes := run.differences(header["run"]):
            raise InputError(
                f"{self.folder} holds the checkpoint of another run ({changes}). "
                "Use its settings to resume it, or choose another folder."
            )
        remove_scratch(self.path)
        return Snapshot(tensors, header["notes"])
