"""What an audit looks at: a frozen backbone's features, or small images to train on."""

from dataclasses import replace

from torch import Tensor

from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.devices import best_device
from cpo_tutorial.errors import InputError
from cpo_tutorial.models.backbones import SMALL_CNN, frozen_network, timm_config

CNN_SIZE = 64


def evidence_inputs(
    images: Tensor | ImageFiles,
    backbone: str,
    size: int | None,
    progress: bool,
    precision: str = "auto",
) -> Tensor | ImageFiles:
    if size is not None and size < 32:
        raise InputError(f"image_size must be 32 pixels or more, not {size}.")
    if backbone == SMALL_CNN:
        if isinstance(images, Tensor):
            return images
        return cached_pixels(replace(images, size=size or CNN_SIZE, keep=1.0), progress)
    size = size or timm_config(backbone).input_size[-1]
    sized = images if isinstance(images, Tensor) else replace(images, size=size)
    return cached_features(
        sized, frozen_network(backbone, size), best_device(), progress, precision
    )
