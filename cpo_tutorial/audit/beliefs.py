"""From the witnesses' log-odds to each label's chance of being wrong, and its likeliest value."""

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from cpo_tutorial._support.errors import notice
from cpo_tutorial.audit.bounds import rare_values, share_allowed
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import ROWS_AT_ONCE
from cpo_tutorial.audit.experts import whole_images
from cpo_tutorial.audit.posterior import MOST_LOGIT, Weighed
from cpo_tutorial.audit.review import (
    LEAST_ANSWERS,
    Review,
    calibrate,
    clues_of,
    is_a_sample,
    possible_values,
)
from cpo_tutorial.audit.signs import Signs
from cpo_tutorial.audit.spot_checks import CellNames, Count, count_wrong, lots_of
from cpo_tutorial.data.answers import Answers

#: Flips show only if the contradicted labels are at most so many times the flips, give or take one
#: label in so many. The evidence errs too, and more so for a borderline image.
MOST_CONTRADICTED, ONE_STRAY_IN = 2.5, 500
#: Probabilities stay above these in single and in double precision, so that ratios are finite.
TINY, TINY_DOUBLE = 1e-30, 1e-300
#: Taken off a logit to leave it out of a maximum.
EXCLUDED = 1e9
#: The label's own value wins a tie by this much.
INCUMBENT = 1e-6
#: A doubt above this is squeezed, if it must stay below a half. It is still a suspect's.
KNEE = 0.45


