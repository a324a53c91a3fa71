"""From evidence and answers to the chance of each of a cell's values, by Bayes' rule.

    posterior = softmax(what the class says + what the image says + what the label says)

These are chapter 15's three witnesses. The first two are the prior: a weighted sum of evidence
that has not seen the cell. The third is the log-likelihood of the answers, under ``Mistakes``. We
fit the weights and the mistakes so as to make the answers most likely, with no true label in sight
(Dawid and Skene, 1979; Raykar et al., 2010). Start at ``weigh``.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from cpo_tutorial._support.minimise import minimise
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import Evidence
from cpo_tutorial.audit.heaps import Heaps, find_heaps
from cpo_tutorial.audit.mistakes import NEVER, Mistakes, Said
from cpo_tutorial.audit.prior import Clues, Prior
from cpo_tutorial.data.answers import Answers

#: A few weights need no more answers than this, but a rare value needs at least so many rows.
FITTED_ANSWERS, LEAST_FITTED_ROWS = 250_000, 2000
#: So many labels with two answers show a rate. In a small table, half of the labels do.
SECOND_OPINIONS = 200
#: The most steps of L-BFGS in each fit. A fit that only adjusts the last one needs fewer.
PLAIN_STEPS, JOINT_STEPS, REFIT_STEPS, CLASS_STEPS = 25, 70, 30, 120
#: A cost is taken for so many cells, to suit the tolerances of ``minimise`` at any size.
COST_CELLS = 100
#: Log-odds and log-likelihoods are cut off here, so that their product fits in float32.
MOST_LOGIT, MOST_LOG_LIKELIHOOD = 30, 50

#: A column with a value this common says little of the rate, since that value is always guessed.
LOPSIDED = 0.9
#: The first guess at the flip rate stays clear of 0 and of a half, where a fit could not move.
FIRST_RATE_LIMITS = (0.01, 0.42)
#: Flips at a rate ρ shrink the evidence by 1 − 2ρ. The joint fit starts by undoing that, and this
#: much more, because from a gentle prior it would stay at "no mistakes".
STEEPER = 1.5
#: It takes this share of the contradicted labels for mistakes. The evidence errs too.
SHARE_MISTAKEN = 0.85
#: Where a class's fit starts. It has many answers to each question, so this matters little.
FIRST_CLASS_RATE = 0.15

#: In nats: how much better mistakes must explain the labels, before any are believed in.
SIGNIFICANT = 1
#: A fit that blames less than this share of what heaps contradict has not seen how clear they are.
SHARE_SEEN = 0.8
#: How far a column's odds of a mistake may exceed the median column's, unless it has heaps.
MOST_ABOVE = 1.3
#: Flips alone would make a value as common as the rate. Well below that, it is no product of them.
TOO_RARE_FOR_RATE, TOO_RARE_AT_MOST = 0.75, 0.1
#: In standard errors: the correlation by which evidence shows that it knows of a value.
KNOWN_TO_EVIDENCE = 5
#: Words move if over this share of a word's surprise turns up, reversed, in the rest of its group.
SHARE_MOVED = 0.6


class Weighed(NamedTuple):
    """The fitted witnesses.

    Attributes:
        hear: For some rows and their answers, the prior's logits and what the answers add, each
            ``(values, rows)``.
        departure: For some rows, how far the image favours each value beyond what its class does.
        words_move: Whether mistakes move an answer to another word of its group.
    """

    hear: Callable[[Tensor, Answers], tuple[Tensor, Tensor]]
    departure: Callable[[Tensor], Tensor]
    words_move: bool = False


def weigh(columns: Columns, answers: Answers, evidence: Evidence, classes: Tensor) -> Weighed:
    """Find how much each witness is worth, from the labels alone."""
    sample = Sample(columns, answers, evidence, classes)
    plain = take_labels_for_true(sample)
    witnesses = Witnesses(sample, plain)
    witnesses.make_labels_likely(JOINT_STEPS)
    witnesses.keep_mistakes_that_show()
    if not sample.has_second_opinions:
        witnesses.prior.temper(witnesses.mistakes.worth())

    def departure(rows: Tensor) -> Tensor:
        return columns.values(evidence.departure(rows), 0)

    return Weighed(witnesses.hear, departure, witnesses.words_move)


class Sample:
    """The rows on which the weights are fitted.

    Attributes:
        known/shares: Whether a cell has answers, and each value's share, ``(values, rows)``.
        varies: Whether a column has two values. One that has not teaches nothing.
        counted: The known cells of the columns that vary, ``(columns, rows)``.
        labels: The shares in those cells, and 0 elsewhere.
    """

    def __init__(
        self, columns: Columns, answers: Answers, evidence: Evidence, classes: Tensor
    ) -> None:
        rows = _answered_rows(answers, torch.randperm(len(classes), generator=stream(0, "audit")))
        self.columns, self.all_answers, self.evidence = columns, answers, evidence
        self.classes = classes[rows]
        self.said = Said.of(answers.take(rows), columns)
        self.clues = Clues.of(evidence, rows, columns)
        self.has_second_opinions = has_second_opinions(answers.take(rows))
        self.known = self.said.given.amax(2)
        self.shares = self.said.chosen.sum(2) / self.said.given.sum(2).clamp(min=1)
        self.varies = columns.total((self.shares > 0).any(1).float()) > 1
        self.counted = (columns.total(self.known) > 0) & self.varies[:, None]
        self.labels = self.shares * columns.spread(self.counted)

    def share_against(self, truth: Tensor) -> Tensor:
        """Each column's share of labels that are wrong, if ``truth`` has the values' chances."""
        return 1 - self.columns.total(truth * self.labels).sum(1) / self.counted.sum(1)


class PlainFit(NamedTuple):
    """The prior that predicts the labels best. It is too unsure of the truth, if they are flipped.

    Attributes:
        cost: What a fit with mistakes has to beat.
        heaps: By column, where the evidence is clearer than the ``logits`` say.
        contradicted: Each column's share of labels that the evidence goes against.
        flip_rate: A first guess: the share that is contradicted in a usual column.
    """

    prior: Prior
    logits: Tensor
    cost: Tensor
    heaps: dict[int, Heaps]
    contradicted: Tensor
    flip_rate: float


def take_labels_for_true(sample: Sample) -> PlainFit:
    columns, counted = sample.columns, sample.counted
    prior = Prior(columns, sample.clues)

    def cost() -> Tensor:
        logits = prior(sample.clues).clamp(-MOST_LOGIT, MOST_LOGIT)
        log_totals = columns.total(logits.exp()).log()
        cross_entropy = (log_totals * counted).sum() - (logits * sample.labels).sum()
        return prior.penalty() + cross_entropy

    _minimise(cost, [prior], counted, PLAIN_STEPS)
    with torch.no_grad():
        logits, least_cost = prior(sample.clues), cost()
    heaps = {} if sample.has_second_opinions else _heaps(sample, logits)
    contradicted = sample.share_against(columns.likeliest(_sharpened(logits, heaps, columns)))
    balanced = columns.most(sample.labels.sum(1)) < LOPSIDED * counted.sum(1)
    usual = contradicted[balanced if balanced.any() else sample.varies].median()
    flip_rate = float(usual.nan_to_num().clamp(*FIRST_RATE_LIMITS))
    return PlainFit(prior, logits, least_cost, heaps, contradicted, flip_rate)


class Witnesses:
    """The prior and the mistakes, which are fitted together.

    Attributes:
        flawed: The columns whose labels have mistakes.
        by_heaps: The columns whose prior comes from their heaps.
        weak: The values of the columns that have neither heaps nor second opinions.
    """

    def __init__(self, sample: Sample, plain: PlainFit) -> None:
        """Start from steep evidence, and from mistakes for what contradicts it."""
        self.sample, self.plain, self.columns = sample, plain, sample.columns
        self.prior = plain.prior.steeper(STEEPER / (1 - 2 * plain.flip_rate))
        first_rate = SHARE_MISTAKEN * plain.flip_rate
        self.mistakes = Mistakes(self.columns, sample.all_answers, first_rate)
        self.words_move = not sample.has_second_opinions and _words_move(sample, plain.logits)
        self.has_heaps = torch.tensor([n in plain.heaps for n in range(len(self.columns))])
        self.flawed, self.by_heaps = sample.varies, torch.zeros_like(self.has_heaps)
        self.weak = self.columns.spread(~self.has_heaps & (not sample.has_second_opinions))
        self.mistakes.ceiling[self.weak & _unseen(sample, plain)] = NEVER
        self._sharp = _sharpened(plain.logits, plain.heaps, self.columns)
        self._sample_company = self._company(sample.clues)

    def cost(self) -> Tensor:
        """Minus the log-likelihood of the answers, with the truth summed out, and the penalties."""
        sample, columns = self.sample, self.columns
        logits = self.prior(sample.clues, self.mistakes.neutral())
        logits = self._sharp.where(columns.spread(self.by_heaps)[:, None], logits)
        for_each, for_all = self.mistakes(sample.said, self._sample_company)
        fit = (_log_evidence(columns, logits, for_each) + columns.total(for_all)) * sample.counted
        return self.prior.penalty() + self.mistakes.penalty() - fit.sum()

    def make_labels_likely(self, steps: int) -> None:
        _minimise(self.cost, [self.prior, self.mistakes], self.sample.counted, steps)

    def keep_mistakes_that_show(self) -> None:
        """Believe in a column's mistakes only if the likelihood or its heaps show them."""
        sample, columns = self.sample, self.columns
        with torch.no_grad():
            explains_more = bool(self.plain.cost - self.cost() > SIGNIFICANT)
            prior = self.prior(sample.clues, self.mistakes.neutral())
            posterior = columns.softmax(prior + self.mistakes(sample.said, self._sample_company)[0])
        self.flawed = sample.varies & (sample.has_second_opinions or explains_more)
        blames_too_few = sample.share_against(posterior) < SHARE_SEEN * self.plain.contradicted
        self.by_heaps = self.has_heaps & (~self.flawed | blames_too_few)
        self.mistakes.ceiling[columns.spread(~self.flawed & ~self.by_heaps)] = NEVER
        was_limited = self._limit_weak_columns()
        if was_limited or self.by_heaps.any():
            self.make_labels_likely(REFIT_STEPS)

    @torch.no_grad()
    def hear(self, rows: Tensor, answers: Answers) -> tuple[Tensor, Tensor]:
        """For any rows, the prior's logits and what their ``answers`` add."""
        columns = self.columns
        clues = Clues.of(self.sample.evidence, rows, columns)
        heaps = {n: each for n, each in self.plain.heaps.items() if self.by_heaps[n]}
        plain = _sharpened(self.plain.prior(clues), heaps, columns)
        is_joint = columns.spread(self.flawed & ~self.by_heaps)[:, None]
        prior = self.prior(clues, self.mistakes.neutral()).where(is_joint, plain)
        return prior, self.mistakes(Said.of(answers, columns), self._company(clues))[0]

    def _company(self, clues: Clues) -> Tensor | None:
        return clues.company(self.columns) if self.words_move else None

    def _limit_weak_columns(self) -> bool:
        """Weak evidence cannot tell a high rate from a hard concept, so stay near the others'."""
        effects = self.mistakes.effects().detach()
        usual = self.columns.most(effects)[self.sample.varies].median().sigmoid()
        ceiling = (MOST_ABOVE * usual).clamp(max=0.99).logit()  # Below 1, to keep it finite.
        above = self.weak & (effects > ceiling)
        self.mistakes.ceiling[above] = ceiling
        return bool(above.any())


