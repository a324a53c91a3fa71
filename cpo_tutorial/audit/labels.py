"""The audit of arrays, and of a data set."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_same_shape
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import (
    CNN_SIZE,
    FOLDS,
    ROWS_AT_ONCE,
    Votes,
    evidence_inputs,
    gather,
)
from cpo_tutorial.audit.findings import Audit, rates
from cpo_tutorial.audit.posterior import Weighed, at_rate, by_class, has_second_opinions, weigh
from cpo_tutorial.audit.review import calibrate, is_a_sample, possible_values
from cpo_tutorial.data.answers import Answers
from cpo_tutorial.data.arrays import as_matrix, as_split
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.splitting import units_of
from cpo_tutorial.losses import check_flip_rate
from cpo_tutorial.models.backbones import FROZEN_BACKBONE, SMALL_CNN
from cpo_tutorial.data.choices import choices_in

LEAST_ROWS = 2 * FOLDS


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
    return audit_split(split, columns, False, truth, flip_rate, class_determines)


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
    heard = answers
    if silent is not None:
        # A concept with no other labels has no training rows for these to leak into.
        silent = silent[:, None] & labels[~silent].isfinite().any(0)
        heard = answers._replace(labels=answers.labels.where(~silent[..., None], torch.nan))
    if class_determines:
        weighed = by_class(columns, heard, split.classes)
    else:
        evidence = gather(split, heard.shares, _units(split), progress)
        weighed = weigh(columns, heard, evidence, split.classes)
        del evidence
    posterior, odds, against = _judged(weighed, answers, columns, given)
    del weighed, heard

    p_wrong, counts = odds.double().sigmoid_(), odds.isfinite().sum(1)
    several = has_second_opinions(answers)
    grounds = "classes" if class_determines else "raters" if several else "evidence"
    least = most = explained = p_wrong.nansum(1)
    if grounds == "evidence":
        # Every label may be right, if the images are unusual in ways that the evidence misses.
        least, most = 0 * most, most.maximum((against > 0).sum(1))
        if most.sum() > 1.5 * explained.sum() + counts.sum() / 500:
            grounds = "nothing"
    if stated_rate is not None:
        p_wrong = at_rate(against if grounds == "nothing" else odds, stated_rate)
        grounds, least, most = "stated", *[p_wrong.nansum(1)] * 2
    span = float(least.sum() / counts.sum()), float(most.sum() / counts.sum())
    doubt = p_wrong
    if grounds in ("evidence", "nothing"):
        # Of what mistakes do not explain, we cannot say whether the label or the evidence errs.
        unexplained = (1 - explained / most).nan_to_num()[:, None] if grounds == "evidence" else 1
        doubt = p_wrong.maximum(against.sigmoid() * unexplained / 2)

    if reviewed is not None:
        possible = possible_values(columns, reviewed)
        posterior = columns.shares(posterior.clamp(min=1e-30) * possible)
        checked = 1 - columns.total(given * possible)
        checked[(checked == 0) & (columns.total(possible) > 1)] = torch.nan
        if is_a_sample(checked, int(counts.sum())):
            clues = _clues(answers, columns, split.classes, given, against)
            doubt, span = calibrate(doubt, clues, checked)
            grounds, p_wrong, most = "review", doubt, doubt.nansum(1)
        p_wrong, doubt = (each.where(checked.isnan(), checked) for each in (p_wrong, doubt))

    words, repaired = len(columns.of_concept), torch.empty_like(given)
    by_word = doubt[columns.of_concept]
    # In batches, since each of these tensors is as large as the whole posterior.
    for rows in torch.arange(given.shape[1]).split(ROWS_AT_ONCE):
        said, found = given[:, rows], posterior[:, rows]
        instead = columns.shares(found.clamp(min=1e-30) * (1 - said)).nan_to_num_()
        moved = columns.spread(p_wrong[:, rows].float())
        found = (said * (1 - moved) + instead * moved).where(said.isfinite(), found)
        posterior[:, rows], repaired[:, rows] = found, columns.likeliest(found + 1e-6 * said)
        by_word[:, rows] *= said[:words] + instead[:words]
    if reviewed is not None:
        repaired = possible.where(columns.spread(columns.total(possible) == 1), repaired)
    guarded = ((columns.of_concept.bincount() > 1) | keep_yes_and_no)[:, None]
    _restore_erased(
        columns, given, repaired, guarded if reviewed is None else guarded & checked.isnan()
    )
    rate = float(p_wrong.nansum() / counts.sum())
    confirmed = 0.0 if reviewed is None else float(checked.nansum() / counts.sum())
    disagreement = float((against > 0).sum() / counts.sum())
    del odds, against, p_wrong, doubt
    tables = rates(columns, answers, given, posterior, most / counts)
    del given
    return Audit(
        flip_rate=rate,
        disagreement=disagreement,
        labels=labels,
        p_wrong=by_word.T,
        repaired=columns.concepts(repaired),
        posterior=columns.concepts(posterior),
        rate_range=(min(max(span[0], confirmed), rate), max(span[1], rate)),
        grounds=grounds,
        words=columns,
        **tables,
    )


def _units(split: Split) -> Tensor | None:
    numbers, names = pd.factorize(units_of(split))
    return torch.tensor(numbers) if 1 < len(names) < len(split) else None


def _judged(
    weighed: Weighed, answers: Answers, columns: Columns, given: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The posterior, and two log-odds against each label: in it, and by the evidence alone.

    The second sets the label against its strongest rival, so it is above 0 if that would win.
    """
    posterior = torch.empty_like(given)
    odds, against = torch.empty(2, len(columns), given.shape[1])
    for rows in torch.arange(given.shape[1]).split(ROWS_AT_ONCE):
        (prior, said), label = weighed(rows, answers.take(rows)), given[:, rows]
        chances = columns.softmax((prior + said).double()).clamp(min=1e-300)
        posterior[:, rows] = chances.float()
        wrong, right = (columns.total(chances * each) for each in (1 - label, label))
        odds[:, rows] = (wrong.log() - right.log()).float()
        against[:, rows] = columns.most(prior - 1e9 * label) - columns.total(prior * label)
    return posterior, odds, against


