"""Inputs and labels as a given model takes them: its crop, its features, and its numbering."""

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.data.dataset import ConceptData, Names, Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import DecodedImages
from cpo_tutorial.errors import InputError, notice
from cpo_tutorial.files import as_path

if TYPE_CHECKING:
    from cpo_tutorial.models import Architecture


def inputs_for(model: "Architecture", inputs: Any) -> Tensor | ImageFiles:
    """A tensor, or image files that are read at the model's size and crop."""
    if isinstance(inputs, np.ndarray | pd.DataFrame) and (values := np.array(inputs)).ndim > 1:
        return torch.from_numpy(values if values.dtype == np.uint8 else values.astype("float32"))
    if isinstance(inputs, Tensor | DecodedImages):  # These have been framed already.
        return inputs
    if not isinstance(inputs, ImageFiles):
        one = isinstance(inputs, str) or not isinstance(inputs, Iterable)
        paths = [inputs] if one else list(inputs)
        if odd := [path for path in paths if not isinstance(path, str | PathLike)]:
            raise InputError(
                f"Give paths of image files, or one tensor or array, not {type(odd[0]).__name__} "
                "objects. Images are uint8, (n, 3, height, width)."
            )
        inputs = ImageFiles(tuple(map(as_path, paths)))
    return replace(inputs, size=model.image_size, keep=model.centre_crop)


def split_for(model: "Architecture", split: Split) -> Split:
    """The split as the model numbers things, with its files read as the model's own were."""
    return _renumbered(model, replace(split.hardened(), inputs=inputs_for(model, split.inputs)))


def data_for(model: "Architecture", data: ConceptData) -> ConceptData:
    """A data set to train the model on. It must have as many concepts and classes."""
    concepts, classes = model.concept_names, model.class_names
    if (len(concepts), len(classes)) != (len(data.concept_names), len(data.class_names)):
        raise InputError(
            f"The model has {len(concepts)} concepts and {len(classes)} classes, and the "
            f"data {len(data.concept_names)} and {len(data.class_names)}. Build a model for it."
        )
    train, val, test = (_renumbered(model, split) for split in data.splits.values())
    return replace(
        data, train=train, val=val, test=test, concept_names=concepts, class_names=classes
    )


def _renumbered(model: "Architecture", split: Split) -> Split:
    """Each table numbers its own classes and columns, so they are matched by name.

    A concept that the split lacks is unknown.
    """
    if split.origin and model.frozen_part not in (None, split.origin.network):
        theirs, ours = (
            "{} at {} px ({})".format(*each)
            for each in (split.origin.network, model.frozen_part or ())
        )
        raise InputError(
            f"These features are from {theirs}, and the model takes those of {ours}. "
            "Give it the images, as the loader returns them."
        )
    wanted = Names(model.concept_names, model.class_names)
    if split.names is None or split.names == wanted:
        return split
    numbers = torch.tensor(_places(split.names.classes, wanted.classes))[split.classes]
    if (numbers < 0).any():
        name = split.names.classes[split.classes[numbers.argmin()]]
        raise InputError(
            f"The model has no class {name!r}. Check its spelling, leave its rows out, or use a "
            "model that was trained with it."
        )
    columns = torch.tensor(_places(wanted.concepts, split.names.concepts))
    if (columns < 0).all():
        raise InputError(
            f"The data have none of the model's concepts, such as {wanted.concepts[0]!r}. "
            "Give them the names that the model was trained with."
        )
    unmatched = [name for name, at in zip(wanted.concepts, columns, strict=True) if at < 0]
    unmatched += [name for at, name in enumerate(split.names.concepts) if at not in columns]
    if unmatched:
        notice(
            f"Concepts that the model and the data do not share are left out: {len(unmatched)}, "
            f"such as {unmatched[0]!r}."
        )
    return replace(
        split,
        concepts=split.concepts[:, columns].where(columns >= 0, torch.nan),
        classes=numbers,
        certainty=None if split.certainty is None else split.certainty[:, columns],
        names=wanted,
        answers=None,
    )


def _places(names: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
    """Where each name is, or −1. As in a table, letter case does not have to match."""
    exact = {name: place for place, name in enumerate(among)}
    folded = {name.casefold(): place for name, place in exact.items()}
    return [exact.get(name, folded.get(name.casefold(), -1)) for name in names]
