"""The state of a run after its latest epoch, in one safetensors file. No pickles."""

import json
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
    atomic,
    check_version,
    digest,
    remove_scratch,
    tensor_digest,
)
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.training.recipe import Recipe

CHECKPOINT = "checkpoint.safetensors"

Tensors = dict[str, dict[str, Tensor]]


class Snapshot(NamedTuple):
    """Named sets of tensors, and notes that JSON can hold."""

    tensors: Tensors
    notes: dict[str, Any]


def describe_run(
    model: ConceptModel,
    data: ConceptData,
    recipe: Recipe,
    seed: int,
    stages: tuple[str, ...],
    prior: ConceptModel | None,
) -> dict[str, Any]:
    """What must be the same for a run to be resumed. The device and the paths need not be."""
    return {
        **asdict(recipe),
        **asdict(model.architecture),
        "seed": seed,
        "stages": stages,
        "prior": prior and tensor_digest(*prior.state_dict().values()),
        "images or labels": digest(data.train.identity(), data.val.identity()),
    }


class Checkpoint:
    """The file that keeps a run's latest snapshot.

    Args:
        run: What the run is. A file that another run wrote is refused, and left as it is.
    """

    def __init__(self, folder: str | Path, run: dict[str, Any]) -> None:
        self.path, self.run = Path(folder) / CHECKPOINT, json.loads(json.dumps(run))

    def write(self, snapshot: Snapshot) -> None:
        flat = {
            f"{part}/{name}": value.detach().cpu().contiguous().clone()
            for part, values in snapshot.tensors.items()
            for name, value in values.items()
        }
        header = {"format_version": FORMAT_VERSION, "run": self.run, "notes": snapshot.notes}
        try:
            with atomic(self.path) as scratch:
                scratch.write_bytes(save(flat, {name: json.dumps(header[name]) for name in header}))
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. Mend that, and start the run "
                "again: it will resume from the last checkpoint that was written."
            ) from error

    def read(self) -> Snapshot | None:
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
        # A setting that the file does not know was added since, and cannot have been in use.
        changes = [
            f"{name} was {value!r}" if len(repr(value)) < 20 else f"other {name}"
            for name, value in header["run"].items()
            if self.run.get(name) != value
        ]
        if changes:
            raise InputError(
                f"{self.path.parent} holds the checkpoint of another run ({', '.join(changes)}). "
                "Use its settings to resume it, or choose another folder."
            )
        remove_scratch(self.path)
        return Snapshot(tensors, header["notes"])