def _restore_erased(columns: Columns, given: Tensor, repaired: Tensor, guarded: Tensor) -> None:
    """In place. A value that would vanish keeps those of its cells that are ``guarded``."""
    while True:  # To restore one value can take the last cell from another.
        erased = columns.total(given * (repaired.nansum(1, keepdim=True) == 0)) > 0
        if not (erased := erased & guarded).any():
            return
        torch.where(columns.spread(erased), given, repaired, out=repaired)


def _clues(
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
    return [against.clamp(-4, 4), has_word, 2 * dissent / (count + 1), *by_certainty]


def _leaning(answers: Answers) -> Tensor:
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


def repair(
    data: ConceptData, *, backbone: str | None = None, soft: bool = False, progress: bool = True
) -> tuple[ConceptData, Audit]:
    """Audit the training and validation labels together. The test split is never read.

    Args:
        backbone: As in ``audit_table``, whose default it shares for image files. For images
            in memory, such as the toy birds, the default is ``"cnn"``. Features need none.
        soft: Whether each label becomes its posterior probability, and not its likeliest value.
            Unknown training labels then get one too, if their concept has been seen on and off.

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
    concepts = torch.cat([train.hardened().concepts, val.hardened().concepts])
    answers, groups = None, None
    if train.answers and val.answers:
        pairs = zip(train.answers[:3], val.answers[:3], strict=True)
        labels, raters, certainty = map(torch.cat, pairs)
        answers = Answers(labels, raters, certainty, train.answers.rater_names)
    if train.groups is not None and val.groups is not None:
        groups = np.concatenate([train.groups, val.groups])
    classes = torch.cat([train.classes, val.classes])
    both = Split(inputs, concepts, classes, answers=answers, groups=groups)
    each_answer = answers.labels.transpose(1, 2).flatten(0, 1) if answers else concepts
    audit = audit_split(
        both, Columns(*choices_in(data.concept_names, each_answer), data.groups), progress
    )
    known = audit.labels.isfinite()
    if soft:
        seen_both = (concepts == 0).any(0) & (concepts == 1).any(0)
        known[: len(train)] |= seen_both
    mended = (_soft_labels(audit) if soft else audit.repaired).where(known, concepts)
    return with_labels(data, mended[: len(train)], mended[len(train) :], soft), audit


def _soft_labels(audit: Audit) -> Tensor:
    """The posterior, but for the cells of a word that the repair had to keep from vanishing."""
    kept = (audit.posterior < 0.5).all(0) & (audit.repaired == 1) & (audit.labels == 1)
    cells = audit.layout.any_of(kept)[:, audit.layout.of_concept]
    return audit.labels.where(cells, audit.posterior.clamp(0, 1))


def with_labels(data: ConceptData, train: Tensor, val: Tensor, soft: bool) -> ConceptData:
    parts = (replace(s, soft_labels=soft or s.soft_labels) for s in (data.train, data.val))
    for_train, for_val = (s.relabelled(new) for s, new in zip(parts, (train, val), strict=True))
    return replace(data, train=for_train, val=for_val)