def by_class(columns: Columns, answers: Answers, classes: Tensor) -> Weighed:
    """As ``weigh``, if the class determines the concepts. Its images then answer one question."""
    mistakes = Mistakes(columns, answers, FIRST_CLASS_RATE)
    rows = _answered_rows(answers, classes.argsort())
    said, values = Said.of(answers.take(rows), columns), len(columns.of_value)
    bases = nn.ParameterList([torch.zeros(values, 1)])  # How common each value is among classes.
    pooled = torch.zeros(values, int(classes.max()) + 1)  # What each class's answers say.

    def cost() -> Tensor:
        for_each, for_all = mistakes(said)
        together = pooled.index_add(1, classes[rows], for_each)
        top = columns.most(together.detach())
        fit = _log_evidence(columns, bases[0], together - columns.spread(top)) + top
        return mistakes.penalty() + bases[0].square().sum() / 2 - fit.sum() - for_all.sum()

    _minimise(cost, [mistakes, bases], columns.total(said.given), CLASS_STEPS)

    @torch.no_grad()
    def heard(answers: Answers) -> Tensor:
        return mistakes(Said.of(answers, columns))[0]

    for batch in torch.arange(len(classes)).split(len(rows)):
        pooled.index_add_(1, classes[batch], heard(answers.take(batch)))
    pooled += bases[0].data

    def hear(rows: Tensor, own: Answers) -> tuple[Tensor, Tensor]:
        return pooled[:, classes[rows]] - heard(answers.take(rows)), heard(own)

    return Weighed(hear, departure=lambda rows: torch.zeros(values, len(rows)))


