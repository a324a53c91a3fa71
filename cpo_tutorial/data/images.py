"""Reading image files as square uint8 tensors."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.files import as_path, digest

# The share of a photograph's shorter side that ImageNet models are usually tested on.
CENTRE_CROP = 0.875
MAX_PIXELS = 150_000_000
PHOTOMETRIC = 262  # A TIFF tag.

#: Left, top, right and bottom, in pixels.
Box = tuple[int, int, int, int]


class Unreadable(InputError):
    """An image file cannot be used."""


def open_rgb(path: str | Path) -> Image.Image:
    """An image file the right way up, in 8-bit RGB, with white where it is transparent."""
    try:
        with Image.open(as_path(path)) as file:
            if file.width * file.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, the limit")
            return upright_rgb(file)
    except FileNotFoundError as error:
        raise Unreadable(f"There is no image file at {path}. Check the path.") from error
    except IsADirectoryError as error:
        raise Unreadable(f"{path} is a folder. Name an image file in it.") from error
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Unreadable(
            f"Cannot read the image {path} ({error}). Replace it with a plain PNG or JPEG."
        ) from error


def upright_rgb(file: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white, and shows what transparency hides."""
    deep_colour = ";16" in str(getattr(file, "tile", ""))  # Pillow keeps its upper 8 bits.
    white_is_zero = getattr(file, "tag_v2", {}).get(PHOTOMETRIC) == 0  # It minds that in 8 bits.
    if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # A camera adds a preview.
        notice("Some image files have several pages or frames. Only the first is read.")
    image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):
        values, white = np.asarray(image), 1 if image.mode == "F" else 65535
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values do not lie between 0 and {white}")
        dark = white > 1 and 0 < values.max() < 2**12
        values = white - values if white_is_zero else values
        image = Image.fromarray((values * np.float32(255 / white)).round().astype(np.uint8))
    else:
        dark = deep_colour and 0 < np.asarray(image.convert("RGB")).max() < 2**4
    if dark:
        notice("Some 16-bit images use 12 bits or fewer, and read as dark. Rescale them.")
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def unreadable(paths: Iterable[Path]) -> dict[Path, str]:
    """The files that cannot be read, each with the reason."""
    reasons = {}
    for path in paths:
        try:
            open_rgb(path)
        except Unreadable as error:
            reasons[path] = str(error)
    return reasons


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
        boxes: If given, each image is cut to its box, and all of that is stretched to a square.
    """

    paths: tuple[Path, ...]
    size: int = 224
    keep: float = CENTRE_CROP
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
        x, y, half = image.width / 2, image.height / 2, self.keep * min(image.size) / 2
        centre = None if self.boxes else (x - half, y - half, x + half, y + half)
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC, centre)

    def uncropped(self, rows: Tensor) -> list[Tensor]:
        """The chosen images in their own shapes, for random crops to be cut from."""
        return [as_tensor(self.open(row)) for row in self._numbers(rows)]

    def framed(self, size: int, whole: bool) -> "ImageFiles":
        """The same files at another size. Unless ``whole``, their margins are left out."""
        return replace(self, size=size, keep=1.0 if whole or self.boxes else CENTRE_CROP)

    def as_seen(self, size: int, keep: float) -> "ImageFiles":
        """The same files, read as a model's own were."""
        return replace(self, size=size, keep=keep)

    def take(self, rows: Tensor | slice) -> "ImageFiles":
        """The chosen files, still unread."""
        chosen = self._numbers(rows)
        boxes = self.boxes and tuple(self.boxes[row] for row in chosen)
        return replace(self, paths=tuple(self.paths[row] for row in chosen), boxes=boxes)

    def keys(self) -> list[str]:
        """For each image, all that decides its pixels, cheaply: a changed file has a new time."""
        framings = self.boxes or [self.keep] * len(self)
        return [digest(self.size, *each) for each in zip(framings, self._versions(), strict=True)]

    def identity(self) -> str:
        """Slower than ``keys``, and the same for a copy of the files."""
        return digest([*(_checksums(*file)[0] for file in self._versions()), *self.boxes])

    def hashes(self) -> list[str]:
        """Of each file's bytes. None if one is missing, for which reading has a better message."""
        with suppress(InputError, OSError):
            return [_checksums(*file)[1] for file in self._versions()]
        return []

    def _versions(self) -> list[tuple[str, int, int]]:
        try:
            stats = [(str(path.resolve()), path.stat()) for path in self.paths]
        except OSError as error:
            raise InputError(f"The image {error.filename} is missing. Restore it.") from error
        return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats]

    def _numbers(self, rows: Tensor | slice) -> list[int]:
        return torch.arange(len(self))[rows].tolist()


@lru_cache(maxsize=300_000)
def _checksums(path: str, size: int, modified: int) -> tuple[int, str]:
    """The size and the time are arguments so that a changed file is read again."""
    content = Path(path).read_bytes()
    return zlib.crc32(content), short_hash(content)


def short_hash(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def as_pil(image: Tensor) -> Image.Image:
    return Image.fromarray(image.permute(1, 2, 0).cpu().numpy())


def save_images(images: Tensor, folder: str | Path, suffix: str = ".png") -> ImageFiles:
    """Write uint8 images ``(n, 3, height, width)`` into a new folder, as numbered files."""
    as_path(folder).mkdir(parents=True)
    paths = tuple(as_path(folder) / f"{number:05}{suffix}" for number in range(len(images)))
    for image, path in zip(images, paths, strict=True):
        as_pil(image).save(path, quality=95)
    return ImageFiles(paths, images.shape[-1], keep=1.0)
