"""From evidence and answers to the chance that each concept is truly there.

The truth is 1 with a probability π, whose logit is a weighted sum of the evidence. An answer turns
a true 0 into 1 at one rate, and a true 1 into 0 at another. Both depend on the concept, the rater
and the stated certainty. The weights and rates are those that best predict the answers.
"""

from collections.abc import Callable

import torch
from scipy.optimize import brentq
from torch import Tensor, nn
from torch.nn.functional import embedding, logsigmoid, softplus

from cpo_tutorial._support.minimise import minimise
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit.evidence import ROWS_AT_ONCE, Votes, class_votes
from cpo_tutorial.data.answers import Answers

LEAST_RATE = 1e-4
#: In nats: what a flip rate of 1 costs, so that of two rates that fit alike the lower wins.
RATE_PRIOR = 15
RARE = 0.1
FITTED_ANSWERS = 300_000
#: The log-odds that clear evidence gives, in the middle of either of its heaps.
CLEAR = 12.0
#: In nats: how much better flips must explain the labels, before any are believed in.
SIGNIFICANT = 4


class Mistakes(nn.Module):
    """The two rates of each answer. Concepts and raters share them until the answers object."""

    def __init__(self, answers: Answers) -> None:
        super().__init__()
        sizes = answers.labels.shape[1], len(answers.rater_names), int(answers.certainty.max()) + 1
        self.shared = nn.Parameter(torch.tensor([[-0.5, 0.0]]))
        self.concepts, self.raters, self.levels = (nn.Parameter(torch.zeros(n, 2)) for n in sizes)

    def rates(self, effects: Tensor) -> Tensor:
        """From a size and a lean to the rates on 0s and on 1s, each below a half."""
        logits = effects @ torch.tensor([[1.0, 1.0], [-1.0, 1.0]])
        return LEAST_RATE + (0.5 - 2 * LEAST_RATE) * logits.sigmoid()

    def forward(self, answers: Answers) -> Tensor:
        """The log-probability of each label's answers if the truth is 0, and if it is 1."""
        effects = (self.shared + self.concepts)[:, None]
        if len(self.raters):
            effects = effects + embedding(answers.raters, self.raters)
        if len(self.levels) > 1:
            effects = effects + embedding(answers.certainty, self.levels)
        on_zeros, on_ones = self.rates(effects).unbind(-1)
        yes, no = answers.labels.nan_to_num(), (1 - answers.labels).nan_to_num()
        if_zero = yes * on_zeros.log() + no * (-on_zeros).log1p()
        if_one = no * on_ones.log() + yes * (-on_ones).log1p()
        return torch.stack([if_zero.sum(2), if_one.sum(2)])

    @property
    def lean(self) -> Tensor:
        """Each concept's rate on 0s, less its rate on 1s."""
        return -self.rates(self.shared + self.concepts).diff()[:, 0]

    def penalty(self, free: Tensor) -> Tensor:
        """Weak evidence cannot tell a high rate from a hard concept. So a concept's rates may
        lie any way below the shared ones, and far above them only if it is ``free``."""
        own, shared = self.rates(self.shared + self.concepts), self.rates(self.shared)
        above = ((own - shared).relu() / (shared + 0.01)).square().sum(1)
        outliers = sum((16 * each**2).log1p().sum() for each in (self.concepts, self.raters))
        priors = self.levels.square().sum() / 2 + (100 * self.shared[0, 1] ** 2).log1p()
        floor = (-5 - self.shared[0, 0]).relu() ** 2
        return (
            outliers + priors + floor + (2 * above.log1p() * ~free).sum() + RATE_PRIOR * own.mean()
        )


class Scales(nn.Module):
    """The logit of π. Concepts share their weights until their own labels say otherwise."""

    def __init__(self, votes: Votes, image_evidence: list[Tensor]) -> None:
        super().__init__()
        self.votes, self.image_evidence, self.shape = votes, image_evidence, votes.labels.shape
        most = _in_batches(lambda rows: votes[rows][1], self.shape).max()
        self.most_votes, sources = most.clamp(min=1), len(image_evidence) + 1
        self.shared = nn.Parameter(torch.ones(sources, 1))
        self.own = nn.Parameter(torch.zeros(sources, self.shape[1]))
        self.doubt = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(torch.zeros(self.shape[1]))

    def forward(self, rows: Tensor, middle: Tensor | float = 0.0) -> Tensor:
        """``middle`` is the evidence that leaves the truth open. One-sided flips move it."""
        # With a small doubt a class's vote is its mean, and with a large one its lead.
        prior_votes, (lead, count) = self.doubt.clamp(-2, 10).exp(), self.votes[rows]
        vote = (lead - middle * count) / (count + prior_votes)
        image = [each[rows] for each in self.image_evidence]
        evidence = [vote * (1 + prior_votes / self.most_votes), image[0] - middle, *image[1:]]
        # Evidence that leaves a label out leans slightly against it. A negative weight
        # could use that to read the label back, so there is none.
        weights = softplus(self.shared) * self.own.clamp(-8, 8).exp()
        return self.bias + sum(w * each for w, each in zip(weights, evidence, strict=True))

    def steepen(self, factor: Tensor) -> None:
        weights = softplus(self.shared) * factor
        self.shared.copy_(weights + (-(-weights).expm1()).log())
        self.bias.mul_(factor)

    def penalty(self) -> Tensor:
        return 2 * self.own.square().sum() + self.bias.square().sum() / 18


