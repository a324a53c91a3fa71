"""Reading image files as square uint8 tensors."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_path, digest, file_sums
from cpo_tutorial.data.crops import Strip
from cpo_tutorial.data.decoding import Unreadable, open_rgb, unreadable

# The share of a photograph's shorter side that ImageNet models are usually tested on.
CENTRE_CROP = 0.875

#: Left, top, right and bottom, in pixels.
Box = tuple[int, int, int, int]


@contextmanager
def naming_unreadable(*inputs: "Tensor | ImageFiles") -> Iterator[None]:
    """If the block meets a file that cannot be read, the error names all of them."""
    try:
        yield
    except Unreadable as error:
        paths = [path for each in inputs if isinstance(each, ImageFiles) for path in each.paths]
        if len(reasons := unreadable(paths)) < 2:
            raise
        listed = "\n".join(reasons.values())
        raise InputError(f"{len(reasons)} images cannot be read:\n{listed}") from error


def as_tensor(image: Image.Image) -> Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


@dataclass(frozen=True, repr=False)
class ImageFiles:
    """Image files that index like a uint8 tensor of shape ``(n, 3, size, size)``.

    Attributes:
        keep: The central square that is read, as a share of an image's shorter side.
            ``None`` is the whole image, stretched to a square.
        boxes: If given, each image is cut to its box, and all of that is stretched to a square.
    """

    paths: tuple[Path, ...]
    size: int = 224
    keep: float | None = None
    boxes: tuple[Box, ...] = ()

    ndim: ClassVar[int] = 4
    dtype: ClassVar[torch.dtype] = torch.uint8

    def __len__(self) -> int:
        return len(self.paths)

    def __repr__(self) -> str:
        return f"ImageFiles({len(self)} files, read at {self.size} px)"

    def __getitem__(self, rows: Tensor | slice | int) -> Tensor:
        if isinstance(rows, int):
            return as_tensor(self.square(rows))
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.stack([*map(as_tensor, pool.map(self.square, self._numbers(rows)))])

    def open(self, row: int) -> Image.Image:
        image = open_rgb(self.paths[row])
        if not self.boxes:
            return image
        left, top, right, bottom = self.boxes[row]  # A few of CUB's overrun their image.
        if left >= image.width or top >= image.height:
            raise InputError(f"The box of {self.paths[row]} lies outside it. Restore the image.")
        return image.crop((left, top, min(right, image.width), min(bottom, image.height)))

    def square(self, row: int) -> Image.Image:
        image = self.open(row)
        x, y, half = image.width / 2, image.height / 2, (self.keep or 1) * min(image.size) / 2
        centre = (x - half, y - half, x + half, y + half) if self.keep and not self.boxes else None
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC, centre)

    def scaled(self, row: int) -> Image.Image:
        """All of an image in its own shape, at the scale at which its central square is read."""
        image = self.open(row)
        scale = min(1, self.size / (self.keep or 1) / min(image.size))
        width, height = (round(side * scale) for side in image.size)
        return image.resize((width, height), Image.Resampling.BICUBIC)

    def uncropped(self, rows: Tensor) -> Strip:
        """The chosen images, for random crops to be cut from."""
        return Strip.of([as_tensor(self.scaled(row)) for row in self._numbers(rows)])

    def on(self, device: torch.device) -> "ImageFiles":
        return self  # They are read as they are needed.

    def as_seen(self, size: int, keep: float | None) -> "ImageFiles":
        """The same files, at another size and crop."""
        return replace(self, size=size, keep=keep)

    def take(self, rows: Tensor | slice) -> "ImageFiles":
        """The chosen files, still unread."""
        chosen = self._numbers(rows)
        boxes = self.boxes and tuple(self.boxes[row] for row in chosen)
        return replace(self, paths=tuple(self.paths[row] for row in chosen), boxes=boxes)

    def keys(self) -> list[str]:
        """For each image, all that decides its pixels."""
        framings, files = self.boxes or [self.keep] * len(self), self._contents()
        return [digest(self.size, *each) for each in zip(framings, files, strict=True)]

    def identity(self) -> str:
        """The same for a copy of the files."""
        return digest([*(checksum for checksum, _ in self._contents()), *self.boxes])

    def hashes(self) -> list[str]:
        """Of each file's bytes. None if one is missing, for which reading has a better message."""
        with suppress(InputError):
            return [each for _, each in self._contents()]
        return []

    def _contents(self) -> list[tuple[int, str]]:
        try:
            return [*map(file_sums, self.paths)]
        except OSError as error:
            raise InputError(f"The image {error.filename} is missing. Restore it.") from error

    def _numbers(self, rows: Tensor | slice) -> list[int]:
        return torch.arange(len(self))[rows].tolist()


def as_pil(image: Tensor) -> Image.Image:
    return Image.fromarray(image.permute(1, 2, 0).cpu().numpy())


def save_images(images: Tensor, folder: str | Path, suffix: str = ".png") -> ImageFiles:
    """Write uint8 images ``(n, 3, height, width)`` into a new folder, as numbered files."""
    as_path(folder).mkdir(parents=True)
    paths = tuple(as_path(folder) / f"{number:05}{suffix}" for number in range(len(images)))
    for image, path in zip(images, paths, strict=True):
        as_pil(image).save(path, quality=95)
    return ImageFiles(paths, images.shape[-1])