class Beliefs:
    """What an audit believes of each cell. Its methods are its stages, in their order.

    Attributes:
        given: The labels, ``(values, rows)``.
        heard: For each row, whether its labels may bear on the repair of the others.
        prior/posterior: Each value's probability, before its label is heard and after.
        odds: The log-odds that a label is wrong, ``(columns, rows)`` like the next three.
        against: The same by the evidence alone, for the label's strongest rival.
        p_wrong: The probability that it is wrong, by which it is repaired.
        doubt: That, raised to as much as a half where we cannot tell. It ranks the suspects.
        counts/most: For each column, its known labels and the most that may be wrong.
    """

    def __init__(
        self, columns: Columns, answers: Answers, given: Tensor, weighed: Weighed, heard: Tensor
    ) -> None:
        """Add the evidence to the label, by Bayes' rule."""
        self.columns, self.given, self.heard = columns, given, heard
        self.posterior, self.words_move = torch.empty_like(given), weighed.words_move
        self.prior = torch.empty_like(given, dtype=torch.float16)
        self.odds, self.against = torch.empty(2, len(columns), given.shape[1])
        for rows in self._batches():
            prior, from_label = weighed.hear(rows, answers.take(rows))
            chances = columns.softmax((prior + from_label).double()).clamp(min=TINY_DOUBLE)
            self.posterior[:, rows] = chances.float()
            self.prior[:, rows] = columns.softmax(prior).half()
            label = given[:, rows]
            wrong, right = columns.total(chances * (1 - label)), columns.total(chances * label)
            self.odds[:, rows] = (wrong.log() - right.log()).float()
            rival = columns.most(prior - EXCLUDED * label)
            self.against[:, rows] = rival - columns.total(prior * label)
        self.counts = self.odds.isfinite().sum(1)
        #: After a review: the values that it leaves open, and 1 or 0 for a wrong or right label.
        self.possible: Tensor | None = None
        self.checked = torch.full((), torch.nan)
        self.shown: float | None = None

    def estimate_rate(self, grounds: str, signs: Signs, stated_rate: float | None) -> None:
        """Find how many labels may be wrong, and whether the ``grounds`` bear that out."""
        self.p_wrong = self.odds.double().sigmoid_()
        flips = self.p_wrong.nansum(1)
        least = self.most = flips
        if grounds == "evidence":
            # Every label may be right, if the images are unusual in ways that the evidence misses.
            least = torch.zeros_like(flips)
            self.most = _contradicted(flips, self.against)
            if not (signs.is_flat and self._flips_explain_the_contradictions()):
                grounds = "nothing"
        if stated_rate is not None:
            self.p_wrong = _at_rate(
                self.against if grounds == "nothing" else self.odds, stated_rate
            )
            least = self.most = self.p_wrong.nansum(1)
            grounds = "stated"
        self.grounds, self.span = grounds, (self.share(least), self.share(self.most))

        # Of what flips do not explain, we cannot say whether the label or the evidence errs.
        self.doubt = self.p_wrong
        if grounds in ("evidence", "nothing"):
            share_explained = flips / self.most if grounds == "evidence" else torch.zeros(1)
            unexplained = (1 - share_explained).nan_to_num()[:, None]
            self.doubt = self.p_wrong.maximum(self.against.sigmoid() * unexplained / 2)

    def _flips_explain_the_contradictions(self) -> bool:
        p_wrong = self.p_wrong[:, self.heard]
        flips, strays = p_wrong.nansum(1), p_wrong.isfinite().sum() / ONE_STRAY_IN
        contradicted = _contradicted(flips, self.against[:, self.heard])
        return bool(contradicted.sum() <= MOST_CONTRADICTED * flips.sum() + strays)

    def take_review(
        self, review: Review, names: CellNames, answers: Answers, classes: Tensor
    ) -> None:
        """A person's answers settle their own cells, and the spot checks count the other errors."""
        self.possible = possible_values(self.columns, review.truth)
        self.posterior = self.columns.shares(self.posterior.clamp(min=TINY) * self.possible)
        self.checked = was_wrong = self._refuted(self.given, self.possible)
        if review.seen is not None:  # The user may have mended the table since.
            seen = self.columns.values(review.seen)
            was_wrong = self._refuted(seen.where(seen.isfinite(), self.given), self.possible)
        count = self._count(review, names, was_wrong)
        is_bounded = count.answers >= min(LEAST_ANSWERS, int(self.counts.sum()))
        if is_bounded or is_a_sample(was_wrong, int(self.counts.sum())):
            mended = was_wrong.isfinite() & (was_wrong != self.checked)
            clues = clues_of(answers, self.columns, classes, self.given, self.against)
            p_wrong = calibrate(self.doubt, clues, self.checked.masked_fill(mended, torch.nan))
            p_wrong = p_wrong.masked_fill(self.checked.isfinite(), torch.nan)
            unanswered = int(p_wrong.isfinite().sum())
            if not is_bounded and not len(whole_images(review.truth)):
                notice("The review has too few spot checks to bound the rate. Answer those too.")
            elif is_bounded and unanswered:
                p_wrong = _at_rate(p_wrong.logit(1e-12), min(count.estimate / unanswered, 0.99))
            # Whoever mended the answered cells may have mended others, so none need be left.
            low, high = 0.0 if mended.any() else count.low, count.high
            if review.seen is None and not was_wrong.nansum():  # It may have been mended unseen.
                high = max(high, min(float((self.against > 0).sum()), unanswered))
            known = float(self.checked.nansum())
            self.span = (
                self.share(torch.tensor(known + low)),
                self.share(torch.tensor(known + high)),
            )
            self.p_wrong = self.doubt = p_wrong
            self.most, self.grounds = p_wrong.nansum(1) + self.checked.nansum(1), "review"
        self.p_wrong = self.p_wrong.where(self.checked.isnan(), self.checked)
        self.doubt = self.doubt.where(self.checked.isnan(), self.checked)

    def take_spread(self, probabilities: Tensor) -> None:
        """After a review of whole images, with what it says of the others, ``(rows, concepts)``."""
        assert self.possible is not None
        chances = self.columns.values(probabilities).clamp(min=TINY) * self.possible
        self.posterior = self.columns.shares(chances)
        self.p_wrong = self.doubt = 1 - self.columns.total(self.posterior * self.given).double()
        self.most, self.grounds = self.p_wrong.nansum(1), "images"

    def _refuted(self, labels: Tensor, possible: Tensor) -> Tensor:
        """1 for a label that the review rules out, 0 for one that it confirms, and else NaN."""
        wrong = 1 - self.columns.total(labels * possible)
        return wrong.masked_fill_((wrong == 0) & (self.columns.total(possible) > 1), torch.nan)

    def _count(self, review: Review, names: CellNames, was_wrong: Tensor) -> Count:
        """Of the wrong labels that nobody has answered for. A deleted row stays in the sample."""
        known = self.odds.isfinite().numpy()
        lots, wrong = [lots_of(*names)[known]], [was_wrong.numpy()[known]]
        for each in review.set_aside:
            lots.append(lots_of([each.column], each.cells[:1])[0])
            wrong.append(np.array([each.was_wrong], "float32"))
        return count_wrong(np.concatenate(lots), np.concatenate(wrong))

    def bound(self, classes: Tensor, doubted_rows: Tensor) -> None:
        """With no knowledge from outside the labels, blame only what flips can explain."""
        if self.grounds not in ("evidence", "nothing"):
            return
        columns, given, open_ = self.columns, self.given, self.checked.isnan()
        self.shown = self.share(self.p_wrong)
        allowed = torch.zeros_like(self.odds)
        if self.grounds == "evidence":
            counted = given.where(self.heard, torch.nan)
            factors = share_allowed(counted, self.posterior, classes, self.words_move)
            factors[rare_values(counted, self.posterior, self.prior.float())] = 0
            allowed = columns.total(given.nan_to_num() * factors[:, classes])
            allowed[:, doubted_rows] = 0  # If the class is wrong, so is the strongest witness.
        held_back = open_ & (allowed < 1)
        self.p_wrong = (self.p_wrong * allowed).where(held_back, self.p_wrong)
        # A label that is held back stays a suspect, of which we cannot tell. Their order is kept.
        cannot_tell = self.p_wrong.maximum(
            self.doubt.where(self.doubt < KNEE, _squeezed(self.doubt))
        )
        self.doubt = cannot_tell.where(held_back, self.doubt)

    def infer_labels(self, keep_yes_and_no: bool) -> tuple[Tensor, Tensor]:
        """Bring the posterior into line with ``p_wrong``, and give each cell its likeliest value.

        Returns:
            Those values, ``(values, rows)``, and the doubt in each word, ``(concepts, rows)``.
        """
        columns, words = self.columns, len(self.columns.of_concept)
        repaired, by_word = torch.empty_like(self.given), self.doubt[columns.of_concept]
        for rows in self._batches():
            label, posterior = self.given[:, rows], self.posterior[:, rows]
            if_wrong = columns.shares(posterior.clamp(min=TINY) * (1 - label)).nan_to_num_()
            wrong = columns.spread(self.p_wrong[:, rows].float())
            posterior = (label * (1 - wrong) + if_wrong * wrong).where(label.isfinite(), posterior)
            self.posterior[:, rows] = posterior
            repaired[:, rows] = columns.likeliest(posterior + INCUMBENT * label)
            by_word[:, rows] *= label[:words] + if_wrong[:words]
        if self.possible is not None:
            settled = columns.spread(columns.total(self.possible) == 1)
            repaired = self.possible.where(settled, repaired)
        must_keep_values = (columns.of_concept.bincount() > 1) | keep_yes_and_no
        guarded = must_keep_values[:, None] & self.checked.isnan()
        _restore_erased(columns, self.given, repaired, guarded)
        return repaired, by_word

    def rate(self) -> float:
        """It counts the flips that the labels show, also where the repair is held back."""
        return self.share(self.p_wrong) if self.shown is None else self.shown

    def rate_range(self) -> tuple[float, float]:
        """It holds the rate, and begins no lower than the mistakes that a review confirmed."""
        low, high = self.span
        low = max(low, self.share(self.checked))
        return min(low, self.rate()), max(high, self.rate())

    def share(self, cells: Tensor) -> float:
        """Their sum, as a share of the known labels."""
        return float(cells.nansum() / self.counts.sum())

    def _batches(self) -> tuple[Tensor, ...]:
        """Of rows, since each tensor that a stage makes would be as large as the posterior."""
        return torch.arange(self.given.shape[1]).split(ROWS_AT_ONCE)


