"""An image is read as a person sees it, or refused. No cache stands in the way of either."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

from cpo_tutorial import InputError
from cpo_tutorial.data.decoding import open_rgb
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)


@pytest.mark.parametrize("kind", ["jpg", "png", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_an_image_is_turned_as_pillow_turns_it(orientation, kind):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(PIXELS).save(name := f"turned.{kind}", exif=exif)
    assert np.array_equal(open_rgb(name), ImageOps.exif_transpose(Image.open(name)))
    assert open_rgb(name).size == ((6, 8) if orientation > 4 else (8, 6))


def test_a_mistyped_tag_beside_the_orientation_does_no_harm():
    tags = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72\0\0")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    Image.fromarray(PIXELS).save("odd.jpg", exif=exif)
    assert open_rgb("odd.jpg").size == (6, 8)


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [(0, 4095, "u2"), (0, 1023, "u2"), (900, 900, "u2"), (31_700, 34_800, "u2"), (0, 0.01, "f4")],
)
def test_a_scan_that_would_be_nearly_blank_is_refused(low, high, kind):
    Image.fromarray(np.linspace(low, high, 16).reshape(4, 4).astype(kind)).save("scan.tif")
    with pytest.raises(InputError, match=r"scan\.tif.*12 bits.*Rescale"):
        open_rgb("scan.tif")


def deep_png(value):
    """One pixel of 16-bit colour, which Pillow cannot write."""
    parts = [b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0)]
    parts += [b"IDAT" + zlib.compress(struct.pack(">B3H", 0, *[value] * 3)), b"IEND"]
    chunks = (struct.pack(f">I{len(p)}sI", len(p) - 4, p, zlib.crc32(p)) for p in parts)
    Path("deep.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return "deep.png"


def test_twelve_bits_of_colour_are_refused():
    assert open_rgb(deep_png(100 * 257)).getpixel((0, 0)) == (100, 100, 100)
    with pytest.raises(InputError, match="12 bits"):
        open_rgb(deep_png(4095))


@pytest.mark.parametrize("name", ["stack.tif", "film.gif", "film.png"])
def test_a_file_of_several_pages_is_refused(name):
    first, second = (Image.new("L", (2, 2), value) for value in (10, 200))
    first.save(name, save_all=True, append_images=[second])
    with pytest.raises(InputError, match=f"{name}.*several pages"):
        open_rgb(name)


def test_two_images_of_one_size_and_date_that_swap_names_swap_their_features():
    files = ImageFiles((Path("a.bmp"), Path("b.bmp")), 4)
    for path, shade in zip(files.paths, (10, 200), strict=True):
        Image.new("L", (4, 4), shade).save(path)
        os.utime(path, ns=(1, 1))

    def seen():
        features = cached_features(files, torch.nn.Flatten(), torch.device("cpu"), progress=False)
        return features[:, 0].tolist(), cached_pixels(files, False)[:][:, 0, 0, 0].tolist()

    assert seen() == ([10, 200],) * 2
    for old, new in ("ac", "ba", "cb"):
        Path(f"{old}.bmp").rename(f"{new}.bmp")
    assert seen() == ([200, 10],) * 2
