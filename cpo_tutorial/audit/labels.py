"""The audit of arrays, and of a data set."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cpo_tutorial.audit.evidence import (
    CNN_SIZE,
    FOLDS,
    class_votes,
    evidence_inputs,
    from_features,
    from_images,
)
from cpo_tutorial.audit.posterior import fit_posterior, wrong_probability
from cpo_tutorial.data.arrays import as_split
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.errors import InputError
from cpo_tutorial.models.backbones import PHOTO_BACKBONE, SMALL_CNN

LEAST_ROWS = 2 * FOLDS


@dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found.

    Attributes:
        flip_rate: The estimated share of labels that are wrong.
        disagreement: The share that the evidence would have guessed otherwise. Where that
            is far above ``flip_rate``, the evidence is weak, and the true rate may lie between.
        labels: As they were given, ``(n, concepts)``.
        p_wrong: Each label's probability of being wrong, and NaN for an unknown one.
        repaired: The labels, with those that are more likely wrong than right turned over.
    """

    flip_rate: float
    disagreement: float
    labels: Tensor
    p_wrong: Tensor
    repaired: Tensor

    @property
    def changed(self) -> Tensor:
        return self.repaired == 1 - self.labels

    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the concept of every known label, most suspect first."""
        rows, concepts = (~self.labels.isnan()).numpy().nonzero()
        order = np.argsort(-self.p_wrong.numpy()[rows, concepts], kind="stable")
        return rows[order], concepts[order]

    def __repr__(self) -> str:
        known = int((~self.labels.isnan()).sum())
        return (
            f"Estimated flip rate: {self.flip_rate:.3f}. "
            f"The evidence disagrees with {self.disagreement:.1%} of the labels.\n"
            f"The repair changes {int(self.changed.sum()):,} of {known:,} known labels."
        )


def audit_labels(features: Any, concepts: Any, classes: Any) -> Audit:
    """Estimate the flip rate, and each label's probability of being wrong.

    Args:
        features: Numbers that describe each image, ``(n, width)``. They must not come from a
            network that was trained on these labels.
        concepts: The labels, each 0, 1 or NaN, ``(n, concepts)``.
        classes: Numbers or names, ``(n,)``.

    Example:
        >>> size = torch.linspace(0, 1, 200)[:, None]
        >>> large = (size > 0.5).float()
        >>> large[3] = 1
        >>> audit_labels(size, large, ["a", "b"] * 100).changed.nonzero()
        tensor([[3, 0]])
    """
    return audit_split(as_split(features, concepts, classes)[0], progress=False)


def audit_split(split: Split, progress: bool) -> Audit:
    """The audit of features or, through small CNNs, of images."""
    labels = split.concepts
    if len(split) < LEAST_ROWS:
        raise InputError(
            f"An audit needs {LEAST_ROWS} rows at the least, and hundreds to be of use."
        )
    if labels.isnan().all():
        raise InputError("Every label is unknown, so there is none to audit.")
    if split.holds_images:
        evidence = from_images(split, progress)
    else:
        evidence = from_features(_flat(split.inputs[:]), labels, split.classes)
    rates, logits = fit_posterior(labels, *class_votes(labels, split.classes), evidence)
    p_wrong = wrong_probability(labels, logits, rates)
    known = ~labels.isnan()
    return Audit(
        flip_rate=rates.expand_as(labels)[known].mean().item(),
        disagreement=((logits > 0) != labels)[known].float().mean().item(),
        labels=labels,
        p_wrong=p_wrong,
        repaired=torch.where(p_wrong > 0.5, 1 - labels, labels),
    )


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
        backbone = backbone or PHOTO_BACKBONE
    else:
        inputs = torch.cat([train.inputs[:], val.inputs[:]])
        backbone = backbone or SMALL_CNN
    if train.holds_images:
        size = min(data.image_size or CNN_SIZE, CNN_SIZE) if backbone == SMALL_CNN else None
        inputs = evidence_inputs(inputs, backbone, size, progress)
    concepts, classes = (
        torch.cat([train.concepts, val.concepts]),
        torch.cat([train.classes, val.classes]),
    )
    audit = audit_split(Split(inputs, concepts, classes), progress)
    for_train, for_val = audit.repaired.split([len(train), len(val)])
    train, val = replace(train, concepts=for_train), replace(val, concepts=for_val)
    return replace(data, train=train, val=val), audit


def _flat(features: Tensor) -> Tensor:
    return features.mean((2, 3)) if features.ndim == 4 else features
