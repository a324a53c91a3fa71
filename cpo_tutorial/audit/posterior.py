"""From evidence and answers to the chance of each of a cell's values, by Bayes' rule.

    posterior = softmax(what the class says + what the image says + what the answers say)

The first two are the prior: a weighted sum of evidence that has not seen the cell. The third is
the log-likelihood of the answers, under ``Mistakes``. We fit the weights and the mistakes so as to
make the answers most likely, with no true label in sight (Dawid and Skene, 1979; Raykar et al.,
2010).
"""

from collections.abc import Callable
from copy import deepcopy
from typing import NamedTuple

import torch
from scipy.optimize import brentq
from torch import Tensor, nn
from torch.nn.functional import softplus

from cpo_tutorial._support.minimise import minimise
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import Evidence
from cpo_tutorial.audit.heaps import Heaps, find_heaps
from cpo_tutorial.audit.mistakes import NEVER, Mistakes, Said
from cpo_tutorial.data.answers import Answers

FITTED_ANSWERS = 250_000
#: In nats: how much better mistakes must explain the labels, before any are believed in.
SIGNIFICANT = 1
#: How far a column's odds of a mistake may exceed the median column's, unless it has heaps.
MOST_ABOVE = 1.3

#: For some rows and their answers: the prior's logits and what those add, each ``(values, rows)``.
Weighed = Callable[[Tensor, Answers], tuple[Tensor, Tensor]]


class Clues(NamedTuple):
    """Some rows' evidence by value: the class's votes of its ``voters``, and the ``others``."""

    votes: Tensor
    voters: Tensor
    others: Tensor

    @classmethod
    def of(cls, evidence: Evidence, rows: Tensor, columns: Columns) -> "Clues":
        yeses, count = evidence.votes[rows]
        count = columns.total(count.T) / columns.of_concept.bincount()[:, None]
        others = torch.stack([columns.values(each(rows), 0) for each in evidence.others])
        return cls(columns.values(yeses, count), columns.spread(count), others)

    def company(self, columns: Columns) -> Tensor:
        """For each word, the log of how many of its group's other words its class usually has."""
        others = columns.of_the_others(self.votes / self.voters.clamp(min=1))
        alone = columns.groups.bincount()[columns.groups] == 1
        found = torch.zeros_like(self.votes)
        found[: len(others)] = (others + 0.03).log() * ~alone[:, None]
        return found


class Prior(nn.Module):
    """The evidence's weights. Columns share them until their own labels say otherwise."""

    def __init__(self, columns: Columns, clues: Clues) -> None:
        super().__init__()
        self.columns, self.most_votes = columns, clues.voters.max().clamp(min=1)
        sources = 1 + len(clues.others)
        self.shared = nn.Parameter(torch.ones(sources, 1))
        self.own = nn.Parameter(torch.zeros(sources, len(columns)))
        self.doubt = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(torch.zeros(len(columns.of_value)))

    def forward(self, clues: Clues, neutral: Tensor | None = None) -> Tensor:
        """``neutral`` is the share of votes that leaves the truth open. Mistakes can move it."""
        neutral = 1 / self.columns.widths if neutral is None else neutral
        # Evidence that leaves a label out leans slightly against it. A negative weight
        # could use that to read the label back, so there is none.
        weights = (softplus(self.shared) * self.own.clamp(-8, 8).exp())[:, self.columns.of_value]
        # With a small doubt a class's vote is its mean, and with a large one its lead.
        doubt = self.doubt.clamp(-2, 10).exp()
        vote = (clues.votes - neutral[:, None] * clues.voters) / (clues.voters + doubt)
        logits = self.bias[:, None] + (weights[0] * (1 + doubt / self.most_votes))[:, None] * vote
        return logits + torch.bmm(weights[1:].T[:, None], clues.others.transpose(0, 1))[:, 0]

    def steeper(self, factor: float) -> "Prior":
        other = deepcopy(self, {id(self.columns): self.columns})
        weights = softplus(self.shared.data) * factor
        other.shared.data = weights + (-(-weights).expm1()).log()
        other.bias.data *= factor
        return other

    def temper(self, worth: Tensor) -> None:
        """Flatten the columns in which another image's vote counts for more than a cell's own.

        It cannot be worth more, but at high rates the fit is often too steep.
        """
        factor = (worth * self.most_votes / (softplus(self.shared[0]) * self.own[0].exp())).data
        self.own.data += factor.clamp_(max=1).log()
        self.bias.data *= self.columns.spread(factor)

    def penalty(self) -> Tensor:
        return 2 * self.own.square().sum() + self.bias.square().sum() / 9