def weigh(answers: Answers, scales: Scales, classes: Tensor) -> tuple[Tensor, Tensor]:
    """The log-odds that each concept is there: by the evidence, and with its answers too."""
    order = torch.randperm(len(classes), generator=stream(0, "audit"))
    rows = order[: max(2000, FITTED_ANSWERS // answers.labels[0].numel())]
    sample, mistakes = answers.take(rows), Mistakes(answers)
    shares, known = sample.shares, ~sample.shares.isnan()
    # A column of one value has nothing to teach about the evidence or the rate.
    varies = (shares > 0).any(0) & (shares < 1).any(0)
    counted, several = known & varies, has_second_opinions(sample)

    def plain_cost() -> Tensor:
        logits = scales(rows)
        misfit = softplus(logits) - shares.nan_to_num() * logits
        return scales.penalty() + (misfit * counted).sum()

    _minimise(plain_cost, [scales], int(known.sum()), steps=40)
    with torch.no_grad():
        plain, without_flips = _all_rows(scales), plain_cost()
        clear, middle, half_gap = two_heaps(plain[rows], shares, classes[rows])
        clear &= not several
        plain.sub_(middle * clear).mul_((CLEAR / half_gap).where(clear, 1))
        # Start from the other end: a steep slope, and flips to explain what contradicts it.
        against = (shares - (plain[rows] > 0).float()).abs().nanmean(0).nan_to_num()
        start = against.clamp(0.01, 0.45)
        rarer_share = (0.5 - (shares.nanmean(0) - 0.5).abs()).nan_to_num()
        rare = rarer_share < RARE
        usual = (start if rare.all() else start[~rare]).median()
        mistakes.shared[0, 0] = (2 * usual).logit() - 0.3
        free = clear | several | (clear.float().mean() > 0.5)
        mistakes.concepts[:, 0] = ((2 * start).logit() - (2 * usual).logit()) * (free | rare)
        scales.steepen(1.5 / (1 - 2 * usual))

    def cost() -> Tensor:
        logits, (if_zero, if_one) = scales(rows, mistakes.lean), mistakes(sample)
        fit = torch.logaddexp(if_zero + logsigmoid(-logits), if_one + logsigmoid(logits))
        return scales.penalty() + mistakes.penalty(free) - (fit * counted).sum()

    _minimise(cost, [scales, mistakes], int(known.sum()), steps=120)
    with torch.no_grad():
        gain = without_flips - cost() + RATE_PRIOR * mistakes.rates(mistakes.shared).mean()
        flipped = varies & (several or bool(gain > SIGNIFICANT))
        prior = _all_rows(scales, mistakes.lean)
        torch.where(flipped, prior, plain, out=prior)
        mistakes.concepts[~flipped, 0] = -20
        if not several:
            _spare(prior, mistakes, flipped & ~clear & rare & (rarer_share < 0.75 * usual))
            # Where the likelihood has not seen that the evidence is clear, count instead.
            truth = (prior[rows] + _answers_odds(mistakes, sample)).sigmoid()
            by_count = clear & (((truth - shares).abs().nanmean(0) - against).abs() > against / 5)
            torch.where(by_count, plain, prior, out=prior)
            mistakes.concepts[by_count] = -mistakes.shared
            mistakes.concepts[by_count, 0] += (2 * start[by_count]).logit()
        del plain
        return prior, _answers_odds(mistakes, answers).add_(prior)


def by_class(answers: Answers, classes: Tensor) -> tuple[Tensor, Tensor]:
    """As ``weigh``, if the class determines the concepts. Its images then answer one question."""
    mistakes, concepts = Mistakes(answers), answers.labels.shape[1]
    base = nn.ParameterList([torch.zeros(concepts)])
    empty = torch.zeros(2, int(classes.max()) + 1, concepts)
    rows = classes.argsort()[: max(2000, FITTED_ANSWERS // answers.labels[0].numel())]
    sample = answers.take(rows)

    def cost() -> Tensor:
        pooled = empty.index_add(1, classes[rows], mistakes(sample))
        fit = (pooled + logsigmoid(torch.stack([-base[0], base[0]]))[:, None]).logsumexp(0)
        return mistakes.penalty(torch.tensor(True)) + base[0].square().sum() / 4 - fit.sum()

    _minimise(cost, [mistakes, base], sample.labels.numel(), steps=120)
    with torch.no_grad():
        own = _answers_odds(mistakes, answers)
        odds = (empty[0].index_add(0, classes, own) + base[0])[classes]
        return odds - own, odds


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


def wrong_probability(labels: Tensor, truth_logits: Tensor, flip_rate: Tensor | float) -> Tensor:
    """Bayes' rule for one rate: the log-odds of a flip, less the evidence's for the label."""
    odds = torch.as_tensor(flip_rate, dtype=torch.float64).logit()
    return (odds - (2 * labels - 1) * truth_logits.double()).sigmoid()


def _all_rows(scales: Scales, middle: Tensor | float = 0.0) -> Tensor:
    return _in_batches(lambda rows: scales(rows, middle), scales.shape)


def _answers_odds(mistakes: Mistakes, answers: Answers) -> Tensor:
    shape = answers.labels.shape[:2]
    return _in_batches(lambda rows: mistakes(answers.take(rows)).diff(dim=0)[0], shape)


def _in_batches(compute: Callable[[Tensor], Tensor], shape: torch.Size) -> Tensor:
    found = torch.empty(shape)
    for rows in torch.arange(shape[0]).split(ROWS_AT_ONCE):
        found[rows] = compute(rows)
    return found


def two_heaps(logits: Tensor, shares: Tensor, classes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Which concepts have clear evidence, the point between its two heaps, and half their gap.

    Evidence is clear if hardly any image lies between the heaps. An answer that it contradicts is
    then no borderline case. The likelihood cannot see that: a gentle slope through two points
    fits as well as a step.
    """
    known = ~shares.isnan()
    middle = (logits.amax(0) + logits.amin(0)) / 2
    for _ in range(10):
        upper = logits > middle
        low, high = (logits.where(side, torch.nan).nanmean(0) for side in (~upper, upper))
        middle = (low + high) / 2
    half_gap = (high - low) / 2
    smaller = upper.float().mean(0).minimum((~upper).float().mean(0))
    between = ((logits - middle).abs() < half_gap / 5).float().mean(0) / (2 * smaller)
    yeses = [shares.where(side, torch.nan).nanmean(0) for side in (~upper, upper)]
    sizes = [(side & known).sum(0) for side in (~upper, upper)]
    apart = yeses[1] - yeses[0] > 2 * (1 / sizes[0] + 1 / sizes[1]).sqrt()
    apart &= (yeses[0] < 0.5) & (yeses[1] > 0.5)
    against = (shares - upper.float()).abs().nanmean(0)
    # One heap, cut in two, has an eighth of its images there.
    hollow = between <= (against / 2 + 0.001).clamp(max=max(0, 0.08 - 0.6 / len(logits) ** 0.5))
    step = yeses[1].where(upper, yeses[0]).logit(1e-6)
    misfits = [(softplus(each) - shares * each).nansum(0) for each in (step, logits)]
    # Two or three classes make heaps by themselves, however little they say.
    mixed = class_votes(upper.float(), classes)[0] * (2 * upper - 1) < 0
    tested = (mixed.float().mean(0) > 0.05) | (against < 0.15) | (len(classes.unique()) > 3)
    clear = hollow & apart & tested & (misfits[0] < misfits[1] + 1.5 * SIGNIFICANT)
    return clear, middle.nan_to_num(), half_gap.nan_to_num(1).clamp(min=1e-6)


def _spare(prior: Tensor, mistakes: Mistakes, too_rare: Tensor) -> None:
    """Squeeze the evidence, in the same order, until it overrules none of their labels.

    A column that is too rare to have the others' flips is not like them. Its few 1s may well be
    true, and to repair it would erase the concept.
    """
    rates = mistakes.rates(mistakes.shared + mistakes.concepts)[too_rare]
    limits = 0.99 * ((1 - rates.flip(1)) / rates).log()
    limit = limits[:, 0].where(prior[:, too_rare] < 0, limits[:, 1])
    prior[:, too_rare] = limit * (prior[:, too_rare] / limit).tanh()


def _minimise(cost: Callable[[], Tensor], parts: list[nn.Module], count: int, steps: int) -> None:
    weights = [weight for part in parts for weight in part.parameters()]
    minimise(lambda: cost() * 100 / max(count, 1), weights, steps)
