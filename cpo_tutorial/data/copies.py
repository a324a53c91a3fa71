"""Which rows of features are copies of one image, although their last digits differ.

Each row is projected onto a few directions, where a grid of cells lies. Copies fall into one cell,
or into two that touch. The cells are so small that two different rows hardly ever do.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from cpo_tutorial._support.files import short_hash

DIRECTIONS = 16
#: A row is also looked for across so many of the nearest walls of its cell.
WALLS = 4
#: The share of rows that may meet another by chance, and the rows from which that is judged.
CHANCE, SAMPLE, NEIGHBOURS = 1e-8, 256, 20
#: A cell's side, as a share of the distance between neighbours at most, and in deviations at least.
WIDEST, NARROWEST = 0.15, 2**-13
#: Equal rows are copies only if so many more bits describe a row than it takes to name a pair.
SPARE_BITS = 8
#: More equal rows than both of these are a category, such as every patient with no finding.
MOST_COPIES, MOST_SHARE = 5, 0.02
ROWS_AT_ONCE, SAMPLE_CELLS = 512, 100_000


@dataclass(frozen=True)
class Grid:
    """A feature less its ``centre``, times its ``scale``, is in sides of a cell."""

    names: list[str]
    centre: list[float]
    scale: list[float]

    def points(self, features: Tensor) -> Tensor:
        # A column's directions follow from its name, so the order of the columns has no say.
        lots = b"".join(_lots(name, 2 * DIRECTIONS) for name in self.names)
        weights = torch.tensor(np.frombuffer(lots, "<i2") / 2**15).view(-1, DIRECTIONS)
        weights = (weights * torch.tensor(self.scale)[:, None]).float()
        centre = torch.tensor(self.centre)
        return torch.cat([(rows.cpu() - centre) @ weights for rows in features.split(ROWS_AT_ONCE)])

    def cells(self, features: Tensor) -> np.ndarray:
        """A number for each row's own cell and then for those that it is near, ``(rows, 16)``."""
        points = self.points(features).float()
        own, offset = points.round(), points - points.round()
        numbering = np.frombuffer(_lots("cells", 8 * DIRECTIONS), "<i8")
        nearest = offset.abs().topk(WALLS).indices
        steps = offset.gather(1, nearest).sign().long().numpy() * numbering[nearest.numpy()]
        crossed = np.array([*product((0, 1), repeat=WALLS)])
        return (own.long().numpy() @ numbering)[:, None] + steps @ crossed.T


def _lots(name: str, size: int) -> bytes:
    return hashlib.shake_128(name.encode(errors="replace")).digest(size)


def grid_for(features: Tensor, names: Sequence[str] = ()) -> Grid | None:
    """None if the rows lie so densely, as on a line, that only equal ones can be copies."""
    features = features.cpu()
    centre = features.mean(0, dtype=torch.float32)
    squares = sum((rows - centre).square_().sum(0) for rows in features.split(ROWS_AT_ONCE))
    spread = torch.as_tensor(squares / len(features)).sqrt()
    # A column that hardly varies must not magnify its rounding.
    least = (0.01 * centre.abs()).clamp(min=0.01 * float(spread.median()) + 1e-30)
    scale = (1 / (spread.maximum(least) * math.sqrt(len(centre) / 3))).where(spread > 0, 0)
    names = [*names] or [*map(str, range(len(centre)))]
    side = _side(Grid(names, centre.tolist(), scale.tolist()).points(features))
    return Grid(names, centre.tolist(), (scale / side).tolist()) if side >= NARROWEST else None


def _side(points: Tensor) -> float:
    """From how fast the neighbours thin out as the distance shrinks, which is their dimension."""
    distinct = points[np.unique(points[:, 0].numpy(), return_index=True)[1]].double()
    if (far := min(NEIGHBOURS, len(distinct) - 1)) < 4:
        return 0.0
    sample = distinct[_spaced(len(distinct))]
    nearest = [
        torch.cdist(each, distinct).topk(far + 1, largest=False)[0] for each in sample.split(32)
    ]
    inner, outer = torch.cat(nearest)[:, [far // 2, far]].T
    per_dimension = float((outer / inner).log().median()) / math.log(far / (far // 2))
    side = float(inner.median()) * min(CHANCE**per_dimension, WIDEST)
    # A power of two, so that rounding the features leaves the grid as it was.
    return 2.0 ** math.floor(math.log2(side)) if side > 0 else 0.0


def _spaced(count: int, most: int = SAMPLE) -> Tensor:
    return torch.linspace(0, count - 1, min(count, most)).long()


def can_be_copies(features: Tensor) -> bool:
    """Rows of a few categories or of a few coarse numbers can be equal by chance."""
    sample = _spaced(len(features), max(SAMPLE, SAMPLE_CELLS // features.shape[1]))
    rows = features[sample].float().cpu().unique(dim=0)
    ordered, count = rows.sort(0).values, len(rows)
    # In a sorted column, each value equals as many before it as it lies past the start of its run.
    place = torch.arange(count)[:, None]
    starts = torch.cat([torch.ones_like(ordered[:1]).bool(), ordered[1:] != ordered[:-1]])
    equal_pairs = (place - (place * starts).cummax(0).values).sum(0)
    chance = equal_pairs.clamp(min=1) / max(count * (count - 1) / 2, 1)
    return float(-chance.log2().sum()) > 2 * math.log2(len(features)) + SPARE_BITS


def originals(features: Tensor, names: Sequence[str] = ()) -> np.ndarray:
    """A number for each row, which it shares with its copies alone."""
    alone = np.arange(len(features))
    if not can_be_copies(features):
        return alone
    numbers = _matches(features, grid_for(features, names))
    return np.where(_is_category(numbers), len(features) + alone, numbers)


def _matches(features: Tensor, grid: Grid | None) -> np.ndarray:
    if grid is None:
        return pd.factorize(np.array(row_hashes(features)))[0]
    cells = grid.cells(features)
    own, taken = pd.factorize(cells[:, 0])
    near = pd.Index(taken).get_indexer(pd.Index(cells.ravel())).reshape(cells.shape)
    pairs = own[(near >= 0).nonzero()[0]], near[near >= 0]
    links = coo_array((np.ones(len(pairs[0])), pairs), (len(taken),) * 2)
    return connected_components(links, directed=False)[1][own]


def _is_category(numbers: np.ndarray) -> np.ndarray:
    return np.bincount(numbers)[numbers] > max(MOST_COPIES, MOST_SHARE * len(numbers))


def row_hashes(inputs: Tensor) -> list[str]:
    rows = inputs.detach().cpu().flatten(1).contiguous().view(torch.uint8).numpy()
    return [short_hash(row.data) for row in rows]


def remembered(features: Tensor, grid: Grid | None) -> set[str]:
    """The hashes by which a model knows its training rows again. They do not give the rows back."""
    if not can_be_copies(features):
        return set()
    rows = features[torch.from_numpy(~_is_category(_matches(features, grid)))]
    if not len(rows):
        return set()
    return {*(map(short_hash, grid.cells(rows)[:, 0].astype("<i8")) if grid else row_hashes(rows))}


def count_near(features: Tensor, grid: Grid, hashes: frozenset[str]) -> int:
    """How many rows are copies of those that were ``remembered``."""
    cells = grid.cells(features).astype("<i8")
    return sum(not hashes.isdisjoint(map(short_hash, near)) for near in cells)
