"""A person's review: which labels to ask about, and what the answers say of all the others."""

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import Votes
from cpo_tutorial.data.answers import Answers

QUESTIONS = 200
SUSPECT = 0.4
#: A review speaks for other labels only with so many answers, of which this share confirm a label.
LEAST_ANSWERS, LEAST_CONFIRMED = 50, 0.25
#: The most log-odds that the audit alone can give a label, and a bump's prior precision.
SAFEST, BUMP = 7.0, 2.0
#: The regression is never quite right. Unwidened, its interval held 94 times in 100 in simulations.
WIDER = 1.25
#: As a clue, the evidence's log-odds are cut off here, so that no one cell decides the fit.
MOST_AGAINST = 4


def choose(p_wrong: Tensor, suspects: int) -> Tensor:
    """Places in a flat ``p_wrong``: the worst first, and then a draw from all the rest.

    The worst are worth mending, and the draw measures the rate. It favours the doubtful, whose
    answers say most. ``calibrate`` allows for that, since the choice rests on ``p_wrong`` alone.
    """
    count = min(QUESTIONS, int(p_wrong.isfinite().sum()))
    weights = (p_wrong.float() * (1 - p_wrong.float()) + 0.005).sqrt_().nan_to_num_()
    worst = p_wrong.nan_to_num(-1).topk(min(suspects, count // 3)).indices
    weights[worst] = 0
    lots = weights / torch.empty_like(weights).exponential_(generator=stream(0, "review"))
    return torch.cat([worst, lots.topk(count - len(worst)).indices])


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


def calibrate(
    p_wrong: Tensor, clues: list[Tensor], wrong: Tensor
) -> tuple[Tensor, tuple[float, float]]:
    """Each label's probability after a review, and a 95% interval for their mean.

    A logistic regression on the ``clues`` corrects the audit's log-odds. Its prior is that they
    need no correction, so a short review moves them little. It has a bump at each level of doubt,
    so that answers about suspects say little of the labels that looked safe.

    Args:
        wrong: 1 or 0 where a label was checked, and NaN elsewhere.
    """
    checked, open_ = wrong.isfinite(), p_wrong.isfinite() & wrong.isnan()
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

    lots = stream(0, "interval")
    some = open_.flatten().nonzero()[:, 0]
    some = some[torch.randperm(len(some), generator=lots)[:20_000]]
    others = torch.stack([clue.take(some) for clue in clues], 1)
    spread = WIDER * torch.linalg.cholesky(curvature.inverse())
    draws = torch.randn(400, len(clues), generator=lots) @ spread.T
    chances = (offset.take(some) + (weights + draws) @ others.T).sigmoid()
    # Even if the chances were known, the number of labels that are wrong would vary around them.
    count, luck = open_.sum(), (chances * (1 - chances)).mean(1) * open_.sum()
    unseen = chances.mean(1) * count + luck.sqrt() * torch.randn(len(draws), generator=lots)
    rates = (wrong.nansum() + unseen.nan_to_num().clamp(min=0)) / (checked | open_).sum()

    odds = sum((weight * clue for weight, clue in zip(weights, clues, strict=True)), start=offset)
    low, high = rates.quantile(torch.tensor([0.025, 0.975])).tolist()
    return wrong.double().where(checked, odds.double().sigmoid_()), (low, high)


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
