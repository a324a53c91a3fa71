"""The images that a user asks about: files, folders, tables, open images, or their features."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from torch import Tensor

from cpo_tutorial.data.alignment import inputs_for
from cpo_tutorial.data.arrays import read_features
from cpo_tutorial.data.images import ImageFiles, upright_rgb
from cpo_tutorial.errors import InputError
from cpo_tutorial.files import as_path
from cpo_tutorial.models import Architecture
from cpo_tutorial.tables.cells import Cells
from cpo_tutorial.tables.formats import SUFFIXES, read_cells
from cpo_tutorial.tables.options import TableOptions, table_options
from cpo_tutorial.tables.paths import find_images
from cpo_tutorial.tables.reader import column_named, images_folder
from cpo_tutorial.tables.text import key

# Pillow also registers formats that lie beside images and are none, such as .h5 and .pdf.
IMAGES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".ppm", ".pgm")


class Pictures(ImageFiles):
    """Image files, with an open image in place of some paths."""

    def open(self, row: int) -> Image.Image:
        return each if isinstance(each := self.paths[row], Image.Image) else super().open(row)


def listed(
    model: Architecture, given: Any, root: str | Path | None = None, **options: Any
) -> tuple[list[str], Tensor | ImageFiles]:
    """Each input's name, or else its number, and the inputs as the model takes them."""
    given = getattr(given, "inputs", given)
    if isinstance(given, Tensor | ImageFiles | np.ndarray | pd.DataFrame):
        with suppress(ValueError, TypeError):  # A frame that is not all numbers is a table.
            inputs = inputs_for(model, given)
            return [*map(str, getattr(inputs, "paths", range(len(inputs))))], inputs
    how = table_options(**options)
    found = list(_named(given, root, how))
    if stored := [path for _, path in found if getattr(path, "suffix", "") in (".npy", ".npz")]:
        if len(found) > 1:
            raise InputError(f"{stored[0]} holds features. Give it alone, or with --features.")
        return read_features(stored[0])[::-1]
    names = [name or str(number) for number, (name, _) in enumerate(found)]
    if how.features:
        return read_features(how.features, list(dict.fromkeys(names)))[::-1]
    return names, inputs_for(model, Pictures(tuple(image for _, image in found)))


def _named(given: Any, root: str | Path | None, how: TableOptions) -> Iterator[tuple[str, Any]]:
    given = as_path(given) if isinstance(given, str | PathLike) else given
    if isinstance(given, Image.Image):
        yield "", upright_rgb(given)
    elif isinstance(given, Path) and given.is_dir():
        for path in sorted(given.rglob("*")):
            hidden = any(part.startswith(".") for part in path.relative_to(given).parts)
            if path.suffix.lower() in IMAGES and not hidden:
                yield str(path), path
    elif isinstance(given, Path) and given.suffix.lower() not in SUFFIXES:
        yield str(given), given
    elif isinstance(given, Path | pd.DataFrame):
        folder, wanted = images_folder(given, root), how.image_column
        with suppress(OSError, ValueError, TypeError, LookupError):  # One column has no separator.
            lone = pd.read_csv(given, dtype=str, sep="\t", encoding=how.encoding)  # type: ignore
            given = lone if [*map(key, lone.columns)] == [key(wanted)] else given
        try:
            cells = read_cells(given, [wanted], how)
        except InputError as error:
            raise InputError(f"{given if isinstance(given, Path) else 'table'}: {error}") from error
        names = cells.columns[column := column_named(cells, wanted)]
        yield from zip(names, names if how.features else _files(cells, column, folder), strict=True)
    elif isinstance(given, Iterable) and not isinstance(given, Tensor | np.ndarray):
        yield from (pair for each in given for pair in _named(each, root, how))
    else:
        raise InputError(
            "Give image files, folders, tables or PIL images, a split such as data.test, or one "
            f"tensor or array, not {type(given).__name__} objects."
        )


def _files(cells: Cells, column: str, folder: Path) -> list[Path]:
    """A file that is not found keeps its path, so that it can be named and skipped."""
    with suppress(InputError):
        return find_images(cells, column, folder)
    if len(rows := range(len(cells.rows))) == 1:
        return [folder / cells.columns[column][0]]
    halves = (cells.take(half, {column: column}) for half in np.array_split(rows, 2))
    return [path for half in halves for path in _files(half, column, folder)]
