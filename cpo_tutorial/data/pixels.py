"""Images decoded once, into a file of uint8 pixels that is mapped a batch at a time.

Two cores cannot decode JPEGs as fast as a GPU trains on them. The file holds each image's
rows of RGB bytes, one image after another, and ends with every image's height and width.
"""

import errno
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import atomic, cache_folder, digest, remove_scratch
from cpo_tutorial._support.progress import progress_bar
from cpo_tutorial.data.images import ImageFiles

# Raise this when a change to the code alters what is cached.
CACHE_VERSION = 3
DECODED_AT_ONCE = 64


@dataclass(frozen=True, repr=False, kw_only=True)
class DecodedImages(ImageFiles):
    """Image files whose pixels are read from the cache.

    Attributes:
        places: Each image's first byte in ``file``, its height and its width, ``(n, 3)``.
        whole: Whether the cache holds whole images, for random crops, or central squares.
    """

    file: Path
    places: Tensor = field(compare=False)
    whole: bool

    def __getitem__(self, rows: Tensor | slice | int) -> Tensor:
        if self.whole:
            return super().__getitem__(rows)
        squares = torch.stack(self._mapped(rows)).permute(0, 3, 1, 2)
        return squares[0] if isinstance(rows, int) else squares

    def uncropped(self, rows: Tensor) -> list[Tensor]:
        if not self.whole:
            return super().uncropped(rows)
        return [image.permute(2, 0, 1) for image in self._mapped(rows)]

    def as_seen(self, size: int, keep: float | None) -> "DecodedImages":
        return self  # These have been framed already.

    def take(self, rows: Tensor | slice) -> "DecodedImages":
        chosen = super().take(rows)
        return replace(self, paths=chosen.paths, boxes=chosen.boxes, places=self.places[rows])

    def _mapped(self, rows: Tensor | slice | int) -> list[Tensor]:
        # The map goes when the batch does, so the process never holds more than a batch.
        # It is read-only because a writable one is charged in full as memory.
        pixels = np.memmap(self.file, np.uint8, mode="r")
        places = self.places[rows].view(-1, 3).tolist()
        return [torch.tensor(pixels[at : at + 3 * h * w]).view(h, w, 3) for at, h, w in places]


def cached_pixels(images: ImageFiles, progress: bool, whole: bool = False) -> DecodedImages:
    """Decode the images into the cache, unless they are there.

    Args:
        whole: Keep all of each image, at the scale at which its central square is read.
    """
    file = cache_folder() / "pixels" / f"{digest(CACHE_VERSION, images.keys(), whole)}.rgb"
    remove_scratch(file, idle_seconds=120)
    if not len(places := _places(file, len(images))):
        _write(file, images, whole, progress)
        places = _places(file, len(images))
    return DecodedImages(
        images.paths, images.size, images.keep, images.boxes, file=file, places=places, whole=whole
    )


def _scaled(images: ImageFiles, row: int) -> Image.Image:
    image = images.open(row)
    scale = min(1, images.size / (images.keep or 1) / min(image.size))
    width, height = (round(side * scale) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def _write(file: Path, images: ImageFiles, whole: bool, progress: bool) -> None:
    decode = partial(_scaled, images) if whole else images.square
    shapes: list[tuple[int, int]] = []
    try:
        # Not through a map: on a full disk, writing to a mapped page kills the process.
        with (
            atomic(file) as scratch,
            scratch.open("wb") as out,
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
            progress_bar(None, "decoding", progress, total=len(images), unit="image") as bar,
        ):
            for start in range(0, len(images), DECODED_AT_ONCE):
                for image in pool.map(decode, range(len(images))[start : start + DECODED_AT_ONCE]):
                    out.write(image.tobytes())
                    shapes.append((image.height, image.width))
                    bar.update()
            out.write(np.array(shapes, "<i8").tobytes())
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
        raise InputError(
            f"The disk that holds {file.parent} is full, after {len(shapes):,} of "
            f"{len(images):,} images. Free some space, or point CPO_CACHE at another disk."
        ) from error


def _places(file: Path, count: int) -> Tensor:
    """Empty if the file is absent, or is not as long as its own index says."""
    pixel_bytes = (file.stat().st_size if file.exists() else 0) - 16 * count
    if pixel_bytes <= 0:
        return torch.empty(0)
    shapes = np.fromfile(file, "<i8", offset=pixel_bytes).reshape(count, 2)
    lengths = 3 * shapes.prod(1)
    places = torch.from_numpy(np.column_stack([lengths.cumsum() - lengths, shapes]))
    return places if lengths.sum() == pixel_bytes else torch.empty(0)
