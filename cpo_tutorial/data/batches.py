"""An epoch's batches, on a device."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from cpo_tutorial.data.augmentation import jitter, random_crops
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.devices import send


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    classes: Tensor


def batches(
    split: Split,
    size: int,
    device: torch.device,
    random: dict[str, torch.Generator],
    crop_to: int | None = None,
    rotation: float = 0.0,
) -> Iterator[Batch]:
    """Nothing here waits for a GPU, so the host cuts the next batch while it trains on one.

    Args:
        crop_to: If given, the images are augmented, and come out at this size.
    """
    images, lots = split.inputs, random["augmentation"]
    order = torch.randperm(len(split), generator=random["batches"])
    parts = (order, split.concepts.index_select(0, order), split.classes[order])
    # Batches of nearly equal size: a last batch of one would break batch normalisation.
    count = math.ceil(len(split) / size)
    for rows, labels, classes in zip(*(each.tensor_split(count) for each in parts), strict=True):
        if crop_to:
            whole = images.uncropped(rows) if isinstance(images, ImageFiles) else [*images[rows]]
            inputs = jitter(send(random_crops(whole, crop_to, lots), device), lots, rotation)
        elif isinstance(images, Tensor) and images.ndim == 2:
            inputs = send(images.index_select(0, rows), device)  # Faster than indexing.
        else:
            inputs = send(images[rows], device)
        yield Batch(inputs, send(labels, device), send(classes, device))
