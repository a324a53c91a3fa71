"""A model's answers for what a user points at: files, folders, tables, images or features."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, notice
from cpo_tutorial._support.files import as_path
from cpo_tutorial.data.arrays import read_features
from cpo_tutorial.data.decoding import upright_rgb
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.tables.formats import SUFFIXES, read_cells
from cpo_tutorial.data.tables.options import TableOptions, table_options
from cpo_tutorial.data.tables.paths import find_images
from cpo_tutorial.data.tables.reader import column_named, images_folder
from cpo_tutorial.evaluation import answers
from cpo_tutorial.models import Architecture, Prediction
from cpo_tutorial.storage.models import as_model

# Pillow also registers formats that lie beside images and are none, such as .h5 and .pdf.
IMAGES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".jp2", ".png", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".heic", ".heif"),
)


class Pictures(ImageFiles):
    """Image files, with an open image in place of some paths."""

    def open(self, row: int) -> Image.Image:
        return each if isinstance(each := self.paths[row], Image.Image) else super().open(row)


def predict(
    model: Any, inputs: Any, corrections: Tensor | None = None, *, precision: str = "auto"
) -> Prediction:
    """The model's answers for any number of inputs, on the CPU.

    Args:
        model: A model, a run, or the folder of either.
        inputs: Image files, folders, tables or PIL images, which are framed as the model's
            test images were. Or uint8 images ``(n, 3, height, width)``, which are only resized.
            Or features ``(n, width)``, or a split. An array does as well as a tensor.
        corrections: An expert's answers, ``(n, concepts)``. NaN leaves a concept alone.
        precision: ``"bfloat16"`` is faster on processors that have it. ``"auto"`` is float32.

    Example:
        >>> from cpo_tutorial import toy_birds
        >>> from cpo_tutorial.recorded.checkpoints import toy_models
        >>> birds = toy_birds(sizes=(1, 1, 3)).test
        >>> answers = predict(toy_models()["CBM-CPO"], birds.inputs, birds.concepts)
        >>> answers.class_logits.argmax(1)
        tensor([0, 1, 2])
    """
    model = as_model(model)
    _, inputs = listed(model.architecture, inputs)
    if corrections is not None:
        check_labels(corrections)
        if corrections.shape != (len(inputs), model.concepts):
            raise InputError(
                f"corrections must have shape {(len(inputs), model.concepts)}, one for each "
                f"input and concept, not {tuple(corrections.shape)}."
            )
    return answers(model, inputs, corrections, precision)


def listed(
    model: Architecture, given: Any, root: str | Path | None = None, **options: Any
) -> tuple[list[str], Tensor | ImageFiles]:
    """Each input's name, or else its number, and the inputs as the model takes them."""
    given = getattr(given, "inputs", given)
    if isinstance(given, np.ndarray | pd.DataFrame) and (values := np.array(given)).ndim > 1:
        with suppress(ValueError, TypeError):  # A frame that is not all numbers is a table.
            given = torch.from_numpy(values if values.dtype == np.uint8 else values.astype("f4"))
    if isinstance(given, Tensor):
        return [*map(str, range(len(given)))], given
    if isinstance(given, ImageFiles):
        return [*map(str, given.paths)], given.as_seen(model.image_size, model.centre_crop)
    how = table_options(**options)
    found = list(_named(given, root, how))
    if stored := [path for _, path in found if getattr(path, "suffix", "") in (".npy", ".npz")]:
        if len(found) > 1:
            raise InputError(f"{stored[0]} holds features. Give it alone, or with --features.")
        return read_features(stored[0])[::-1]
    names = [name or str(number) for number, (name, _) in enumerate(found)]
    if how.features:
        return read_features(how.features, list(dict.fromkeys(names)))[::-1]
    return names, Pictures(tuple(image for _, image in found), model.image_size, model.centre_crop)


def _named(given: Any, root: str | Path | None, how: TableOptions) -> Iterator[tuple[str, Any]]:
    given = as_path(given) if isinstance(given, str | PathLike) else given
    if isinstance(given, Image.Image):
        yield "", upright_rgb(given)
    elif isinstance(given, Path) and given.is_dir():
        yield from ((str(path), path) for path in _images_below(given))
    elif isinstance(given, Path) and given.suffix.lower() not in SUFFIXES:
        yield str(given), given
    elif isinstance(given, Path | pd.DataFrame):
        folder, wanted = images_folder(given, root), how.image_column
        try:
            cells = read_cells(given, [wanted], how)
        except InputError as error:
            raise InputError(f"{given if isinstance(given, Path) else 'table'}: {error}") from error
        names = cells.columns[column := column_named(cells, wanted)]
        yield from zip(
            names,
            names if how.features else find_images(cells, column, folder, strict=False),
            strict=True,
        )
    elif isinstance(given, Iterable) and not _holds_numbers(given):
        yield from (pair for each in given for pair in _named(each, root, how))
    else:
        raise InputError(
            "Give image files, folders, tables or PIL images, a split such as data.test, or one "
            f"tensor or array, not {type(given).__name__} objects."
        )


def _holds_numbers(given: Any) -> bool:
    return isinstance(given, Tensor) or (
        isinstance(given, np.ndarray) and given.dtype.kind in "biuf"
    )


def _images_below(folder: Path) -> list[Path]:
    """Links are followed, each to one visit. Other files are named, in case they are images."""
    files, visited = [], set()
    for place, folders, names in os.walk(folder, followlinks=True):
        if Path(place).resolve() in visited:
            folders.clear()
            continue
        visited.add(Path(place).resolve())
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files += [Path(place, name) for name in names if not name.startswith(".")]
    if others := sorted(path for path in files if path.suffix.lower() not in IMAGES):
        kinds = {path.suffix.lower(): path.name for path in others}
        examples = ", ".join(kinds.values())
        notice(f"Files not named as images are left out: {len(others):,}, such as {examples}.")
    return sorted({*files} - {*others})
