"""Knowing an image again by its content, whatever its name or row, and once it is features."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import Tensor

from cpo_tutorial.data.dataset import Split


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeatureSplit(Split):
    """A frozen network's features, beside the split of images that gave them."""

    images: Split

    def take(self, rows: Tensor | slice) -> Split:
        return FeatureSplit(**vars(super().take(rows)), images=self.images.take(rows))


def marks(split: Split) -> list[str]:
    """64 bits for each row, of its file's or its tensor's bytes."""
    inputs = getattr(split, "images", split).inputs
    if isinstance(inputs, Tensor):
        rows = inputs.detach().cpu().flatten(1).contiguous().view(torch.uint8).numpy()
        return [hashlib.sha256(row.data).hexdigest()[:16] for row in rows]
    with suppress(OSError):  # Reading the images gives a better message.
        return [_of_file(path.absolute(), path.stat().st_mtime_ns) for path in inputs.paths]
    return []


@lru_cache(maxsize=300_000)
def _of_file(path: Path, modified: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]
