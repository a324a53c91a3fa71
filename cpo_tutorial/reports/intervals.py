"""Test scores with 95% intervals, which allow for the luck of the test images.

Where rows come in groups, such as a patient's images, it is whole groups that might have been
others. Each score's variance is then the jackknife's, with one group left out at a time.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit
from torch import Tensor

from cpo_tutorial.metrics import outranked

Z = 1.96
#: With fewer rows of the rarer label than this, DeLong's variance is too rough to use.
LEAST_OF_RARER = 10
Groups = np.ndarray | None


class Score(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def share(hits: Tensor, groups: Groups = None) -> Score:
    if not len(hits):
        return Score()
    values = hits.double().numpy()
    if groups is None:
        return _wilson(values.mean(), len(values))
    pulls = (values - values.mean()) / len(values)
    trials = max(_trials(values.mean(), pulls, groups), _equal_groups(groups))
    return _wilson(values.mean(), min(trials, len(values)))


def aucs(scores: Tensor, labels: Tensor, groups: Groups = None) -> tuple[Score, list[Score]]:
    """The mean ROC-AUC and each concept's, with the variance of DeLong et al. (1988)."""
    found, pulls, counts = [], np.zeros(len(labels)), []
    owners = np.arange(len(labels)) if groups is None else groups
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
        counts.append(min(len(np.unique(owners[truth == label])) for label in (0, 1)))
        found.append(_of_auc(auc, pull, groups, counts[-1]))
    if not counts:
        return Score(), found
    mean = float(np.nanmean([each.value for each in found]))
    return _of_auc(mean, pulls / len(counts), groups, max(counts)), found


def _of_auc(auc: float, pulls: np.ndarray, groups: Groups, rarer: int) -> Score:
    trials = _trials(auc, pulls, groups) if rarer >= LEAST_OF_RARER else 0
    return _wilson(auc, trials or rarer if groups is None else max(trials, rarer))


def _trials(value: float, pulls: np.ndarray, groups: Groups) -> float:
    """So many independent trials would be as uncertain (Korn and Graubard, 1998). 0 if unknown.

    Args:
        pulls: How far each row moves the value.
    """
    widening, unseen = 1.0, 0.0
    if groups is not None:
        numbers = np.unique(groups, return_inverse=True)[1]
        sizes = np.bincount(numbers)
        if len(sizes) < 2:
            return 0
        moves = np.bincount(numbers, pulls) / (1 - sizes / len(pulls))  # If it were left out.
        pulls = (moves - moves.mean()) * math.sqrt(1 - 1 / len(sizes))
        widening = (stdtrit(len(sizes) - 1, 0.975) / Z) ** 2  # Few groups give a rough variance.
        # They may all have been easy by luck, so we allow for one more that goes wholly wrong.
        unseen = (max(value, 1 - value) / _equal_groups(groups)) ** 2
    variance = float(pulls @ pulls) * widening + unseen
    return value * (1 - value) / variance if variance > 1e-12 else 0


def _equal_groups(groups: np.ndarray) -> float:
    """So many groups of one size weigh as these do, if each is no more than one trial."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def _wilson(value: float, count: float) -> Score:
    middle = (value + Z**2 / (2 * count)) / (1 + Z**2 / count)
    reach = Z * math.sqrt(value * (1 - value) / count + (Z / count) ** 2 / 4) / (1 + Z**2 / count)
    return Score(float(value), max(middle - reach, 0), min(middle + reach, 1))
