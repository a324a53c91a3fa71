"""Scores for predictions. The concept scores leave out labels that are NaN."""

import math

import numpy as np
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_positive, check_same_shape

__all__ = [
    "bernoulli_uncertainty",
    "calibration_error",
    "concept_auc",
    "concept_balanced_accuracy",
    "task_accuracy",
]


def task_accuracy(class_logits: Tensor, classes: Tensor) -> float:
    """The share of images whose highest logit, of ``(batch, classes)``, is their class's.

    It is NaN if there is no image, or if a logit is NaN.
    """
    if class_logits.ndim != 2 or classes.shape != class_logits.shape[:1]:
        raise InputError(
            "Expected class_logits (batch, classes) and classes (batch,), but got "
            f"{tuple(class_logits.shape)} and {tuple(classes.shape)}."
        )
    if not len(classes) or class_logits.isnan().any():
        return math.nan
    return int((class_logits.argmax(1) == classes).sum()) / len(classes)


def concept_auc(logits: Tensor, labels: Tensor) -> float:
    """ROC-AUC of each concept, averaged over the concepts that have both labels.

    It is the chance that an image with the concept outscores one without. A tie counts half.

    Args:
        logits: Concept logits, or any scores in the same order, ``(batch, concepts)``.
        labels: Concept labels, ``(batch, concepts)``.

    Returns:
        NaN if no concept has both labels, or if a known label's logit is NaN.
    """
    check_same_shape(logits=logits, labels=labels)
    check_labels(labels)
    if _any_undefined(logits, labels):
        return math.nan
    # NumPy sorts several times faster than torch does on a CPU.
    columns = (each.detach().cpu().T.double().contiguous().numpy() for each in (logits, labels))
    aucs = []
    for scores, truth in zip(*columns, strict=True):
        on, off = np.sort(scores[truth == 1]), scores[truth == 0]  # Sorted, it searches faster.
        if len(on) and len(off):
            aucs.append(outranked(on, off).sum() / (len(on) * len(off)))
    return float(np.mean(aucs)) if aucs else math.nan


def outranked(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each score, how many of the others lie below it. A tie counts half."""
    others = np.sort(others)
    return (others.searchsorted(scores, "left") + others.searchsorted(scores, "right")) / 2


def concept_balanced_accuracy(logits: Tensor, labels: Tensor) -> float:
    """The mean of each concept's hit rates on 1s and on 0s, at a probability of 0.5.

    This is ROC-AUC after thresholding, which is what the code that the paper builds on
    reports as "concept AUC".
    """
    check_same_shape(logits=logits, labels=labels)
    return math.nan if _any_undefined(logits, labels) else concept_auc(logits > 0, labels)


def reliability(probs: Tensor, labels: Tensor, bins: int = 10) -> tuple[Tensor, Tensor, Tensor]:
    """Sort predictions into equal bins of probability, all concepts together.

    Returns:
        For each bin: the mean probability, the share of labels that are 1, and the bin's
        share of all known labels. The first two are NaN for an empty bin.
    """
    check_same_shape(probs=probs, labels=labels)
    check_labels(labels)
    known = ~labels.isnan()
    probs, labels = probs[known].double(), labels[known].double()
    check_positive("bins", bins)
    if not ((probs >= 0) & (probs <= 1)).all():
        raise InputError("probs must lie from 0 to 1. If they are logits, take their sigmoid.")
    place = (probs * bins).long().clamp(max=bins - 1)
    counts, stated, ones = (place.bincount(w, bins) for w in (None, probs, labels))
    return stated / counts, ones / counts, counts / len(probs)


def calibration_error(probs: Tensor, labels: Tensor, bins: int = 10) -> float:
    """Expected calibration error: the mean gap between stated and observed probability.

    It is NaN if no label is known, or if a known label's probability is NaN.
    """
    check_same_shape(probs=probs, labels=labels)
    if labels.isnan().all() or _any_undefined(probs, labels):
        return math.nan
    stated, observed, weight = reliability(probs, labels, bins)
    return (weight * (stated - observed).abs()).nansum().item()


def validation_score(accuracy: float, auc: float) -> float:
    """The one number by which every method is stopped and tuned.

    The AUC is NaN when no concept has both labels, and the accuracy then stands alone.
    """
    return accuracy if math.isnan(auc) else (accuracy + auc) / 2


def bernoulli_uncertainty(probs: Tensor) -> Tensor:
    """Variance of each concept, scaled so that a coin flip scores 1 (App. G.1).

    Args:
        probs: Concept probabilities, ``(batch, concepts)``.
    """
    return 4 * probs * (1 - probs)


def _any_undefined(scores: Tensor, labels: Tensor) -> bool:
    return bool((scores.isnan().cpu() & ~labels.isnan().cpu()).any())
