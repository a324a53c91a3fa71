"""Which concepts are the words of one column, so that a row has at most one of them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cpo_tutorial.data.dataset import group_numbers


def choices_in(concept_names: Sequence[str], labels: Tensor) -> tuple[list[int], list[bool]]:
    """A group is one choice if no row of the ``labels`` has two of its concepts.

    Returns:
        Each concept's choice, numbered from 0, and for each choice whether a row may have none
        of its concepts.
    """
    groups = group_numbers(concept_names)
    choices = torch.zeros_like(groups)
    optional: list[bool] = []
    for group in groups.unique():
        members = (groups == group).nonzero()[:, 0]
        exclusive = len(members) > 1 and labels[:, members].nansum(1).max() < 1.001
        for choice in [members] if exclusive else members.split(1):
            choices[choice] = len(optional)
            optional.append(not exclusive or bool((labels[:, choice].sum(1) < 0.999).any()))
    return choices.tolist(), optional