def has_second_opinions(answers: Answers) -> bool:
    """Whether enough labels have two answers for their disagreements to give the rates."""
    if answers.labels.shape[2] == 1:
        return False
    counts = (~answers.labels.isnan()).sum(2)
    return int((counts > 1).sum()) >= min(SECOND_OPINIONS, int((counts > 0).sum()) / 2)


def _log_evidence(columns: Columns, logits: Tensor, log_likelihood: Tensor) -> Tensor:
    """For each cell, the log of the sum over its values of prior × likelihood."""
    prior = logits.clamp(-MOST_LOGIT, MOST_LOGIT).exp()
    joint = prior * log_likelihood.clamp(max=MOST_LOG_LIKELIHOOD).exp()
    return (columns.total(joint) / columns.total(prior)).log()


def _heaps(sample: Sample, logits: Tensor) -> dict[int, Heaps]:
    found = {}
    for number, values in enumerate(sample.columns.members):
        rows = sample.counted[number]
        if rows.any():
            evidence, labels = logits[values][:, rows], sample.shares[values][:, rows]
            found[number] = find_heaps(evidence, labels, sample.classes[rows])
    return {number: heaps for number, heaps in found.items() if heaps}


def _sharpened(logits: Tensor, heaps: dict[int, Heaps], columns: Columns) -> Tensor:
    logits = logits.clone()
    for number, each in heaps.items():
        logits[columns.members[number]] = each(logits[columns.members[number]])
    return logits


