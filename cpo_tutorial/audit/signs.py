"""Do the labels show flips? The cells of which the evidence is surest tell.

Evidence makes fewer mistakes where it is surer, and true exceptions thin out there too. Flips do
not, so they leave a floor (Figure 13.1). A label that goes against the evidence *dissents*.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.posterior import Weighed
from cpo_tutorial.data.answers import Answers
from cpo_tutorial.reports.intervals import Score, share

#: More rows than this would hardly sharpen a share.
MOST_ROWS = 6000
#: The floor is read from this share of the cells, and from so many at the least.
SUREST, LEAST_CELLS = 0.15, 100
#: The surest quarter of a column's cells must dissent this often, as a share of the fitted flips,
#: give or take so many standard errors. The fit is a little too high where exceptions hide.
LEAST_OF_FITTED, STANDARD_ERRORS = 0.9, 2
#: A small table passes that test for want of power, so it must also prove this much of its flips,
#: unless its dissent is at most so many times the flips, which leaves the evidence no mistakes.
LEAST_SEEN, NEARLY_ALL = 0.4, 1.1


class Signs(NamedTuple):
    """What the surest cells show.

    Attributes:
        floor: How often they dissent, among the sure yeses or the sure noes, whichever is more.
        is_flat: Whether they dissent about as often as the fitted flips would make them.
    """

    floor: Score
    is_flat: bool


def read_signs(
    columns: Columns, answers: Answers, given: Tensor, weighed: Weighed, rows: Tensor
) -> Signs:
    if not len(rows):
        return Signs(Score(), is_flat=True)
    rows = rows[torch.randperm(len(rows), generator=stream(0, "signs"))[:MOST_ROWS]]
    labels = given[:, rows]
    prior, from_label = weighed.hear(rows, answers.take(rows))
    guess = columns.likeliest(prior)
    dissents = 1 - columns.total(guess * labels)
    runner_up = columns.most(prior.masked_fill(guess == 1, -torch.inf))
    sureness = (columns.most(prior) - runner_up).masked_fill(dissents.isnan(), torch.nan)

    says_yes = columns.total(guess[: len(columns.of_concept)]) > 0
    floor = _higher_floor(dissents, sureness, says_yes)

    # How often each cell would dissent by the fitted flips alone, if its guess were the truth.
    truth = columns.softmax(prior + from_label).where(labels.isfinite(), 0)
    flip_rates = ((truth * (1 - labels)).nansum(1) / truth.sum(1)).nan_to_num()
    fitted = columns.total(guess * flip_rates[:, None])
    flip_rate = 1 - float(columns.total(truth * labels).nanmean())

    surest = _top(sureness, 1 / 4)
    found, due = dissents.where(surest, 0).sum(1), fitted.where(surest, 0).sum(1)
    # Where words move, a cell's rate depends on its group's other words, and not on its value.
    is_as_fitted = weighed.words_move or not _too_few(found.sum(), due.sum())
    proven = max(floor.low, _proven_flips(found, due) / max(int(surest.sum()), 1))
    explains_all = float(dissents.nanmean()) <= NEARLY_ALL * flip_rate
    is_seen = proven >= LEAST_SEEN * flip_rate or explains_all

    by_image = columns.total(guess * weighed.departure(rows))
    falls = _keeps_falling(dissents, by_image.masked_fill(dissents.isnan(), torch.nan))
    return Signs(floor, is_as_fitted and is_seen and not falls)


def _higher_floor(dissents: Tensor, sureness: Tensor, says_yes: Tensor) -> Score:
    sides = [_floor(dissents[side], sureness[side]) for side in (says_yes, ~says_yes)]
    measured = [floor for floor in sides if not math.isnan(floor.low)]
    return max(measured, key=lambda floor: floor.low, default=Score())


def _proven_flips(found: Tensor, due: Tensor) -> float:
    """Their count, less a standard error. A column's dissent beyond its due is no sign of flips."""
    count = found.minimum(due).sum()
    return float(count - count.sqrt())


def _top(order: Tensor, part: float) -> Tensor:
    return order >= order.nanquantile(1 - part, dim=1, keepdim=True)


def _too_few(found: Tensor, expected: Tensor) -> bool:
    least = LEAST_OF_FITTED * expected
    return bool(found < least - STANDARD_ERRORS * least.sqrt())


def _keeps_falling(dissents: Tensor, by_image: Tensor) -> bool:
    """Exceptions that the image barely shows grow rarer as it agrees more, to the very end."""
    eighth = _top(by_image, 1 / 8)
    rest_of_half = _top(by_image, 1 / 2) & ~eighth
    return _too_few(dissents[eighth].sum(), eighth.sum() * dissents[rest_of_half].mean())


def _floor(dissents: Tensor, sureness: Tensor) -> Score:
    known = sureness.isfinite()
    in_order = dissents[known][sureness[known].argsort(descending=True)]
    return share(in_order[: max(int(SUREST * len(in_order)), min(LEAST_CELLS, len(in_order) // 2))])
