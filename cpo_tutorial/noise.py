"""Ways to make concept labels wrong. Each returns a new tensor, and NaN stays NaN."""

import torch
from torch import Tensor

from cpo_tutorial._support.errors import (
    InputError,
    check_labels,
    check_probability,
    check_same_shape,
)
from cpo_tutorial._support.randomness import uniform

__all__ = ["flip_by_certainty", "flip_labels", "swap_within_groups"]


def flip_labels(
    labels: Tensor, rate: float, *, generator: torch.Generator, on_zeros: float | None = None
) -> Tensor:
    """Flip each label independently with probability ``rate`` (§5.2).

    Args:
        labels: Concept labels, each 0, 1 or NaN, in any shape.
        on_zeros: A rate of their own for the 0s. With 0, present concepts are only missed.

    Example:
        >>> flip_labels(torch.tensor([0, 1, torch.nan]), 1.0, generator=torch.Generator())
        tensor([1., 0., nan])
    """
    check_probability("The noise rate", rate)
    check_probability("The rate on 0s", on_zeros or 0)
    check_labels(labels)
    rates = rate if on_zeros is None else torch.where(labels == 1, rate, on_zeros)
    return _flip(labels, uniform(labels.shape, labels, generator) < rates)


def flip_by_certainty(labels: Tensor, certainty: Tensor, *, generator: torch.Generator) -> Tensor:
    """Flip labels of certainty 4, 3, 2 and 1 at rates 0.1, 0.2, 0.3 and 0.4 (§5.3).

    Args:
        labels: Concept labels, ``(batch, concepts)``.
        certainty: From 1 (not visible) to 4 (definitely), ``(batch, concepts)``.
    """
    check_same_shape(labels=labels, certainty=certainty)
    check_labels(labels)
    on_scale = torch.stack([certainty == level for level in (1, 2, 3, 4)]).any(0)
    if not (on_scale | labels.isnan()).all():
        raise InputError("Every known label needs a certainty of 1, 2, 3 or 4.")
    return _flip(labels, uniform(labels.shape, labels, generator) < (5 - certainty) / 10)


def swap_within_groups(
    labels: Tensor, groups: Tensor, rate: float, *, generator: torch.Generator
) -> Tensor:
    """With probability ``rate``, move a group's answer to its other members (App. H).

    Red wings become brown ones. The paper gives no rule for the other cases, so these are
    ours: several members that are on all move, as far as there are free members to take
    them; a group that is all on or all off has nowhere to go, and stays; and a concept that
    is alone in its group flips.

    Args:
        labels: Concept labels, ``(batch, concepts)``.
        groups: The group number of each concept, ``(concepts,)``.
    """
    check_probability("The noise rate", rate)
    check_same_shape(labels=labels)
    check_labels(labels)
    if groups.shape != labels.shape[1:]:
        raise InputError(
            f"groups needs one entry for each of the {labels.shape[1]} concepts, "
            f"but has shape {tuple(groups.shape)}."
        )
    flips = torch.zeros_like(labels, dtype=torch.bool)
    for group in groups.unique():
        answer = labels[:, groups == group]
        chosen = uniform((len(labels), 1), labels, generator) < rate
        flips[:, groups == group] = chosen & _members_to_swap(answer, generator)
    return _flip(labels, flips)


def _members_to_swap(answer: Tensor, generator: torch.Generator) -> Tensor:
    if answer.shape[1] == 1:
        return torch.ones_like(answer, dtype=torch.bool)
    on, off = answer == 1, answer == 0
    moves = torch.minimum(on.sum(1), off.sum(1))[:, None]
    lots = uniform(answer.shape, answer, generator)
    leaving, arriving = (lots.where(side, 2).argsort(1).argsort(1) for side in (on, off))
    return (leaving < moves) | (arriving < moves)


def _flip(labels: Tensor, flips: Tensor) -> Tensor:
    labels = labels if labels.is_floating_point() else labels.float()
    return torch.where(flips, 1 - labels, labels)
