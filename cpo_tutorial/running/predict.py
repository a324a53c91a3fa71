"""A model's answers for what a user points at: files, folders, tables, images or features."""

import os
from collections.abc import Iterable, Iterator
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
from cpo_tutorial.data.arrays import in_one_order
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.data.decoding import upright_rgb
from cpo_tutorial.data.feature_files import FEATURE_SUFFIXES, read_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.matrices import as_features, as_matrix, with_columns
from cpo_tutorial.data.tables.formats import SPREADSHEETS, SUFFIXES, read_cells
from cpo_tutorial.data.tables.options import TableOptions, table_options
from cpo_tutorial.data.tables.paths import find_images
from cpo_tutorial.data.tables.reader import column_named, images_folder
from cpo_tutorial.evaluation import answers
from cpo_tutorial.models import Architecture, Prediction
from cpo_tutorial.models.backbones import GIVEN_FEATURES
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
    model: Any, inputs: Any, corrections: Any = None, *, precision: str = "auto"
) -> Prediction:
    """The model's answers for any number of inputs, on the CPU.

    Args:
        model: A model, a run, or the folder of either.
        inputs: Image files, folders, tables or PIL images, which are framed as the model's
            test images were. Or uint8 images ``(n, 3, height, width)``, which are only resized.
            Or features ``(n, width)``, or a split. An array does as well as a tensor, and a data
            frame's columns are matched to the model's features by name.
        corrections: An expert's answers, ``(n, concepts)``. NaN leaves a concept alone. A data
            frame is matched by its names.
        precision: ``"bfloat16"`` is faster on processors that have it. ``"auto"`` is float32.
            A backbone that trained with ``bfloat16_features`` keeps to those in either case.

    Example:
        >>> from cpo_tutorial import toy_birds
        >>> from cpo_tutorial.recorded.checkpoints import toy_models
        >>> birds = toy_birds(sizes=(1, 1, 3)).test
        >>> answers = predict(toy_models()["CBM-CPO"], birds.inputs, birds.concepts)
        >>> answers.class_logits.argmax(1)
        tensor([0, 1, 2])
    """
    model = as_model(model)
    if isinstance(corrections, pd.DataFrame):
        named = with_columns(corrections, model.architecture.concept_names, "corrections")
        corrections = in_one_order(inputs=inputs, corrections=named)[1]["corrections"]
        corrections = as_matrix("corrections", corrections, (2,))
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
    how, columns = table_options(**options), model.feature_names
    if isinstance(given, Split):
        given = given.with_features(columns).inputs
    if isinstance(given, ImageFiles):
        return [*map(str, given.paths)], given.as_seen(model.image_size, model.centre_crop)
    if isinstance(given, Tensor | np.ndarray) and given.ndim > 2:
        pixels = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given))
        return [*map(str, range(len(pixels)))], pixels
    if not how.features and _are_features(model, given):
        found = as_features(given, columns)
    elif not how.features and (file := _file_of_features(model, given)):
        found = read_features(file, None, columns, how.image_column)
    else:
        named = list(_named(given, root, how))
        names = [name or str(number) for number, (name, _) in enumerate(named)]
        if not how.features:
            images = tuple(image for _, image in named)
            return names, Pictures(images, model.image_size, model.centre_crop)
        found = read_features(how.features, [*dict.fromkeys(names)], columns, how.image_column)
    return found.row_names, found.values


def _are_features(model: Architecture, given: Any) -> bool:
    if isinstance(given, pd.DataFrame):  # To a model of images, a frame with words is a table.
        is_numbers = given.shape[1] > 1 and all(kind.kind in "biuf" for kind in given.dtypes)
        return is_numbers or model.backbone == GIVEN_FEATURES
    if isinstance(given, Tensor | np.ndarray) and given.ndim == 2:
        return True
    return model.backbone == GIVEN_FEATURES and not _paths_in(given)


def _paths_in(given: Any) -> list[Path]:
    several = isinstance(given, list | tuple)
    return [
        as_path(each)
        for each in (given if several else [given])
        if isinstance(each, str | PathLike)
    ]


def _file_of_features(model: Architecture, given: Any) -> Path | None:
    paths, has_no_images = _paths_in(given), model.backbone == GIVEN_FEATURES
    suffixes = {*FEATURE_SUFFIXES} - {*(SPREADSHEETS if has_no_images else SUFFIXES)}
    files = [path for path in paths if path.suffix.lower() in suffixes]
    if files and len(paths) > 1:
        raise InputError(f"{files[0]} holds features. Give it alone, or with --features.")
    if has_no_images and not files:
        raise InputError(
            "This model takes features, and not images. Give a file of them, alone or with a "
            "table and --features."
        )
    return files[0] if files else None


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
