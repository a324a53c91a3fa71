"""The audit, from top to bottom: weigh the witnesses, estimate the rate, and infer the labels."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_same_shape
from cpo_tutorial.audit.beliefs import Beliefs
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import FOLDS, gather
from cpo_tutorial.audit.findings import Audit, rates
from cpo_tutorial.audit.posterior import Weighed, by_class, has_second_opinions, weigh
from cpo_tutorial.data.answers import Answers
from cpo_tutorial.data.arrays import as_matrix, as_split
from cpo_tutorial.data.dataset import Split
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

    Args:
        features: Numbers that describe each image, ``(n, width)``. They must not come from a
            network that was trained on these labels.
        concepts: The labels, each 0, 1 or NaN, ``(n, concepts)`` or ``(n, concepts, raters)``.
        classes: Numbers or names, ``(n,)``.
        reviewed: The truth where a person has checked, and NaN elsewhere, ``(n, concepts)``.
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
    truth = None if reviewed is None else as_matrix("reviewed", reviewed, (2,))
    split = as_split(features, concepts, classes, groups)[0]
    columns = Columns.yes_or_no(split.concepts.shape[1])
    return audit_split(
        split,
        columns,
        progress=False,
        reviewed=truth,
        stated_rate=flip_rate,
        class_determines=class_determines,
    )


def audit_split(
    split: Split,
    columns: Columns,
    progress: bool,
    reviewed: Tensor | None = None,
    stated_rate: float | None = None,
    class_determines: bool = False,
    silent: Tensor | None = None,
    keep_yes_and_no: bool = False,
) -> Audit:
    """The audit of features or, through small CNNs, of images.

    Args:
        silent: Rows that are judged, but whose labels are no evidence about the others.
        keep_yes_and_no: Whether a yes-or-no column must keep both values. A word is always kept.
    """
    answers = split.answers or Answers.of(split.hardened().concepts)
    given = columns.likeliest(columns.values(_leaning(answers)))
    labels = columns.concepts(given)
    check_request(labels, reviewed, stated_rate, class_determines)

    heard = answers if silent is None else _silenced(answers, labels, silent)
    weighed = _weigh_witnesses(split, columns, heard, class_determines, progress)
    beliefs = Beliefs(columns, answers, given, weighed)
    del weighed, heard  # The evidence is several times as large as the labels.

    grounds = "raters" if has_second_opinions(answers) else "evidence"
    beliefs.estimate_rate("classes" if class_determines else grounds, stated_rate)
    if reviewed is not None:
        beliefs.take_review(reviewed, answers, split.classes)
    repaired, p_wrong = beliefs.infer_labels(keep_yes_and_no)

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
        words=columns,
        **tables,
    )


def _silenced(answers: Answers, labels: Tensor, rows: Tensor) -> Answers:
    """A concept with no other labels keeps these, since it has no training rows to leak into."""
    silent = rows[:, None] & labels[~rows].isfinite().any(0)
    return answers._replace(labels=answers.labels.where(~silent[..., None], torch.nan))


def _weigh_witnesses(
    split: Split, columns: Columns, heard: Answers, class_determines: bool, progress: bool
) -> Weighed:
    if class_determines:
        return by_class(columns, heard, split.classes)
    evidence = gather(split, heard.shares, _units(split), progress)
    return weigh(columns, heard, evidence, split.classes)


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
