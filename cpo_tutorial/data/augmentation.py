"""Crops, blocks, flips and colour jitter for whole batches of uint8 images.

A *box* is ``(left, top, width, height)``, in shares of the image's width and height.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.randomness import uniform
from cpo_tutorial.data.crops import Strip, resized_crops

__all__ = ["block", "crop", "random_block_boxes", "random_crop_boxes"]

GREY = 128
#: The least share of an image that a crop keeps: ImageNet's, and one that seldom loses a part.
USUAL_AREA, GENTLE_AREA = 0.08, 0.6


def random_crop_boxes(
    count: int,
    *,
    generator: torch.Generator,
    min_area: float = USUAL_AREA,
    image_aspect: Tensor | float = 1.0,
) -> Tensor:
    """Boxes ``(count, 4)``, drawn as torchvision's ``RandomResizedCrop`` draws them.

    The area is uniform from ``min_area`` to 1, and the shape from 3:4 to 4:3. The first of
    ten tries that fits is kept, and failing that the largest central box of such a shape.

    Args:
        image_aspect: Width over height, of all the images or of each, ``(count,)``.
    """
    if not 0 < min_area <= 1:
        raise InputError(f"min_area is a share of the image, up to 1, not {min_area}.")
    aspect = torch.as_tensor(image_aspect).expand(count)
    area = min_area + (1 - min_area) * torch.rand(10, count, generator=generator)
    shape = (math.log(4 / 3) * (2 * torch.rand(10, count, generator=generator) - 1)).exp()
    tries = torch.stack([area * shape / aspect, area / shape * aspect], dim=-1).sqrt()
    fits = (tries <= 1).all(-1)
    found = fits.any(0)[:, None]
    stretch = aspect.clamp(3 / 4, 4 / 3) / aspect
    largest = torch.stack([stretch, 1 / stretch], dim=-1).clamp(max=1)
    size = tries[fits.int().argmax(0), torch.arange(count)].where(found, largest)
    corner = (1 - size) * torch.rand(count, 2, generator=generator).where(found, 0.5)
    return torch.cat([corner, size], dim=1)


def crop(images: Tensor, boxes: Tensor, size: int | None = None) -> Tensor:
    """Cut each image to its box, and enlarge that to ``size``, or to the size it had.

    Args:
        images: uint8, ``(batch, 3, height, width)``.
        boxes: One box, or one for each image.
    """
    left, top, width, height = _each_box(boxes, images).T
    zero = torch.zeros_like(left)
    rows = [width, zero, 2 * left + width - 1, zero, height, 2 * top + height - 1]
    shape = [*images.shape[:2], *(images.shape[2:] if size is None else (size, size))]
    return _warp(images.float(), rows, shape, "border").round().to(torch.uint8)


def random_block_boxes(count: int, side: float, *, generator: torch.Generator) -> Tensor:
    """Squares ``(count, 4)`` of a given ``side``, anywhere inside the image."""
    if not 0 <= side <= 1:
        raise InputError(f"A block's side is a share of the image, from 0 to 1, not {side}.")
    corner = (1 - side) * torch.rand(count, 2, generator=generator)
    return torch.cat([corner, torch.full_like(corner, side)], dim=1)


def block(images: Tensor, boxes: Tensor) -> Tensor:
    """Paint grey every pixel whose centre is in the image's box.

    Args:
        images: uint8, ``(batch, 3, height, width)``.
        boxes: One box, or one for each image.
    """
    left, top, width, height = _each_box(boxes, images).T[..., None]
    ys, xs = ((torch.arange(n, device=images.device) + 0.5) / n for n in images.shape[2:])
    rows, columns = (ys >= top) & (ys < top + height), (xs >= left) & (xs < left + width)
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], GREY)


def random_crops(
    images: Strip, size: int, generator: torch.Generator, gentle: bool = False
) -> Tensor:
    """A random resized crop of each image, as uint8 ``(batch, 3, size, size)``."""
    _, height, width = images.places.T
    least = GENTLE_AREA if gentle else USUAL_AREA
    boxes = random_crop_boxes(
        len(height), generator=generator, min_area=least, image_aspect=width / height
    )
    return resized_crops(images, boxes, size)


def jitter(images: Tensor, generator: torch.Generator, rotation: float = 0.0) -> Tensor:
    """Flip, turn, brighten and saturate each uint8 image by its own random draws.

    Args:
        rotation: The most degrees to turn either way.
    """
    flip, brightness, saturation, turn = uniform((4, len(images), 1, 1, 1), images, generator)
    pixels = torch.where(flip < 0.5, images.flip(-1), images).float()
    if rotation:
        angle = (2 * turn.flatten() - 1) * math.radians(rotation)
        cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
        pixels = _warp(pixels, [cos, -sin, zero, sin, cos, zero], [*images.shape], "reflection")
    pixels = pixels.mul_(1 + (2 * brightness - 1) * 32 / 255).clamp_(max=255)
    grey = 0.299 * pixels[:, :1] + 0.587 * pixels[:, 1:2] + 0.114 * pixels[:, 2:]
    pixels = pixels.mul_(0.5 + saturation).add_(grey * (0.5 - saturation))
    return pixels.clamp_(0, 255).round_().to(torch.uint8)


def _warp(pixels: Tensor, matrix: list[Tensor], shape: list[int], padding: str) -> Tensor:
    grid = affine_grid(torch.stack(matrix, dim=1).view(-1, 2, 3), shape, align_corners=False)
    if padding == "border":  # Older versions of torch lack it on MPS. This gives the same.
        edge = 1 - 1 / torch.tensor([pixels.shape[3], pixels.shape[2]], device=grid.device)
        grid, padding = grid.clamp(-edge, edge), "zeros"
    return grid_sample(pixels, grid, padding_mode=padding, align_corners=False)


def _each_box(boxes: Tensor, images: Tensor) -> Tensor:
    boxes = torch.as_tensor(boxes, dtype=torch.float32)
    if images.ndim != 4 or images.dtype != torch.uint8:
        raise InputError(
            f"Images must be uint8 with shape (batch, 3, height, width), but got "
            f"{images.dtype} with shape {tuple(images.shape)}."
        )
    if boxes.shape not in [(4,), (1, 4), (len(images), 4)]:
        raise InputError(
            f"Give one box (left, top, width, height), or one for each of the {len(images)} "
            f"images, not shape {tuple(boxes.shape)}."
        )
    corner, size = boxes[..., :2], boxes[..., 2:]
    if not ((corner >= 0) & (size >= 0) & (corner + size <= 1 + 1e-4)).all():
        raise InputError("A box must lie inside the image: give shares from 0 to 1, not pixels.")
    return boxes.expand(len(images), 4).to(images.device)
