"""The audit of arrays, and of a data set."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_same_shape
from cpo_tutorial.audit.evidence import (
    CNN_SIZE,
    FOLDS,
    ROWS_AT_ONCE,
    Votes,
    class_votes,
    evidence_inputs,
    from_features,
    from_images,
)
from cpo_tutorial.audit.posterior import Scales, at_rate, by_class, has_second_opinions, weigh
from cpo_tutorial.audit.review import calibrate, is_a_sample
from cpo_tutorial.data.answers import Answers, hardened
from cpo_tutorial.data.arrays import as_matrix, as_split
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.losses import check_flip_rate
from cpo_tutorial.models.backbones import FROZEN_BACKBONE, SMALL_CNN

LEAST_ROWS = 2 * FOLDS
SURE = 0.9
#: What a rate can rest on, and how a report says so.
GROUNDS = {
    "evidence": "It takes errors for random flips. A true exception that its image does not "
    "show looks the same, so review some.",
    "nothing": "With one answer each, a mistake looks like an unusual image. A review of 200 "
    "labels would settle it, as would a second rater, or a rate that you state.",
    "raters": "It rests on how often the raters disagree, and misses a mistake that all make.",
    "classes": "It rests on your word that the class determines the concepts.",
    "stated": "It rests on the rate that you stated.",
    "review": "It rests on the review, and the range is a 95% interval.",
}


@dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found.

    Attributes:
        flip_rate: The estimated share of labels that are wrong. If it is not ``settled``, this
            is only the share that the labels show to be.
        disagreement: The share that the evidence would have guessed otherwise.
        labels: As they were given, ``(n, concepts)``. Of several answers, the commonest.
        p_wrong: Each label's probability of being wrong, and NaN for an unknown one. What cannot
            be told from an unusual image gets up to a half.
        repaired: The labels, with those that are more likely wrong than right turned over.
        rate_range: The least and the most that the share of wrong labels may be.
        grounds: What the rate rests on: ``"evidence"``, ``"raters"``, ``"classes"``,
            ``"stated"``, ``"review"`` or ``"nothing"``.
        concepts: For each concept its ``answers``, the share that is ``wrong`` and the ``most``
            that may be, and the shares of true 1s ``missed`` and of true 0s ``added``.
        raters: The same for each rater, worst first. ``careless`` marks those far worse than
            the others.
    """

    flip_rate: float
    disagreement: float
    labels: Tensor
    p_wrong: Tensor
    repaired: Tensor
    rate_range: tuple[float, float] = field(default=(0.0, 1.0), kw_only=True)
    grounds: str = field(default="evidence", kw_only=True)
    concepts: pd.DataFrame = field(default_factory=pd.DataFrame, kw_only=True)
    raters: pd.DataFrame = field(default_factory=pd.DataFrame, kw_only=True)

    @property
    def settled(self) -> bool:
        return self.grounds != "nothing"

    @property
    def changed(self) -> Tensor:
        return self.repaired == 1 - self.labels

    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the concept of every known label, most suspect first."""
        order = np.argsort(-self.p_wrong.numpy().ravel(), kind="stable")  # NaN goes last.
        return np.divmod(order[: int(self.labels.isfinite().sum())], self.labels.shape[1])

    def __repr__(self) -> str:
        span = "{:.1%} to {:.1%}".format(*self.rate_range)
        rate = f"Estimated flip rate: {self.flip_rate:.3f} ({span})."
        if not self.settled:
            rate = f"These labels cannot settle how many are wrong: anything from {span}."
        known_raters = self.settled and len(self.raters)
        careless = self.raters[self.raters["careless"]] if known_raters else pd.DataFrame()
        named = [f"{name!r} ({row['wrong']:.0%} wrong)" for name, row in careless[:5].iterrows()]
        known = int(self.labels.isfinite().sum())
        return (
            f"{rate}\n{GROUNDS[self.grounds]}\n"
            + f"Careless raters: {len(careless)}, led by {', '.join(named)}.\n" * bool(named)
            + f"The repair changes {int(self.changed.sum()):,} of {known:,} known labels."
        )


def audit_labels(
    features: Any,
    concepts: Any,
    classes: Any,
    *,
    reviewed: Any = None,
    flip_rate: float | None = None,
    class_determines: bool = False,
) -> Audit:
    """Estimate the flip rate, and each label's probability of being wrong.

    Args:
        features: Numbers that describe each image, ``(n, width)``. They must not come from a
            network that was trained on these labels.
        concepts: The labels, each 0, 1 or NaN, ``(n, concepts)`` or ``(n, concepts, raters)``.
        classes: Numbers or names, ``(n,)``.
        reviewed: The truth where a person has checked, and NaN elsewhere, ``(n, concepts)``.
        flip_rate: The share of labels that are wrong, if you know it.
        class_determines: Whether all images of a class truly have the same concepts.

    Example:
        >>> size = torch.linspace(0, 1, 200)[:, None]
        >>> large = (size > 0.5).float()
        >>> large[3] = 1
        >>> audit_labels(size, large, ["a", "b"] * 100).changed.nonzero()
        tensor([[3, 0]])
    """
    truth = None if reviewed is None else as_matrix("reviewed", reviewed, (2,))
    split = as_split(features, concepts, classes)[0]
    return audit_split(split, False, truth, flip_rate, class_determines)


def audit_split(
    split: Split,
    progress: bool,
    reviewed: Tensor | None = None,
    stated_rate: float | None = None,
    class_determines: bool = False,
    labels: Tensor | None = None,
) -> Audit:
    """The audit of features or, through small CNNs, of images."""
    answers = split.answers or Answers.of(split.hardened().concepts)
    if labels is None:
        labels = hardened(leaning(answers)) if split.answers else answers.shares
    check_request(labels, reviewed, stated_rate, class_determines)
    evidence, odds = (
        by_class(answers, split.classes)
        if class_determines
        else _by_evidence(split, answers, progress)
    )
    # From here on both are the log-odds that the label is wrong.
    evidence, odds = (each.mul_(1 - 2 * labels) for each in (evidence, odds))
    counts, against, p_wrong = (
        labels.isfinite().sum(0),
        (evidence > 0).sum(0),
        odds.double().sigmoid_(),
    )
    least = most = p_wrong.nansum(0)
    grounds = (
        "classes" if class_determines else "raters" if has_second_opinions(answers) else "evidence"
    )
    if grounds == "evidence":
        most = least.maximum(against)
        grounds = "nothing" if most.sum() > 1.5 * least.sum() + counts.sum() / 500 else grounds
        # Middling evidence tends to overstate the rate.
        least = p_wrong.float().masked_fill_(p_wrong < SURE, 0).nansum(0)
    if stated_rate is not None:
        p_wrong = at_rate(evidence if grounds == "nothing" else odds, stated_rate)
        grounds, least, most = "stated", *[p_wrong.nansum(0)] * 2
    shown, span = (
        p_wrong.float(),
        (float(least.sum() / counts.sum()), float(most.sum() / counts.sum())),
    )
    del odds
    if grounds in ("evidence", "nothing"):
        # Of what flips do not explain, we cannot say whether the label or the evidence errs.
        unexplained = 1 if grounds == "nothing" else (1 - least / most).nan_to_num()
        for rows in torch.arange(len(labels)).split(ROWS_AT_ONCE):
            p_wrong[rows] = p_wrong[rows].clamp_(min=evidence[rows].sigmoid().mul_(unexplained / 2))
    checked = None if reviewed is None else (reviewed - labels).abs()
    if checked is not None and not is_a_sample(checked, int(counts.sum())):
        p_wrong = p_wrong.where(checked.isnan(), checked)
    elif checked is not None:
        clues = _clues(answers, split.classes, labels, evidence)
        p_wrong, span = calibrate(p_wrong, clues, checked)
        grounds, shown, most = "review", p_wrong.float(), p_wrong.nansum(0)
    rate, truth = float(shown.nansum() / counts.sum()), shown.sub_(labels).abs_()
    del evidence
    concepts = _rates(labels, truth, lambda each: each.nansum(0))
    repaired = (p_wrong > 0.5).float().sub_(labels).abs_()
    return Audit(
        flip_rate=rate,
        disagreement=float(against.sum() / counts.sum()),
        labels=labels,
        p_wrong=p_wrong,
        repaired=repaired if reviewed is None else repaired.where(reviewed.isnan(), reviewed),
        rate_range=span,
        grounds=grounds,
        concepts=concepts.assign(most=(most / counts).numpy()),
        raters=_raters(answers, truth),
    )


def _by_evidence(split: Split, answers: Answers, progress: bool) -> tuple[Tensor, Tensor]:
    shares, classes = answers.shares, split.classes
    if split.holds_images:
        seen = from_images(Split(split.inputs, shares, classes, soft_labels=True), progress)
    else:
        features = split.inputs[:]
        seen = from_features(
            features.mean((2, 3)) if features.ndim == 4 else features, shares, classes
        )
    return weigh(answers, Scales(Votes(shares, classes), seen), classes)


def _clues(answers: Answers, classes: Tensor, labels: Tensor, evidence: Tensor) -> list[Tensor]:
    """What a review may find that errors depend on."""
    (lead, count), signs = class_votes(answers.shares, classes), 2 * labels - 1
    levels = range(1, int(answers.certainty.max()) + 1)
    by_certainty = [(answers.certainty[..., 0] == level) * signs for level in levels]
    return [evidence.clamp_(-4, 4), signs, lead.mul_(-2 * signs).div_(count + 1), *by_certainty]


def leaning(answers: Answers) -> Tensor:
    """Each label's share of yeses, with a tie broken by its first answer."""
    if answers.labels.shape[2] == 1:
        return answers.shares
    first = answers.labels.gather(2, answers.labels.isfinite().byte().argmax(2, keepdim=True))
    return answers.shares.lerp(first[..., 0], 1e-4)


