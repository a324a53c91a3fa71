"""Evidence that sorts a column's rows into one heap for each value, with hardly any between.

An answer that such evidence contradicts is no borderline case. The likelihood cannot see that,
since a gentle slope through two points fits the labels as well as a step with flips does.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

#: The most log-odds that a heap can have over another.
CLEAR = 14.0
#: In nats: how much worse than the slope the step may fit.
SLACK = 6
#: K-means starts from the extremes of the evidence, and needs few rounds.
ROUNDS = 8
#: A row lies between two heaps if it is within the middle fifth of the way from one to the other.
MIDDLE = 5
#: One heap, cut in two, has an eighth of its rows between the halves. Real heaps must have well
#: under that, by a margin for chance that shrinks with the root of the rows.
MOST_BETWEEN, CHANCE_BETWEEN = 0.08, 0.6
#: Nor may there be more of them than half of the contradicted labels, and a stray or two.
STRAYS = 0.001
#: Up to so many classes make heaps by themselves, however little they say. Such heaps hold nearly
#: all rows by their class, and count only if few labels contradict them.
FEW_CLASSES, BY_CLASS_ALONE, FEW_CONTRADICTED = 3, 0.95, 0.15


class Heaps(NamedTuple):
    """Equally wide Gaussians, with a centre for each value, ``(values, values)``."""

    centres: Tensor
    variance: Tensor
    shares: Tensor

    def __call__(self, logits: Tensor) -> Tensor:
        """The log-odds of each heap, for evidence of ``(values, rows)``."""
        found = self.shares.log()[:, None] - _distances(logits, self.centres) / (2 * self.variance)
        # Squeezed and not cut off, so that the rows keep their order.
        return CLEAR * ((found - found.amax(0)) / CLEAR).asinh()


def find_heaps(logits: Tensor, said: Tensor, classes: Tensor) -> Heaps | None:
    """The heaps of one column's evidence, by k-means, if it has them.

    Args:
        logits: The gentle slope: the best prediction of the labels, ``(values, rows)``.
        said: The labels, with a 1 in each row.
    """
    values, rows = logits.shape
    points = logits - logits.mean(0)
    centres = points[:, points.argmax(1)].T
    for _ in range(ROUNDS):
        nearest = _distances(points, centres).min(0).indices
        heap = one_hot(nearest, values).T.float()
        if not (sizes := heap.sum(1)).all():
            return None
        centres = heap @ points.T / sizes[:, None]

    distances = _distances(points, centres).topk(2, 0, largest=False)
    gaps = _distances(centres.T, centres)[*distances.indices]
    between = (distances.values.diff(dim=0)[0] < gaps / MIDDLE).sum() / (2 * (rows - sizes.max()))
    wrong = 1 - (heap * said).sum() / rows
    hollow = between <= min(wrong / 2 + STRAYS, max(0, MOST_BETWEEN - CHANCE_BETWEEN / rows**0.5))

    answers = heap @ said.T / sizes[:, None]  # In each heap, each value's share of the labels.
    chance = 2 * (1 / sizes[:, None] + 1 / sizes).sqrt()
    apart = (answers.diag() - answers > chance).sum() == values * (values - 1)
    apart &= (answers.argmax(1) == torch.arange(values)).all()

    step, slope = answers[nearest].T.clamp(min=1e-6).log(), logits.log_softmax(0)
    by_class = torch.zeros(int(classes.max()) + 1, values).index_add_(0, classes, heap.T)
    only_classes = by_class.amax(1).sum() >= BY_CLASS_ALONE * rows
    tested = not only_classes or wrong < FEW_CONTRADICTED or by_class.any(1).sum() > FEW_CLASSES
    if not (hollow and apart and tested and ((slope - step) * said).sum() < SLACK):
        return None
    variance = (distances.values[0].mean() / (values - 1)).clamp(min=gaps.min() / (20 * CLEAR))
    return Heaps(centres, variance, sizes / rows)


def _distances(logits: Tensor, centres: Tensor) -> Tensor:
    """Squared, from each centre to each row, ``(values, rows)``."""
    points = logits - logits.mean(0)
    return centres.square().sum(1, keepdim=True) - 2 * centres @ points + points.square().sum(0)
