"""The audit, from top to bottom: weigh the witnesses, estimate the rate, and infer the labels."""

from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_same_shape
from cpo_tutorial.audit.beliefs import Beliefs
from cpo_tutorial.audit.classes import doubted_classes, named_classes
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import FOLDS, gather
from cpo_tutorial.audit.experts import spread, whole_images
from cpo_tutorial.audit.findings import Audit, rates
from cpo_tutorial.audit.posterior import by_class, has_second_opinions, weigh
from cpo_tutorial.audit.review import Review
from cpo_tutorial.audit.signs import read_signs
from cpo_tutorial.audit.spot_checks import CellNames
from cpo_tutorial.data.answers import Answers
from cpo_tutorial.data.arrays import as_split, in_one_order
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.data.matrices import as_matrix, with_columns
from cpo_tutorial.data.splitting import units_of
from cpo_tutorial.losses import check_flip_rate

#: Two for each of the small networks' folds.
LEAST_ROWS = 2 * FOLDS
#: The first answer's extra say, which is too little to outweigh another answer.
TIE_BREAK = 1e-4


def audit_labels(
    features: Any,
    concepts: Any,
    classes: Any,
    *,
    reviewed: Any = None,
    flip_rate: float | None = None,
    class_determines: bool = False,
    groups: Any = None,
) -> Audit:
    """Estimate the flip rate, and each label's probability of being wrong.

    Data frames and series are matched by their indexes. The results are in the features' order.

    Args:
        features: Numbers that describe each image, ``(n, width)``. They must not come from a
            network that was trained on these labels.
        concepts: The labels, each 0, 1 or NaN, ``(n, concepts)`` or ``(n, concepts, raters)``.
        classes: Numbers or names, ``(n,)``.
        reviewed: The truth where a person has checked, and NaN elsewhere, ``(n, concepts)``.
            An audit's ``to_review`` says which to check. Leave ``concepts`` as they were then.
        flip_rate: The share of labels that are wrong, if you know it.
        class_determines: Whether all images of a class truly have the same concepts.
        groups: For each row, its patient or the like. A group's rows do not vouch for each other.

    Example:
        >>> size = torch.linspace(0, 1, 200)[:, None]
        >>> large = (size > 0.5).float()
        >>> large[3] = 1
        >>> audit_labels(size, large, ["a", "b"] * 100).changed.nonzero()
        tensor([[3, 0]])
    """
    if isinstance(reviewed, pd.DataFrame) and isinstance(concepts, pd.DataFrame):
        reviewed = with_columns(reviewed, [*map(str, concepts.columns)], "reviewed")
    given = dict(features=features, concepts=concepts, classes=classes, groups=groups)
    index, parts = in_one_order(**given, reviewed=reviewed)
    reviewed = parts.pop("reviewed")
    review = None if reviewed is None else Review(as_matrix("reviewed", reviewed, (2,)))
    split, class_names = as_split(index, **parts)
    columns = Columns.yes_or_no(split.concepts.shape[1])
    found = audit_split(
        split,
        columns,
        progress=False,
        review=review,
        stated_rate=flip_rate,
        class_determines=class_determines,
    )
    images = range(len(split)) if index is None else index.tolist()
    return replace(found, classes=named_classes(found.classes, images, class_names))


def audit_split(
    split: Split,
    columns: Columns,
    progress: bool,
    review: Review | None = None,
    stated_rate: float | None = None,
    class_determines: bool = False,
    silent: Tensor | None = None,
    names: CellNames | None = None,
    bounded: bool = True,
) -> Audit:
    """The audit of features or, through small CNNs, of images.

    Args:
        silent: Rows that are judged, but whose labels are no evidence about the others.
        names: Of the columns and the rows, which order the spot checks. The default numbers them.
        bounded: Without it, every label gets its likeliest value, whatever the rate allows.
    """
    answers = split.answers or Answers.of(split.hardened().concepts)
    given = columns.likeliest(columns.values(_leaning(answers)))
    labels = columns.concepts(given)
    check_request(labels, review and review.truth, stated_rate, class_determines)
    names = names or (range(len(columns)), range(len(split)))

    heard = answers if silent is None else _silenced(answers, labels, silent)
    if class_determines:
        weighed, doubted = by_class(columns, heard, split.classes), pd.DataFrame({"row": []})
    else:
        evidence = gather(split, heard.shares, _units(split), progress)
        weighed = weigh(columns, heard, evidence, split.classes)
        doubted = doubted_classes(labels, split.classes, evidence)
        del evidence
    is_heard = torch.ones(len(split), dtype=torch.bool) if silent is None else ~silent
    beliefs = Beliefs(columns, answers, given, weighed, is_heard)
    signs_in = partial(read_signs, columns, answers, given, weighed)
    signs = signs_in(is_heard.nonzero()[:, 0])
    silent_signs = None if silent is None else signs_in(silent.nonzero()[:, 0])
    spreads = review and split.inputs.ndim == 2 and len(whole_images(review.truth))
    shares = heard.shares if spreads else None
    del weighed, heard, signs_in  # The evidence is several times as large as the labels.

    grounds = "raters" if has_second_opinions(answers) else "evidence"
    beliefs.estimate_rate("classes" if class_determines else grounds, signs, stated_rate)
    if review:
        believed = None if shares is None else columns.concepts(beliefs.posterior)
        beliefs.take_review(review, names, answers, split.classes)
        if shares is not None and believed is not None:
            # A label that was mended after its review must not vouch for the others.
            shares = (
                shares if review.seen is None else shares.where(review.seen.isnan(), review.seen)
            )
            beliefs.take_spread(
                spread(split.inputs[:], shares, split.classes, believed, review.truth)
            )
    if bounded:
        beliefs.bound(split.classes, torch.tensor(doubted["row"].tolist(), dtype=torch.long))
    repaired, p_wrong = beliefs.infer_labels(keep_yes_and_no=bounded)

    rate, rate_range = beliefs.rate(), beliefs.rate_range()
    disagreement, grounds = beliefs.share(beliefs.against > 0), beliefs.grounds
    posterior, most_wrong = beliefs.posterior, beliefs.most / beliefs.counts
    del beliefs
    tables = rates(columns, answers, given, posterior, most_wrong)
    del given
    return Audit(
        flip_rate=rate,
        disagreement=disagreement,
        labels=labels,
        p_wrong=p_wrong.T,
        repaired=columns.concepts(repaired),
        posterior=columns.concepts(posterior),
        rate_range=rate_range,
        grounds=grounds,
        classes=doubted,
        signs=signs,
        silent_signs=silent_signs,
        words=columns,
        names=names,
        reviewed=review and review.truth,
        **tables,
    )


def _silenced(answers: Answers, labels: Tensor, rows: Tensor) -> Answers:
    """A concept with no other labels keeps these, since it has no training rows to leak into."""
    silent = rows[:, None] & labels[~rows].isfinite().any(0)
    return answers._replace(labels=answers.labels.where(~silent[..., None], torch.nan))


def _units(split: Split) -> Tensor | None:
    numbers, names = pd.factorize(units_of(split))
    return torch.tensor(numbers) if 1 < len(names) < len(split) else None


def _leaning(answers: Answers) -> Tensor:
    """Each label's share of yeses, with a tie broken by its first answer."""
    if answers.labels.shape[2] == 1:
        return answers.shares
    first = answers.labels.gather(2, answers.labels.isfinite().byte().argmax(2, keepdim=True))
    return answers.shares.lerp(first[..., 0], TIE_BREAK)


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
