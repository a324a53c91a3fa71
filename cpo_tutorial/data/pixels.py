"""Images decoded once, into a file of uint8 pixels that is kept on a GPU, or read by the batch.

Two cores cannot decode JPEGs as fast as a GPU trains on them. The file holds each image's
rows of RGB bytes, one image after another, and ends with every image's height and width.
"""

import errno
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpo_tutorial._support.devices import has_room, send
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import atomic, cache_folder, digest, remove_scratch
from cpo_tutorial._support.progress import progress_bar
from cpo_tutorial.data.crops import Strip, end_to_end
from cpo_tutorial.data.images import ImageFiles

# Raise this when a change to the code alters what is cached.
CACHE_VERSION = 3
DECODED_AT_ONCE = 64
PIXELS_SENT_AT_ONCE = 2**24


@dataclass(frozen=True, repr=False, kw_only=True)
class DecodedImages(ImageFiles):
    """Image files whose pixels are read from the cache.

    Attributes:
        places: Each image's first pixel in ``file``, its height and its width, ``(n, 3)``.
        whole: Whether the cache holds whole images, for random crops, or central squares.
        resident: All the file's pixels, while they are kept on a GPU.
    """

    file: Path
    places: Tensor = field(compare=False)
    whole: bool
    resident: Tensor | None = field(default=None, compare=False)

    def __getitem__(self, rows: Tensor | slice | int) -> Tensor:
        if self.whole:
            return super().__getitem__(rows)
        pixels, places = self._strip(rows)
        numbers = send(places[:, 0] // self.size**2, pixels.device)
        squares = pixels.view(-1, self.size, self.size, 3).index_select(0, numbers)
        return squares[0].permute(2, 0, 1) if isinstance(rows, int) else squares.permute(0, 3, 1, 2)

    def uncropped(self, rows: Tensor) -> Strip:
        return self._strip(rows) if self.whole else super().uncropped(rows)

    def on(self, device: torch.device) -> "DecodedImages":
        end = int((self.places[:, 0] + self.places[:, 1:].prod(1)).max())
        if not has_room(device, 3 * end):
            return self
        resident = torch.empty(end, 3, dtype=torch.uint8, device=device)
        for start in range(0, end, PIXELS_SENT_AT_ONCE):
            part = slice(start, min(start + PIXELS_SENT_AT_ONCE, end))
            resident[part].copy_(torch.tensor(self._mapped()[part]))
        return replace(self, resident=resident)

    def as_seen(self, size: int, keep: float | None) -> "DecodedImages":
        return self  # These have been framed already.

    def take(self, rows: Tensor | slice) -> "DecodedImages":
        chosen = super().take(rows)
        return replace(self, paths=chosen.paths, boxes=chosen.boxes, places=self.places[rows])

    def _strip(self, rows: Tensor | slice | int) -> Strip:
        places = self.places[rows].view(-1, 3)
        if self.resident is not None:
            return Strip(self.resident, places)
        mapped = self._mapped()
        pixels = np.concatenate([mapped[at : at + h * w] for at, h, w in places.tolist()])
        return Strip(torch.from_numpy(pixels), end_to_end(places[:, 1:]))

    def _mapped(self) -> np.ndarray:
        # The map goes when the batch does, so the process never holds more than a batch.
        # It is read-only because a writable one is charged in full as memory.
        content = np.asarray(np.memmap(self.file, np.uint8, mode="r"))
        return content[: len(content) // 3 * 3].reshape(-1, 3)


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


def _write(file: Path, images: ImageFiles, whole: bool, progress: bool) -> None:
    decode = images.scaled if whole else images.square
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
    is_whole = 3 * shapes.prod(1).sum() == pixel_bytes
    return end_to_end(torch.from_numpy(shapes)) if is_whole else torch.empty(0)