def _unseen(sample: Sample, plain: PlainFit) -> Tensor:
    """Values that the evidence knows nothing of, and that are too rare for the usual mistakes.

    Their few cells may well be true, and to repair them would erase the value.
    """
    known, columns = sample.known, sample.columns
    count = known.sum(1).clamp(min=1)

    def centred(values: Tensor) -> Tensor:
        return (values - ((values * known).sum(1) / count)[:, None]) * known

    said, guessed = centred(sample.shares), centred(columns.softmax(plain.logits))
    standard_errors = torch.cosine_similarity(said, guessed) * count.sqrt()
    least_share = min(TOO_RARE_FOR_RATE * plain.flip_rate, TOO_RARE_AT_MOST) / (columns.widths - 1)
    return (sample.shares.sum(1) / count < least_share) & (standard_errors < KNOWN_TO_EVIDENCE)


def _words_move(sample: Sample, logits: Tensor) -> bool:
    """Whether, in groups of yes-or-no columns, a word that goes missing turns up as another."""
    columns = sample.columns
    surprises = (sample.shares - columns.softmax(logits)) * sample.known
    in_a_group = columns.groups.bincount()[columns.groups] > 1
    loose = in_a_group & (columns.of_concept.bincount()[columns.of_concept] == 1)
    own, others = surprises[: len(loose)][loose], columns.of_the_others(surprises)[loose]
    return bool((own * others).sum() < -SHARE_MOVED * own.square().sum())


def _answered_rows(answers: Answers, order: Tensor) -> Tensor:
    """The first rows in this order that have an answer, as many as a fit needs."""
    answered = order[answers.labels.isfinite().flatten(1).any(1)[order]]
    return answered[: max(LEAST_FITTED_ROWS, FITTED_ANSWERS // answers.labels[0].numel())]


def _minimise(
    cost: Callable[[], Tensor], parts: list[nn.Module], cells: Tensor, steps: int
) -> None:
    weights = [weight for part in parts for weight in part.parameters()]
    count = max(int(cells.sum()), 1)
    minimise(lambda: cost() * COST_CELLS / count, weights, steps)
