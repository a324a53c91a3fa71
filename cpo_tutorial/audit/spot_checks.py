"""An interval for the number of wrong labels, which rests on a random sample and on no model.

All cells stand in a fixed random order, and the spot checks are the first of them. Whatever else a
person answers, those stay a simple random sample.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pandas.util import hash_array
from scipy.special import betainc, betaincinv

#: The chance of a miss on each side of a 95% interval.
TAIL = 0.025

#: The names of a table's columns, and of its rows.
CellNames = tuple[Sequence[Any], Sequence[Any]]


class Count(NamedTuple):
    """How many of the unanswered labels are wrong, by a sample of so many ``answers``."""

    estimate: float
    low: float
    high: float
    answers: int


def lots_of(columns: Sequence[Any], rows: Sequence[Any]) -> np.ndarray:
    """Each cell's place in the order, ``(columns, rows)``. It follows from the two names alone.

    So it outlives a mended label, a deleted row, and a table that was sorted.
    """
    of_column = hash_array(np.array([f"column {name}" for name in columns], dtype=object))
    of_row = hash_array(np.array([f"row {name}" for name in rows], dtype=object))
    return hash_array((of_column[:, None] ^ of_row).ravel()).reshape(len(columns), len(rows))


def first(lots: np.ndarray, count: int) -> np.ndarray:
    """The positions of the lowest lots, in their order."""
    if count >= len(lots):
        return lots.argsort()
    lowest = lots.argpartition(count)[:count]
    return lowest[lots[lowest].argsort()]


def count_wrong(lots: np.ndarray, wrong: np.ndarray) -> Count:
    """From each cell's lot, and 1 or 0 if it was found wrong or right, or else NaN.

    A spot check with no answer may be either, so it widens the interval both ways.
    """
    wrong = wrong.astype(float)  # In single precision, SciPy's betaincinv can give NaN.
    cells, found, answered = len(wrong), np.nansum(wrong), int(np.isfinite(wrong).sum())
    sample = _sample(wrong[first(lots, 2 * answered + 1)])
    size, hits, gaps = len(sample), np.nansum(sample), int(np.isnan(sample).sum())
    low, high = _clopper_pearson(hits, size)[0], _clopper_pearson(hits + gaps, size)[1]

    # The mean under Jeffreys' prior, of the rates that leave room for all that was found.
    shape = hits + 0.5, size - gaps - hits + 0.5
    possible = np.linspace(betainc(*shape, found / cells), 1, 202)[1:-1]
    estimate = betaincinv(*shape, possible).mean()
    rest = np.clip(cells * np.array([estimate, low, high]) - found, 0, cells - answered)
    likeliest, least, most = rest.tolist()
    return Count(min(max(likeliest, least), most), least, most, size - gaps)


def _sample(in_order: np.ndarray) -> np.ndarray:
    """The first cells, as many as give the narrowest interval. Their answers have no say."""
    sizes, answered = np.arange(1, len(in_order) + 1), np.isfinite(in_order).cumsum()
    widths = 1 - answered / sizes + 1 / np.sqrt(answered.clip(min=1))
    return in_order[: widths.argmin() + 1]


def _clopper_pearson(hits: float, size: int) -> tuple[float, float]:
    low = betaincinv(hits, size - hits + 1, TAIL) if hits else 0.0
    high = betaincinv(hits + 1, size - hits, 1 - TAIL) if hits < size else 1.0
    return low, high
