"""What a repair may change on the evidence alone: no more than flips at its rate can explain."""

import torch
from torch import Tensor

#: A class may have so many standard errors more flips than its due, which few do by chance.
STANDARD_ERRORS = 3
#: Where words move within a group, they gather in the classes that have the group's other words.
GATHERING = 3
#: The quantile of all values' rates that stands in for one. One-sided noise raises half of them.
HIGH_AMONG_RATES = 0.75
#: A value this rare could be all flips or all true. It may lose over half of its cells only if
#: the evidence knows of it, by a correlation of so many standard errors.
RARE, KNOWN_TO_EVIDENCE = 0.1, 8


def share_allowed(given: Tensor, posterior: Tensor, classes: Tensor, words_move: bool) -> Tensor:
    """The factor, up to 1, for a value's probability of being wrong, ``(values, classes)``.

    Flips put a value into every class at one rate. A class that has it far more often than that,
    as two fifths of monocytes have dense chromatin, really has it.
    """
    labels = given.nan_to_num()
    lacking = (1 - posterior).where(given.isfinite(), 0)

    def by_class(cells: Tensor) -> Tensor:
        return cells.new_zeros(len(cells), int(classes.max()) + 1).index_add_(1, classes, cells)

    blamed = labels * lacking
    removed = by_class(blamed).maximum(by_class(blamed.round()))
    rates = (blamed.sum(1) / lacking.sum(1)).nan_to_num()[:, None]
    # If one class alone lacks a value, that value's rate is the class's own, and proves nothing.
    alone = 2 * by_class(lacking) > lacking.sum(1, keepdim=True)
    rates = rates.minimum(rates.quantile(HIGH_AMONG_RATES)).where(alone, rates)
    due = rates * by_class(lacking) * (GATHERING if words_move else 1)
    most = due + STANDARD_ERRORS * (due * (1 - rates)).sqrt() + 1
    return (due / removed).where(removed > most, 1)


def rare_values(given: Tensor, posterior: Tensor, prior: Tensor) -> Tensor:
    """For each value, whether the repair would erase it with too little to go by.

    Args:
        prior: Each value's probability by the evidence alone, ``(values, rows)`` like the others.
    """
    known = given.isfinite()
    labels, count = given.nan_to_num(), known.sum(1, keepdim=True).clamp(min=1)
    had, kept = labels.sum(1), (labels * posterior.round()).sum(1)

    def centred(values: Tensor) -> Tensor:
        return (values - (values * known).sum(1, keepdim=True) / count) * known

    standard_errors = torch.cosine_similarity(centred(labels), centred(prior)) * count[:, 0].sqrt()
    unsure = (had <= RARE * count[:, 0]) & (standard_errors < KNOWN_TO_EVIDENCE)
    return (kept == 0) | (unsure & (kept < had / 2))