def weigh(columns: Columns, answers: Answers, evidence: Evidence, classes: Tensor) -> Weighed:
    """Fit the prior and the mistakes, on a sample of the rows if there are many."""
    rows = _sample(answers, torch.randperm(len(classes), generator=stream(0, "audit")))
    said, clues = Said.of(answers.take(rows), columns), Clues.of(evidence, rows, columns)
    known, several = said.given.amax(2), has_second_opinions(answers.take(rows))
    shares = said.chosen.sum(2) / said.given.sum(2).clamp(min=1)
    # A column of one value has nothing to teach about the evidence or the rate.
    varies = columns.total((shares > 0).any(1).float()) > 1
    counted = (columns.total(known) > 0) & varies[:, None]
    taught = shares * columns.spread(counted)

    # First take every label for true. This predicts the labels, and so is too unsure of the truth.
    plain = Prior(columns, clues)

    def plain_cost() -> Tensor:
        logits = plain(clues).clamp(-30, 30)
        misfit = (columns.total(logits.exp()).log() * counted).sum() - (logits * taught).sum()
        return plain.penalty() + misfit

    _minimise(plain_cost, [plain], counted, steps=25)
    with torch.no_grad():
        logits, without_mistakes = plain(clues), plain_cost()
    heaps = {} if several else _heaps(columns, logits, shares, counted, classes[rows])
    sharp = _sharpened(logits, heaps, columns)
    contradicted = 1 - columns.total(columns.likeliest(sharp) * taught).sum(1) / counted.sum(1)
    common = columns.most(taught.sum(1)) < 0.9 * counted.sum(1)
    usual = float(
        contradicted[common if common.any() else varies].median().nan_to_num().clamp(0.01, 0.42)
    )

    # Then start from the other end: steep evidence, and mistakes for what contradicts it.
    prior, mistakes = plain.steeper(1.5 / (1 - 2 * usual)), Mistakes(columns, answers, 0.85 * usual)
    moves = not several and _words_move(columns, (shares - columns.softmax(logits)) * known)
    company = clues.company(columns) if moves else None
    has_heaps = torch.tensor([number in heaps for number in range(len(columns))])
    by_heaps, weak = torch.zeros_like(has_heaps), columns.spread(~has_heaps & (not several))
    mistakes.ceiling[weak & _unseen(columns, logits, shares, known, usual)] = NEVER

    def cost() -> Tensor:
        logits = sharp.where(columns.spread(by_heaps)[:, None], prior(clues, mistakes.neutral()))
        for_each, for_all = mistakes(said, company)
        fit = (_log_evidence(columns, logits, for_each) + columns.total(for_all)) * counted
        return prior.penalty() + mistakes.penalty() - fit.sum()

    _minimise(cost, [prior, mistakes], counted, steps=70)
    with torch.no_grad():
        flawed = varies & (several or bool(without_mistakes - cost() > SIGNIFICANT))
        truth = columns.softmax(prior(clues, mistakes.neutral()) + mistakes(said, company)[0])
        wrong = 1 - columns.total(truth * taught).sum(1) / counted.sum(1)
    # Where the likelihood has not seen that the evidence is clear, go by the heaps.
    by_heaps |= has_heaps & (~flawed | (wrong < 0.8 * contradicted))
    heaps = {number: each for number, each in heaps.items() if by_heaps[number]}
    mistakes.ceiling[columns.spread(~flawed & ~by_heaps)] = NEVER
    if _limit(mistakes, varies, weak) or heaps:
        _minimise(cost, [prior, mistakes], counted, steps=30)
    flawed = columns.spread(flawed & ~by_heaps)[:, None]
    if not several:
        prior.temper(mistakes.worth())

    @torch.no_grad()
    def weighed(rows: Tensor, own: Answers) -> tuple[Tensor, Tensor]:
        clues = Clues.of(evidence, rows, columns)
        logits = prior(clues, mistakes.neutral())
        logits = logits.where(flawed, _sharpened(plain(clues), heaps, columns))
        return logits, mistakes(Said.of(own, columns), clues.company(columns) if moves else None)[0]

    return weighed