def _contradicted(flips: Tensor, against: Tensor) -> Tensor:
    """For each column, how many labels the evidence goes against, and no fewer than its flips."""
    return flips.maximum((against > 0).sum(1))


def _squeezed(doubt: Tensor) -> Tensor:
    """From the range between ``KNEE`` and 1 to that between ``KNEE`` and a half."""
    return KNEE + (doubt - KNEE) * (0.5 - KNEE) / (1 - KNEE)


def _at_rate(odds: Tensor, rate: float) -> Tensor:
    """Log-odds as probabilities, all moved alike until their mean is ``rate``."""
    odds = odds.double().clamp_(-MOST_LOGIT, MOST_LOGIT)
    wanted = max(rate, 1e-12)  # No finite shift gives exactly 0.

    def excess(shift: float) -> float:
        return (odds + shift).sigmoid_().nanmean().item() - wanted

    return odds.add_(brentq(excess, -2 * MOST_LOGIT, 2 * MOST_LOGIT)).sigmoid_()


def _restore_erased(columns: Columns, given: Tensor, repaired: Tensor, guarded: Tensor) -> None:
    """In place. A value that would vanish keeps those of its cells that are ``guarded``."""
    while True:  # To restore one value can take the last cell from another.
        erased = columns.total(given * (repaired.nansum(1, keepdim=True) == 0)) > 0
        erased = erased & guarded
        if not erased.any():
            return
        torch.where(columns.spread(erased), given, repaired, out=repaired)
