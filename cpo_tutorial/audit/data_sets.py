"""The repair of a data set's training and validation labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import (
    CNN_SIZE,
    evidence_inputs,
)
from cpo_tutorial.audit.experts import LEAST_IMAGES, MOST_IMAGES, most_telling
from cpo_tutorial.audit.findings import Audit
from cpo_tutorial.audit.labels import audit_split
from cpo_tutorial.audit.review import Review
from cpo_tutorial.data.answers import Answers
from cpo_tutorial.data.choices import choices_in
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.models.backbones import FROZEN_BACKBONE, SMALL_CNN


def repair(
    data: ConceptData,
    *,
    backbone: str | None = None,
    soft: bool = False,
    bounded: bool = True,
    progress: bool = True,
) -> tuple[ConceptData, Audit]:
    """Audit the training and validation labels together. The test split is never read.

    An expert's answers in a split's ``reviewed`` are taken as true, and correct the other labels.

    Args:
        backbone: As in ``audit_table``, whose default it shares for image files. For images
            in memory, such as the toy birds, the default is ``"cnn"``. Features need none.
        soft: Whether each label becomes its posterior probability, and not its likeliest value.
            Unknown training labels then get one too, if their concept has been seen on and off.
        bounded: Whether to change only what flips at the estimated rate can explain, and nothing
            if the labels show none. Without it, a true finding may be erased.

    Returns:
        The data set with those labels repaired, and the audit, with the training rows first.
    """
    both = _audited_rows(data, backbone, progress)
    concepts, answers, rows = both.concepts, both.answers, len(data.train)
    each_answer = answers.labels.transpose(1, 2).flatten(0, 1) if answers else concepts
    columns = Columns(*choices_in(data.concept_names, each_answer), data.groups)
    review = None if both.reviewed is None else Review(both.reviewed)
    audit = audit_split(both, columns, progress, review, bounded=bounded)
    known = audit.labels.isfinite()
    if soft:
        seen_both = (concepts == 0).any(0) & (concepts == 1).any(0)
        known[:rows] |= seen_both
    mended = (_soft_labels(audit) if soft else audit.repaired).where(known, concepts)
    return with_labels(data, mended[:rows], mended[rows:], soft), audit


def images_to_review(
    data: ConceptData, count: int, *, seed: int = 0, backbone: str = FROZEN_BACKBONE
) -> Tensor:
    """The training rows that an expert should label in full, the most telling first.

    Put the answers into the training split's ``reviewed``, and ``repair`` spreads them.
    """
    if not LEAST_IMAGES <= count <= min(len(data.train), MOST_IMAGES):
        raise InputError(
            f"Ask about {LEAST_IMAGES} to {MOST_IMAGES} training images, and no more than there "
            f"are, not {count}."
        )
    train = data.train.hardened()
    features = evidence_inputs(train.inputs, backbone, None, progress=True)[:]
    return most_telling(features.flatten(1).float(), train.concepts, train.classes, count, seed)


def _audited_rows(data: ConceptData, backbone: str | None, progress: bool) -> Split:
    """The training and the validation rows as one split, with the inputs that an audit reads."""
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
    truths = [
        torch.full_like(s.concepts, torch.nan) if s.reviewed is None else s.reviewed
        for s in (train, val)
    ]
    reviewed = torch.cat(truths) if any(each.isfinite().any() for each in truths) else None
    return Split(inputs, concepts, classes, answers=answers, groups=groups, reviewed=reviewed)


def _soft_labels(audit: Audit) -> Tensor:
    """The posterior, but for the cells of a word that the repair had to keep from vanishing."""
    kept = (audit.posterior < 0.5).all(0) & (audit.repaired == 1) & (audit.labels == 1)
    cells = audit.layout.any_of(kept)[:, audit.layout.of_concept]
    return audit.labels.where(cells, audit.posterior.clamp(0, 1))


def with_labels(data: ConceptData, train: Tensor, val: Tensor, soft: bool) -> ConceptData:
    parts = (replace(s, soft_labels=soft or s.soft_labels) for s in (data.train, data.val))
    for_train, for_val = (s.relabelled(new) for s, new in zip(parts, (train, val), strict=True))
    return replace(data, train=for_train, val=for_val)
