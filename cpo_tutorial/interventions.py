"""Interventions: an expert's answer takes the place of a predicted concept.

*Corrections* are a ``(batch, concepts)`` tensor of 0, 1 and NaN, where NaN leaves the
model's own prediction alone. An unknown label therefore corrects nothing.
"""

import torch
from torch import Tensor

from cpo_tutorial._support.errors import check_probability, check_same_shape
from cpo_tutorial._support.randomness import uniform

__all__ = ["intervene", "random_corrections"]


def intervene(probs: Tensor, corrections: Tensor | None) -> Tensor:
    """Write each correction in place of its concept's probability."""
    if corrections is None:
        return probs
    check_same_shape(predictions=probs, corrections=corrections)
    return torch.where(corrections.isnan(), probs, corrections.to(probs.dtype))


def random_corrections(
    labels: Tensor, rate: float, *, generator: torch.Generator, whole_images: bool = False
) -> Tensor:
    """RandInt: reveal each concept's label, for the whole batch, with probability ``rate``.

    Args:
        labels: Concept labels, ``(batch, concepts)``.
        whole_images: Choose images in place of concepts, and reveal all their labels.
    """
    check_probability("The rate of RandInt", rate)
    check_same_shape(labels=labels)
    shape = (len(labels), 1) if whole_images else (1, labels.shape[1])
    return labels.where(uniform(shape, labels, generator) < rate, torch.nan)


def correction_turns(priority: Tensor, known: Tensor, groups: Tensor, pool: str) -> Tensor:
    """The turn, from 0, at which each concept is corrected along with its group.

    Args:
        priority: Higher goes first, ``(batch, concepts)``.
        known: Which labels are known. The others have no say, and a group of them is last.
        groups: The group number of each concept, from 0 with no gaps, ``(concepts,)``.
        pool: How a group's priority follows from its members': ``"amax"`` or ``"mean"``.
    """
    count = int(groups.max()) + 1
    # Unknown labels go to a spare column, which is then dropped.
    column = groups.expand_as(priority).where(known, count)
    pooled = priority.new_full((len(priority), count + 1), -torch.inf)
    pooled = pooled.scatter_reduce(1, column, priority, pool, include_self=False)[:, :count]
    return pooled.argsort(dim=1, descending=True, stable=True).argsort(dim=1)[:, groups]
