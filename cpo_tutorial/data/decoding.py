"""One image file as a person sees it: the right way up, in 8-bit RGB. Or why it cannot be read."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_path

MAX_PIXELS = 150_000_000
#: What undoes each EXIF orientation. Pillow's own function fails on any mistyped tag beside it.
TURNS = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))


class Unreadable(InputError):
    """An image file cannot be used."""


def open_rgb(path: str | Path) -> Image.Image:
    try:
        with Image.open(as_path(path)) as file:
            return upright_rgb(file)
    except FileNotFoundError as error:
        raise Unreadable(f"There is no image file at {path}. Check the path.") from error
    except IsADirectoryError as error:
        raise Unreadable(f"{path} is a folder. Name an image file in it.") from error
    except Unreadable as error:
        raise Unreadable(f"Cannot use the image {path}. {error}") from error
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders has its own.
        raise Unreadable(
            f"Cannot read the image {path} ({error}). Replace it with a plain PNG or JPEG."
        ) from error


def upright_rgb(file: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images to white, and shows what transparency hides."""
    if file.width * file.height > MAX_PIXELS:
        raise Unreadable(f"It has more than {MAX_PIXELS:,} pixels, the limit. Shrink it.")
    if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # A camera adds a preview.
        raise Unreadable("It has several pages or frames. Save the one that you mean by itself.")
    deep_colour = ";16" in str(getattr(file, "tile", ""))  # Pillow keeps its upper 8 bits.
    tags = getattr(file, "tag_v2", {})
    image = file.copy()  # This loads it, which turns a TIFF and removes its orientation.
    if (turn := TURNS.get(file.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        twelve_bits = tags.get(ExifTags.Base.BitsPerSample) == (12,)
        shares = np.asarray(image) / np.float32(
            1 if image.mode == "F" else 4095 if twelve_bits else 65535
        )
        _check_range(shares)
        # Pillow minds that 0 may stand for white only in 8 bits.
        shares = 1 - shares if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else shares
        image = Image.fromarray((255 * shares).round().astype(np.uint8))
    elif deep_colour:
        _check_range(np.asarray(image.convert("RGB")) / 255)
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _check_range(shares: np.ndarray) -> None:
    """A scan may use any part of a deep file's range, and the file does not say which."""
    low, high = shares.min(), shares.max()
    remedy = "Rescale all your images alike, and save them in 8 bits."
    if not 0 <= low <= high <= 1:
        raise Unreadable(f"Its values do not lie between 0 and 65535, or 1 for floats. {remedy}")
    if 0 < high < 1 / 16 or 0 < high - low < 1 / 16:
        raise Unreadable(
            "Its values fill under a sixteenth of their range, as a scan of 12 bits in a 16-bit "
            f"file does, so it would be read as nearly blank. {remedy}"
        )


def unreadable(paths: Iterable[Path]) -> dict[Path, str]:
    """The files that cannot be read, each with the reason."""
    reasons = {}
    for path in paths:
        try:
            open_rgb(path)
        except Unreadable as error:
            reasons[path] = str(error)
    return reasons