def check_request(
    labels: Tensor, reviewed: Tensor | None, stated_rate: float | None, class_determines: bool
) -> None:
    if len(labels) < LEAST_ROWS:
        raise InputError(
            f"An audit needs {LEAST_ROWS} rows at the least, and hundreds to be of use."
        )
    if labels.isnan().all():
        raise InputError("Every label is unknown, so there is none to audit.")
    check_flip_rate(stated_rate or 0)
    if class_determines and stated_rate is not None:
        raise InputError("If the class determines the concepts, that gives the rate. State one.")
    if reviewed is not None:
        check_same_shape(labels=labels, reviewed=reviewed)
        check_labels(reviewed)
        if (reviewed - labels).isnan().all():
            raise InputError("The review has no truth for any known label. Fill some in.")


def _rates(labels: Tensor, truth: Tensor, total: Callable[[Tensor], Tensor]) -> pd.DataFrame:
    """``total`` adds up by concept or by rater. ``truth`` is the probability of a 1."""
    agreed, count = total(truth * labels), total(labels.isfinite().float())
    ones = total(truth.where(labels.isfinite(), 0))
    missed, added = (ones - agreed).relu(), (total(labels) - agreed).relu()
    rates = {"answers": count.long(), "wrong": (missed + added) / count}
    rates |= {"missed": missed / ones, "added": added / (count - ones)}
    return pd.DataFrame({name: each.numpy() for name, each in rates.items()})


