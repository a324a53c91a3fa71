"""A split as a given model takes it: with its crop, its features and its numbering."""

from dataclasses import replace

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial.data.dataset import ConceptData, Names, Split
from cpo_tutorial.data.matrices import places_of
from cpo_tutorial.models.base import Architecture


def split_for(model: Architecture, split: Split) -> Split:
    """The split as the model numbers things, with its files read as the model's own were."""
    if not isinstance(split.inputs, Tensor):
        split = replace(split, inputs=split.inputs.as_seen(model.image_size, model.centre_crop))
    return _renumbered(model, split.hardened())


def data_for(model: Architecture, data: ConceptData) -> ConceptData:
    """A data set to train the model on. It must have as many concepts and classes."""
    concepts, classes = model.concept_names, model.class_names
    if (len(concepts), len(classes)) != (len(data.concept_names), len(data.class_names)):
        raise InputError(
            f"The model has {len(concepts)} concepts and {len(classes)} classes, and the "
            f"data {len(data.concept_names)} and {len(data.class_names)}. Build a model for it."
        )
    train, val, test = (_renumbered(model, _cropped(model, s)) for s in data.splits.values())
    return replace(
        data, train=train, val=val, test=test, concept_names=concepts, class_names=classes
    )


def _cropped(model: Architecture, split: Split) -> Split:
    if isinstance(files := split.inputs, Tensor):
        return split
    return replace(split, inputs=files.as_seen(files.size, model.centre_crop))


def _renumbered(model: Architecture, split: Split) -> Split:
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
    split = split.with_features(model.feature_names)
    wanted = Names(model.concept_names, model.class_names)
    if split.names is None or split.names == wanted:
        return split
    numbers = torch.tensor(places_of(split.names.classes, wanted.classes))[split.classes]
    if (numbers < 0).any():
        name = split.names.classes[split.classes[numbers.argmin()]]
        raise InputError(
            f"The model has no class {name!r}. Check its spelling, leave its rows out, or use a "
            "model that was trained with it."
        )
    columns = torch.tensor(places_of(wanted.concepts, split.names.concepts))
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
        reviewed=None,
    )
