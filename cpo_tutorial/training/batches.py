"""An epoch's batches, on the model's device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from cpo_tutorial.data.augmentation import jitter, random_crops
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.devices import send
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.training.recipe import Recipe


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    classes: Tensor


def batch_count(split: Split, recipe: Recipe) -> int:
    return math.ceil(len(split) / recipe.batch_size)


def batches(
    split: Split, model: ConceptModel, recipe: Recipe, random: dict[str, torch.Generator]
) -> Iterator[Batch]:
    """Nothing here waits for a GPU, so the host cuts the next batch while it trains on one."""
    device, images, lots = model.device, split.inputs, random["augmentation"]
    order = torch.randperm(len(split), generator=random["batches"])
    # Batches of nearly equal size: a last batch of one would break batch normalisation.
    parts = (order, split.concepts.index_select(0, order), split.classes[order])
    for rows, labels, classes in zip(
        *(each.tensor_split(batch_count(split, recipe)) for each in parts), strict=True
    ):
        if recipe.augment:
            whole = images.uncropped(rows) if isinstance(images, ImageFiles) else [*images[rows]]
            crops = random_crops(whole, model.architecture.image_size, lots)
            inputs = jitter(send(crops, device), lots, recipe.rotation)
        elif isinstance(images, Tensor) and images.ndim == 2:
            inputs = send(images.index_select(0, rows), device)  # Faster than indexing.
        else:
            inputs = send(images[rows], device)
        yield Batch(inputs, send(labels, device), send(classes, device))