def by_class(columns: Columns, answers: Answers, classes: Tensor) -> Weighed:
    """As ``weigh``, if the class determines the concepts. Its images then answer one question."""
    mistakes, rows = Mistakes(columns, answers, 0.15), _sample(answers, classes.argsort())
    said, base = Said.of(answers.take(rows), columns), torch.zeros(len(columns.of_value), 1)
    bases, pooled = nn.ParameterList([base]), base.new_zeros(len(base), int(classes.max()) + 1)

    def cost() -> Tensor:
        for_each, for_all = mistakes(said)
        together = pooled.index_add(1, classes[rows], for_each)
        top = columns.most(together.detach())
        fit = _log_evidence(columns, bases[0], together - columns.spread(top)) + top
        return mistakes.penalty() + bases[0].square().sum() / 2 - fit.sum() - for_all.sum()

    _minimise(cost, [mistakes, bases], columns.total(said.given), steps=120)

    @torch.no_grad()
    def heard(answers: Answers) -> Tensor:
        return mistakes(Said.of(answers, columns))[0]

    for batch in torch.arange(len(classes)).split(len(rows)):
        pooled.index_add_(1, classes[batch], heard(answers.take(batch)))
    pooled += bases[0].data
    return lambda rows, own: (pooled[:, classes[rows]] - heard(answers.take(rows)), heard(own))


def at_rate(odds: Tensor, rate: float) -> Tensor:
    """Log-odds as probabilities, all moved alike until their mean is ``rate``."""
    odds = odds.double().clamp_(-30, 30)
    shift = brentq(lambda by: (odds + by).sigmoid_().nanmean().item() - max(rate, 1e-12), -60, 60)
    return odds.add_(shift).sigmoid_()


def has_second_opinions(answers: Answers) -> bool:
    """Whether enough labels have two answers for their disagreements to give the rates."""
    if answers.labels.shape[2] == 1:
        return False
    counts = (~answers.labels.isnan()).sum(2)
    return int((counts > 1).sum()) >= min(200, int((counts > 0).sum()) / 2)


def _log_evidence(columns: Columns, logits: Tensor, log_likelihood: Tensor) -> Tensor:
    """For each cell, the log of the sum over its values of prior × likelihood."""
    prior = logits.clamp(-30, 30).exp()
    joint = prior * log_likelihood.clamp(max=50).exp()
    return (columns.total(joint) / columns.total(prior)).log()


def _heaps(
    columns: Columns, logits: Tensor, shares: Tensor, counted: Tensor, classes: Tensor
) -> dict[int, Heaps]:
    found = {
        number: find_heaps(logits[values][:, rows], shares[values][:, rows], classes[rows])
        for number, (values, rows) in enumerate(zip(columns.members, counted, strict=True))
        if rows.any()
    }
    return {number: heaps for number, heaps in found.items() if heaps}


def _sharpened(logits: Tensor, heaps: dict[int, Heaps], columns: Columns) -> Tensor:
    logits = logits.clone()
    for number, each in heaps.items():
        logits[columns.members[number]] = each(logits[columns.members[number]])
    return logits


def _unseen(columns: Columns, logits: Tensor, shares: Tensor, known: Tensor, rate: float) -> Tensor:
    """Values that the evidence knows nothing of, and that are too rare for the usual mistakes.

    Their few cells may well be true, and to repair them would erase the value.
    """
    count = known.sum(1, keepdim=True).clamp(min=1)
    said, guessed = (
        (each - (each * known).sum(1, keepdim=True) / count) * known
        for each in (shares, columns.softmax(logits))
    )
    errors_above_chance = torch.cosine_similarity(said, guessed) * count[:, 0].sqrt()
    too_rare = shares.sum(1) / count[:, 0] < min(0.75 * rate, 0.1) / (columns.widths - 1)
    return too_rare & (errors_above_chance < 5)


def _words_move(columns: Columns, surprises: Tensor) -> bool:
    """Whether, in groups of yes-or-no columns, a word that goes missing turns up as another."""
    sizes = columns.groups.bincount()[columns.groups]
    loose = (sizes > 1) & (columns.of_concept.bincount()[columns.of_concept] == 1)
    own, others = surprises[: len(loose)][loose], columns.of_the_others(surprises)[loose]
    return bool((own * others).sum() < -0.6 * own.square().sum())


def _limit(mistakes: Mistakes, varies: Tensor, values: Tensor) -> bool:
    """Weak evidence cannot tell a high rate from a hard concept, so keep near the others' rate."""
    effects = mistakes.effects().detach()
    usual = mistakes.columns.most(effects)[varies].median().sigmoid()
    ceiling = (MOST_ABOVE * usual).clamp(max=0.99).logit()
    mistakes.ceiling[above := values & (effects > ceiling)] = ceiling
    return bool(above.any())


def _sample(answers: Answers, order: Tensor) -> Tensor:
    answered = order[answers.labels.isfinite().flatten(1).any(1)[order]]
    return answered[: max(2000, FITTED_ANSWERS // answers.labels[0].numel())]


def _minimise(
    cost: Callable[[], Tensor], parts: list[nn.Module], cells: Tensor, steps: int
) -> None:
    weights, count = [weight for part in parts for weight in part.parameters()], int(cells.sum())
    minimise(lambda: cost() * 100 / max(count, 1), weights, steps)