def _raters(answers: Answers, truth: Tensor) -> pd.DataFrame:
    if not (names := answers.rater_names):
        return pd.DataFrame()

    def total(values: Tensor) -> Tensor:
        return answers.raters.flatten().bincount(values.nan_to_num().flatten().double(), len(names))

    raters = _rates(answers.labels, truth[..., None], total).set_axis(pd.Index(names))
    wrong, count = raters["wrong"], raters["answers"]
    others = ((wrong * count).sum() - wrong * count) / (count.sum() - count)
    raters["careless"] = wrong - 2 * (wrong * (1 - wrong) / count) ** 0.5 > 1.5 * others + 0.02
    return raters.sort_values("wrong", ascending=False)


def repair(
    data: ConceptData, *, backbone: str | None = None, progress: bool = True
) -> tuple[ConceptData, Audit]:
    """Audit the training and validation labels together. The test split is never read.

    Args:
        backbone: As in ``audit_table``, whose default it shares for image files. For images
            in memory, such as the toy birds, the default is ``"cnn"``. Features need none.

    Returns:
        The data set with those labels repaired, and the audit, with the training rows first.
    """
    train, val = data.train, data.val
    inputs: Tensor | ImageFiles
    if isinstance(train.inputs, ImageFiles) and isinstance(val.inputs, ImageFiles):
        paths, boxes = train.inputs.paths + val.inputs.paths, train.inputs.boxes + val.inputs.boxes
        inputs = ImageFiles(paths, keep=train.inputs.keep, boxes=boxes)
        backbone = backbone or FROZEN_BACKBONE
    else:
        inputs = torch.cat([train.inputs[:], val.inputs[:]])
        backbone = backbone or SMALL_CNN
    if train.holds_images:
        size = min(data.image_size or CNN_SIZE, CNN_SIZE) if backbone == SMALL_CNN else None
        inputs = evidence_inputs(inputs, backbone, size, progress)
    concepts, classes = (
        torch.cat([train.hardened().concepts, val.hardened().concepts]),
        torch.cat([train.classes, val.classes]),
    )
    answers = None
    if train.answers and val.answers:
        pairs = zip(train.answers[:3], val.answers[:3], strict=True)
        labels, raters, certainty = map(torch.cat, pairs)
        answers = Answers(labels, raters, certainty, train.answers.rater_names)
    audit = audit_split(Split(inputs, concepts, classes, answers=answers), progress)
    for_train, for_val = audit.repaired.split([len(train), len(val)])
    return replace(data, train=train.relabelled(for_train), val=val.relabelled(for_val)), audit
