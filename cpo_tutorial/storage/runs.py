"""A run's folder: its checkpoint while it trains, and then its result."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import load, save
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import FORMAT_VERSION, claimed, read_json, write_files
from cpo_tutorial.storage import version_1
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.storage.models import DESCRIPTION, WEIGHTS
from cpo_tutorial.storage.settings import ABSENT, Values

METRICS, SETTINGS, HISTORY = "metrics.json", "settings.json", "history.csv"
REPORT, SPLITS = "report.html", "splits.csv"
#: What a finished run is read from.
RESULT = METRICS, SETTINGS, HISTORY, DESCRIPTION, WEIGHTS
CHECKPOINT_MINUTES = 5


class RunFolder:
    """Where one run is kept.

    Args:
        checkpoint_minutes: Above 0, it also says that the drive is slow. The last checkpoint then
            stays, since the result may not have been uploaded.
        overwrite: Whether to start afresh. An earlier result stays until the new one is whole,
            so a stopped overwrite starts afresh again.
        keeps_result: A sweep's does not, since the sweep keeps only a row of scores.
    """

    def __init__(
        self,
        path: str | Path,
        checkpoint_minutes: float | None = None,
        *,
        overwrite: bool = False,
        keeps_result: bool = True,
    ) -> None:
        minutes = CHECKPOINT_MINUTES if checkpoint_minutes is None else checkpoint_minutes
        self.checkpoint, self.is_slow = Checkpoint(path, minutes), bool(checkpoint_minutes)
        if not self.is_slow:  # Saving the first epoch shows early that the folder takes the file.
            self.checkpoint.written = -math.inf
        self.path = self.checkpoint.folder
        self.overwrite, self.keeps_result = overwrite, keeps_result
        self._repair: dict[Path, bytes] = {}

    @property
    def is_finished(self) -> bool:
        """A drive that uploads in the background may have kept only some of the result's files."""
        there = self._there(RESULT)
        is_whole = len(there) == len(RESULT)
        has_ended = METRICS in there and not self.checkpoint.path.exists()
        return not self.overwrite and (is_whole or has_ended)

    @property
    def is_stopped(self) -> bool:
        return not self.overwrite and self.checkpoint.path.exists() and not self.is_finished

    def kept_defaults(self) -> Values:
        """Those that the folder's finished or stopped run took, if it holds one."""
        if self.is_finished:
            return defaults_taken(stored_run(self.path)[0])
        if not self.is_stopped:
            return {}
        stored = self.checkpoint.header()["run"]
        if stored["backbone"] == "features":  # The size is then the model's, and means nothing.
            stored["image_size"] = None
        return defaults_taken(stored if "given" in stored else version_1.stopped_settings(stored))

    def check_unused(self, how_to_replace: str = "") -> None:
        if found := self._there((*RESULT, REPORT, SPLITS)):
            otherwise = f", or replace it with {how_to_replace}" if how_to_replace else ""
            raise InputError(
                f"{self.path} already holds a result ({found[0]}). "
                f"Choose another folder{otherwise}."
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out while one trains. A finished run is only read, and needs no claim."""
        if self.is_finished:
            yield
            return
        with claimed(self.path):
            if self.overwrite:
                self.checkpoint.path.unlink(missing_ok=True)
            elif not self.is_stopped:
                self.check_unused()
            yield

    def kept_repair(self, data_identity: str) -> dict[str, Tensor] | None:
        """The repaired labels of the run that is being resumed or read, and never another's."""
        path = self._repair_path(data_identity)
        if (self.is_stopped or self.is_finished) and path.exists():
            return load(path.read_bytes())
        return None

    def keep_repair(self, data_identity: str, labels: dict[str, Tensor]) -> None:
        """If another run's files are here, the labels wait, and are written with the result."""
        content = save(labels, {"format_version": str(FORMAT_VERSION)})
        self._repair = {self._repair_path(data_identity): content}
        if not self._there(RESULT) and not self.is_stopped:
            write_files(self._repair)

    def write_result(self, files: dict[str, bytes]) -> None:
        """Put a result in the place of the checkpoint, and of any earlier result."""
        write_files(self._repair | {self.path / name: content for name, content in files.items()})
        if not self.is_slow:
            self.checkpoint.path.unlink(missing_ok=True)

    def _repair_path(self, data_identity: str) -> Path:
        return self.path / f"repaired-{data_identity}.safetensors"

    def _there(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if (self.path / name).exists()]


def stored_run(folder: Path) -> tuple[Values, Values]:
    """A finished run's resolved settings, with the names of those ``given``, and its metrics."""
    settings, metrics = ABSENT | read_json(folder / SETTINGS), read_json(folder / METRICS)
    if "given" not in metrics:
        return version_1.finished_settings(settings, read_json(folder / DESCRIPTION)), metrics
    return settings | {"given": metrics.pop("given")}, metrics


def defaults_taken(stored: Values) -> Values:
    """The settings that a stored run was not given, as it resolved them."""
    stored = ABSENT | stored
    given = stored["given"] if "given" in stored else version_1.given(stored)
    return {name: stored[name] for name in ABSENT if name not in given}
