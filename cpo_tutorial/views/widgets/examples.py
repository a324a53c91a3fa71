"""The few images that a widget offers, with what is known about them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cpo_tutorial.data.alignment import inputs_for, split_for
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.errors import InputError
from cpo_tutorial.models import Architecture
from cpo_tutorial.views.pictures import as_pil
from cpo_tutorial.views.plates import data_url

MOST_IMAGES = 24

Examples = Split | Tensor | Sequence[str | Path]


def describe(examples: Examples, model: Architecture) -> tuple[Tensor, dict[str, Any]]:
    """The examples as uint8 images, and as the widget's script wants them."""
    if isinstance(examples, str | Path):
        examples = [examples]
    if not 1 <= len(examples) <= MOST_IMAGES:
        raise InputError(
            f"A widget shows 1 to {MOST_IMAGES} images, not {len(examples)}. "
            "Choose a few, as with split.take(slice(8))."
        )
    images = _images(examples, model)
    labels = [[math.nan] * len(model.concept_names)] * len(images)
    classes: list[int | None] = [None] * len(images)
    if isinstance(examples, Split):
        examples = split_for(model, examples)
        labels, classes = examples.concepts.tolist(), examples.classes.tolist()
        same_concepts = len(labels[0]) == len(model.concept_names)
        if not same_concepts or examples.classes.max() >= len(model.class_names):
            raise InputError(
                "These examples' concepts or classes are not the model's. Take them from the "
                "data set that it was trained on, or pass the images alone."
            )
    described = [
        {
            "url": data_url(as_pil(image), "jpeg", quality=95, subsampling=0),
            "labels": [None if math.isnan(label) else int(label) for label in row],
            "truth": number,
        }
        for image, row, number in zip(images, labels, classes, strict=True)
    ]
    names = {"concepts": list(model.concept_names), "classes": list(model.class_names)}
    return images, {"examples": described, **names}


def _images(examples: Examples, model: Architecture) -> Tensor:
    source = examples.inputs if isinstance(examples, Split) else examples
    if not isinstance(source, Tensor):
        source = inputs_for(model, source)[:]
    if source.ndim != 4 or source.shape[1] != 3 or source.dtype != torch.uint8:
        raise InputError(
            f"A widget needs uint8 images (n, 3, height, width), not {source.dtype} of shape "
            f"{tuple(source.shape)}. If these are cached features, take the split from the "
            "data set's loader, as in load_cub().test."
        )
    return source.cpu()
