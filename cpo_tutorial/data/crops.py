"""Random resized crops of a whole batch, on the device where its pixels lie.

Photographs differ in shape, so they do not stack. They lie end to end instead. On a GPU, a batch's
crops are then one gather and two matrix products, and the host only draws the boxes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from cpo_tutorial._support.devices import send


class Strip(NamedTuple):
    """Images of any shapes, one after another and row by row.

    Attributes:
        pixels: uint8, ``(pixels, 3)``, on any device. It may hold other images too.
        places: Each image's first pixel, its height and its width, ``(images, 3)``, on the host.
    """

    pixels: Tensor
    places: Tensor

    @classmethod
    def of(cls, images: Tensor | Sequence[Tensor]) -> "Strip":
        """From uint8 images, each ``(3, height, width)``."""
        if isinstance(images, Tensor):
            shapes = torch.tensor(images.shape[2:]).expand(len(images), 2)
            return cls(images.permute(0, 2, 3, 1).reshape(-1, 3), end_to_end(shapes))
        shapes = torch.tensor([image.shape[1:] for image in images])
        return cls(torch.cat([image.flatten(1).T for image in images]), end_to_end(shapes))


def end_to_end(shapes: Tensor) -> Tensor:
    """Where images of these heights and widths lie in a strip."""
    lengths = shapes.prod(1)
    return torch.column_stack([lengths.cumsum(0) - lengths, shapes])


def resized_crops(images: Strip, boxes: Tensor, size: int) -> Tensor:
    """Each image's box, resized with antialiasing, as uint8 ``(batch, 3, size, size)``."""
    sides = images.places[:, [2, 1]]
    corners = (boxes[:, :2] * sides).long()
    extents = (boxes[:, 2:] * sides).ceil().long().minimum(sides - corners)
    cut = one_by_one if images.pixels.device.type == "cpu" else all_at_once
    return cut(images.pixels, torch.cat([images.places, corners, extents], dim=1), size)


def one_by_one(pixels: Tensor, windows: Tensor, size: int) -> Tensor:
    """A CPU resizes bytes directly, many times as fast as it multiplies the matrices below."""
    crops = torch.empty(len(windows), size, size, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    for row, (first, rows, columns, left, top, width, height) in enumerate(windows.tolist()):
        image = pixels[first : first + rows * columns].view(1, rows, columns, 3)
        window = image[:, top : top + height, left : left + width].contiguous().permute(0, 3, 1, 2)
        crops[row] = interpolate(window, (size, size), mode="bilinear", antialias=True)[0]
    return crops


def all_at_once(pixels: Tensor, windows: Tensor, size: int) -> Tensor:
    """Each row of ``windows`` has an image's place, and a box's left, top, width and height."""
    device, count = pixels.device, len(windows)
    most_columns, most_rows = windows[:, -2:].amax(0).tolist()
    first, _, stride, left, top, width, height = send(windows, device).T[..., None]

    # Every window is as large as the largest. Beyond its box, it repeats the box's edge.
    rows = top + torch.arange(most_rows, device=device).minimum(height - 1)
    columns = left + torch.arange(most_columns, device=device).minimum(width - 1)
    at = (first + rows * stride)[:, :, None] + columns[:, None, :]
    gathered = pixels.index_select(0, at.flatten()).view(count, most_rows, -1)

    shorter = _resampling(height, most_rows, size) @ gathered.float()
    by_column = shorter.view(count, size, most_columns, 3).transpose(1, 2).flatten(2)
    crops = _resampling(width, most_columns, size) @ by_column
    crops = crops.round_().to(torch.uint8).view(count, size, size, 3)
    return crops.permute(0, 3, 2, 1).contiguous(memory_format=torch.channels_last)


def _resampling(lengths: Tensor, longest: int, size: int) -> Tensor:
    """Bilinear weights ``(batch, size, longest)`` that bring ``lengths`` pixels to ``size``."""
    step = lengths[:, :, None] / size
    old, new = (torch.arange(n, device=lengths.device) + 0.5 for n in (longest, size))
    # When shrinking, the triangle widens to cover every old pixel. That is the antialiasing.
    distance = (old - new[:, None] * step).abs_() / step.clamp(min=1)
    weights = (1 - distance).clamp_(min=0) * (old < lengths[:, :, None])
    return weights / weights.sum(2, keepdim=True)
