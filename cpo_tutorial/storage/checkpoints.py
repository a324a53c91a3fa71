"""Resuming: all that the next epoch depends on, in one safetensors file. No pickles."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from cpo_tutorial._support import files
from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.fields import NotNegative, typed
from cpo_tutorial._support.randomness import global_generators
from cpo_tutorial.storage.settings import RunIdentity
from cpo_tutorial.training.loop import Stage

CHECKPOINT = "checkpoint.safetensors"


class Checkpoint:
    """The file that keeps a run's latest state, written at most once in so many ``minutes``."""

    def __init__(self, folder: str | Path, minutes: float = 0.0) -> None:
        self.folder = files.as_path(folder)
        self.minutes = typed("checkpoint_minutes", minutes, NotNegative)
        self.path, self.written = self.folder / CHECKPOINT, time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self.written >= 60 * self.minutes

    def write(self, stage: Stage) -> None:
        optimiser = stage.optimiser
        parts = {
            "weights": stage.model.state_dict(),
            "best": stage.kept_weights if stage.kept_epoch < len(stage.rows) else {},
            "random": {name: each.get_state() for name, each in _generators(stage).items()},
        }
        for name, weight in optimiser.weights.items():
            parts[f"optimiser/{name}"] = optimiser.inner.state.get(weight, {})
        flat = {
            f"{part}/{name}": value.detach().cpu().contiguous().clone()
            for part, values in parts.items()
            for name, value in values.items()
        }
        finished = self.stages[: self.stages.index(stage)]
        earlier = [row for each in finished for row in each.history()]
        notes = {"earlier": earlier, "rows": stage.rows, "best_epoch": stage.kept_epoch}
        notes |= {"rate": optimiser.rate, "scaler": optimiser.scaler.state_dict()}
        header = {"format_version": files.FORMAT_VERSION, "run": self.run.values, "notes": notes}
        content = save(flat, {name: json.dumps(value) for name, value in header.items()})
        try:
            files.write_files({self.path: content})
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. Mend that, and start the run "
                "again: it will resume from the last checkpoint that was written."
            ) from error
        self.written = time.monotonic()

    def resume(self, stages: list[Stage], run: RunIdentity) -> list[Stage]:
        """The stages that are left, the first as it was. Another run's file is refused."""
        self.stages, self.run = stages, run
        header = self.header()
        if header and (changes := self.run.differences(header["run"])):
            raise InputError(
                f"{self.folder} holds the checkpoint of another run ({changes}). "
                "Use its settings to resume it, or choose another folder."
            )
        files.remove_scratch(self.path)
        if not header:
            return stages
        finished = 0
        for row in header["notes"]["earlier"]:
            if row["epoch"] == 1:
                finished += 1
            stages[finished - 1].rows.append(row)
        stage = stages[finished]
        self._restore(stage, header["notes"])
        notice(f"Resuming from the checkpoint, after epoch {len(stage.rows)} ({stage.name}).")
        return stages[finished:]

    def header(self) -> dict[str, Any]:
        """The ``run`` that wrote the file, and its ``notes``. Empty if there is no file."""
        if not self.path.exists():
            return {}
        with self._opened() as file:
            header = {name: json.loads(text) for name, text in (file.metadata() or {}).items()}
        files.check_version(header.get("format_version"), self.path)
        return header

    def tensors(self) -> dict[str, dict[str, Tensor]]:
        """By part, such as the latest ``"weights"``, and then by name."""
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        with self._opened() as file:
            for key in file.keys():  # noqa: SIM118
                part, _, name = key.rpartition("/")
                parts[part][name] = file.get_tensor(key).clone()
        return parts

    def _restore(self, stage: Stage, notes: dict[str, Any]) -> None:
        parts = self.tensors()
        stage.model.load_state_dict(parts["weights"])
        stage.kept_weights = parts["best"] or parts["weights"]
        stage.rows = notes["rows"]
        for name, generator in _generators(stage).items():
            if name in parts["random"]:  # The run may have begun on another kind of device.
                generator.set_state(parts["random"][name])
        optimiser, inner = stage.optimiser, stage.optimiser.inner
        for name, weight in optimiser.weights.items():
            for kind, value in parts[f"optimiser/{name}"].items():
                if kind == "step":
                    value = value.to(optimiser.device if inner.defaults["fused"] else "cpu")
                else:  # A fused step walks through memory, so the layout must be the weight's.
                    value = torch.empty_like(weight).copy_(value)
                inner.state[weight][kind] = value
        optimiser.set_rate(notes["rate"])
        if notes["scaler"]:  # Empty if the run began on a device that needed none.
            optimiser.scaler.load_state_dict(notes["scaler"])

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            with safe_open(self.path, "pt") as file:
                yield file
        except (SafetensorError, OSError, ValueError) as error:
            raise InputError(
                f"{self.path} is damaged ({error}). Restore it, or delete it to start afresh."
            ) from error


def _generators(stage: Stage) -> dict[str, torch.Generator]:
    return stage.random | global_generators(stage.model.device)
