"""The few images that a widget offers, with what is known about them."""

import math
from typing import Any

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.data.images import as_pil
from cpo_tutorial.models import Architecture
from cpo_tutorial.running.alignment import split_for
from cpo_tutorial.running.predict import listed
from cpo_tutorial.views.plates import data_url

MOST_IMAGES = 24


def describe(examples: Any, model: Architecture) -> tuple[Tensor, dict[str, Any]]:
    """The examples as uint8 images, and as the widget's script wants them."""
    _, source = listed(model, getattr(examples, "images", examples))
    if len(source) > MOST_IMAGES:
        notice(f"A widget shows {MOST_IMAGES} images, here spread evenly over {len(source):,}.")
    rows = torch.linspace(0, len(source) - 1, min(len(source), MOST_IMAGES)).round().long()
    if not len(rows) or (images := source[rows].cpu()).ndim != 4 or images.dtype != torch.uint8:
        raise InputError("A widget needs one image or more: files, or uint8 (n, 3, height, width).")
    labels = [[math.nan] * len(model.concept_names)] * len(images)
    classes: list[int | None] = [None] * len(images)
    if isinstance(examples, Split):
        examples = split_for(model, examples.take(rows))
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
