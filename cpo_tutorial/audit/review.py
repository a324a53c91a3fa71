"""A person's review, and what its answers say of each of the other labels."""

from typing import NamedTuple

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import Votes
from cpo_tutorial.data.answers import Answers

#: A review speaks for other labels only with so many answers, of which this share confirm a label.
LEAST_ANSWERS, LEAST_CONFIRMED = 50, 0.25
#: The most log-odds that the audit alone can give a label, and a bump's prior precision.
SAFEST, BUMP = 7.0, 2.0
#: As a clue, the evidence's log-odds are cut off here, so that no one cell decides the fit.
MOST_AGAINST = 4


class Review(NamedTuple):
    """A person's answers.

    Attributes:
        truth: NaN where there is no answer, ``(rows, concepts)``.
        seen: The labels as they were when they were checked, where the review says so.
        set_aside: The answers about rows that the table no longer has.
    """

    truth: Tensor
    seen: Tensor | None = None
    set_aside: tuple["SetAside", ...] = ()


class SetAside(NamedTuple):
    """``cells`` are its image, concept, label and truth, as the review has them."""

    cells: tuple[str, ...]
    column: str
    was_wrong: float


def possible_values(columns: Columns, reviewed: Tensor) -> Tensor:
    """The values that a review leaves open. It may rule out a word without naming another."""
    named = columns.values((reviewed == 1).float(), 0).relu()
    ruled_out = columns.values((reviewed == 0).float(), 0).relu()
    possible = named.where(columns.spread(columns.total(named)) > 0, 1 - ruled_out)
    if not columns.total(possible).all():
        raise InputError("The review rules out every word of a cell. Name the right one.")
    return possible


def is_a_sample(wrong: Tensor, known: int) -> bool:
    """A few answers, or a list of the mistakes that someone found, say nothing of the rest."""
    answers = wrong[wrong.isfinite()]
    if len(answers) < min(LEAST_ANSWERS, known):
        reason = f"it answers fewer than {LEAST_ANSWERS}"
    elif len(answers) < known and 1 - answers.mean() < LEAST_CONFIRMED:
        reason = "it confirms hardly any. Fill in the truth even where the label was right"
    else:
        return True
    notice(
        f"The review's answers are used. Nothing is inferred about other labels, since {reason}."
    )
    return False


def calibrate(p_wrong: Tensor, clues: list[Tensor], wrong: Tensor) -> Tensor:
    """Each label's probability of being wrong, after a review.

    A logistic regression on the ``clues`` corrects the audit's log-odds. Its prior is that they
    need no correction, so a short review moves them little. It has a bump at each level of doubt,
    so that answers about suspects say little of the labels that looked safe.

    Args:
        wrong: 1 or 0 where a label was checked, and NaN elsewhere.
    """
    checked = wrong.isfinite()
    # No evidence makes a label so safe that a review could not find it wrong.
    offset = SAFEST * (p_wrong.logit(1e-12).float() / SAFEST).tanh()
    bumps = [(1 - (offset - centre).abs() / 2).relu() for centre in range(-6, 5, 2)]
    clues = [torch.ones(()).expand_as(offset), offset / 4, *clues, *bumps]
    precision = torch.diag(
        torch.tensor([0.25] + [1.0] * (len(clues) - 1 - len(bumps)) + [BUMP] * len(bumps))
    )
    inputs = torch.stack([clue[checked] for clue in clues], 1)
    weights = torch.zeros(len(clues))
    for _ in range(100):  # Newton's method, in steps that are short enough not to overshoot.
        p = (offset[checked] + inputs @ weights).sigmoid()
        curvature = precision + inputs.T @ (inputs * (p * (1 - p))[:, None])
        step = torch.linalg.solve(curvature, inputs.T @ (wrong[checked] - p) - precision @ weights)
        weights += step / step.norm().clamp(min=1)

    odds = sum((weight * clue for weight, clue in zip(weights, clues, strict=True)), start=offset)
    return odds.double().sigmoid_()


def clues_of(
    answers: Answers, columns: Columns, classes: Tensor, given: Tensor, against: Tensor
) -> list[Tensor]:
    """What a review may find that errors depend on, each ``(columns, rows)``."""
    yeses, count = Votes(answers.shares, classes)[:]
    count = columns.total(count.T) / columns.of_concept.bincount()[:, None]
    dissent = count - 2 * columns.total(columns.values(yeses, count) * given)
    has_word = 2 * columns.total(given[: len(columns.of_concept)]) - 1
    certainty = answers.certainty[:, [int(each[0]) for each in columns.members], 0].T
    by_certainty = [(certainty == n) * has_word for n in range(1, int(certainty.max()) + 1)]
    has_word *= columns.optional[:, None]
    return [
        against.clamp(-MOST_AGAINST, MOST_AGAINST),
        has_word,
        2 * dissent / (count + 1),
        *by_certainty,
    ]
