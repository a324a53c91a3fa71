"""Test scores with 95% intervals, which allow for the luck of the test images."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from cpo_tutorial.metrics import outranked

Z = 1.96


class Score(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def share(hits: Tensor) -> Score:
    return _wilson(hits.double().mean().item(), len(hits)) if len(hits) else Score()


def aucs(scores: Tensor, labels: Tensor) -> tuple[Score, list[Score]]:
    """The mean ROC-AUC and each concept's, with the variance of DeLong et al. (1988)."""
    found, pulls, counts = [], np.zeros(len(labels)), []
    for score, truth in zip(scores.T.double().numpy(), labels.T.numpy(), strict=True):
        on, off = score[truth == 1], score[truth == 0]
        if not len(on) * len(off):
            found.append(Score())
            continue
        beats, loses = outranked(on, off) / len(off), 1 - outranked(off, on) / len(on)
        # How far each image pulls the score. An image pulls all of its concepts at once.
        pull, auc = np.zeros(len(labels)), beats.mean()
        pull[truth == 1], pull[truth == 0] = (beats - auc) / len(on), (loses - auc) / len(off)
        pulls += pull
        counts.append(min(len(on), len(off)))
        found.append(_with_variance(auc, float(pull @ pull), counts[-1]))
    if not counts:
        return Score(), found
    mean = float(np.nanmean([each.value for each in found]))
    return _with_variance(mean, float(pulls @ pulls) / len(counts) ** 2, max(counts)), found


def _with_variance(value: float, variance: float, rarer: int) -> Score:
    """As a share of so many trials as would have that variance. With none, of the rarer label."""
    is_known = variance > 1e-12 and rarer >= 10
    return _wilson(value, value * (1 - value) / variance if is_known else rarer)


def _wilson(value: float, count: float) -> Score:
    middle = (value + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * math.sqrt(value * (1 - value) / count + (Z / count) ** 2 / 4) / (1 + Z**2 / count)
    return Score(float(value), max(middle - reach, 0), min(middle + reach, 1))
