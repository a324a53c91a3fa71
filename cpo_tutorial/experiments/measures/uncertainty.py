"""Does a model grow unsure of what it cannot see? App. G, and controls for it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from cpo_tutorial._support.errors import InputError, check_positive
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.augmentation import block, random_block_boxes
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.sets.bird_drawing import PARTS
from cpo_tutorial.data.sets.birds import part_of
from cpo_tutorial.experiments.results import packed
from cpo_tutorial.losses import bce_loss
from cpo_tutorial.metrics import bernoulli_uncertainty, calibration_error, concept_auc, reliability
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.backbones import frozen_network
from cpo_tutorial.running import calibration
from cpo_tutorial.running.predict import predict

SIDES = (0.2, 0.4, 0.6)
#: The changes in uncertainty at which their distribution is reported.
THRESHOLDS = [step / 20 for step in range(-20, 21)]


def under_blocks(
    model: ConceptModel,
    split: Split,
    *,
    sides: Sequence[float] = SIDES,
    temperature: float | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Put a grey square at random on each image, and see how uncertainty changes (Fig. 15).

    Args:
        sides: The squares' sides, as shares of the image's.
        temperature: If given, logits are divided by it, and uncertainty comes from them.

    Returns:
        A row for each ``side``, image and ``concept`` that the model had right before the
        block, with the ``change``. Uncertainty that has no upper bound is first scaled, so
        that all the values seen run from 0 to 1.
    """
    images = split.inputs[:]
    probs, before = _beliefs(model, images, temperature)
    boxes = [random_block_boxes(len(split), s, generator=stream(seed, "blocks")) for s in sides]
    after = torch.stack([_beliefs(model, block(images, b), temperature)[1] for b in boxes])
    low, high = 0.0, 1.0
    if temperature is None:
        low, high = uncertainty_range(model, torch.cat([before[None], after]))
    right = (probs > 0.5) == split.hardened().concepts
    names = pd.Index(model.architecture.concept_names)[right.nonzero()[:, 1].numpy()]
    changes = ((after - before) / (high - low))[:, right].numpy()
    return pd.concat(
        pd.DataFrame({"side": side, "concept": names, "change": change})
        for side, change in zip(sides, changes, strict=True)
    )


def block_summary(changes: pd.DataFrame) -> dict[str, Any]:
    """The result of ``under_blocks`` as one row, with each curve as a JSON list.

    For each side it has the share of changes that are rises, their mean, and the share above
    each of ``THRESHOLDS``. For the middle side it has the share of rises for each concept.
    """
    row: dict[str, Any] = {}
    for side, change in changes.groupby("side")["change"]:
        row[f"rising_{side}"] = float((change > 0).mean())
        row[f"change_{side}"] = float(change.mean())
        row[f"above_{side}"] = packed(float((change > each).mean()) for each in THRESHOLDS)
    middle = changes[changes["side"] == SIDES[1]]
    by_concept = (middle["change"] > 0).groupby(middle["concept"]).mean()
    return row | {"rising_by_concept": packed(by_concept)}


def hidden_parts(
    model: ConceptModel, split: Split, *, temperature: float | None = None
) -> pd.DataFrame:
    """Block each part of each toy bird in turn, and compare its concepts with the others.

    A part is blocked by its bounding box, since its outline would give its shape away. Only
    parts in plain view are blocked, and "others" are the parts that stay in plain view.

    Returns:
        For each ``part``: the mean rise in uncertainty of its concepts (``rise_hidden``) and
        of the others' (``rise_others``), and ``hidden_auc``: the chance that a concept is
        more uncertain when its part is hidden than when another part is. A model that is
        blind to what it cannot see scores 0.5, at any temperature.
    """
    if split.masks is None or split.certainty is None:
        raise InputError("Hiding a part needs part masks, which only the toy birds have.")
    images, names = split.inputs[:], model.architecture.concept_names
    parts = torch.tensor([part_of(name) for name in names])
    own_pixels = (split.masks[:, None] == parts[:, None, None]).flatten(2)
    in_view = split.certainty == 4
    before = _beliefs(model, images, temperature)[1]

    hidden, untouched, after = [], [], []
    for part in parts.unique():
        boxes = _bounding_boxes(split.masks == part)
        covered = (block(torch.zeros_like(images), boxes)[:, :1] > 0).flatten(2)
        usable = in_view[:, parts == part][:, :1] & in_view
        hidden.append(usable & (parts == part))
        untouched.append(usable & ((own_pixels & covered).sum(2) < own_pixels.sum(2) / 10))
        after.append(_beliefs(model, block(images, boxes), temperature)[1])
    is_hidden, is_untouched, unsure = map(torch.stack, (hidden, untouched, after))
    low, high = (0.0, 1.0) if temperature else uncertainty_range(model, unsure)
    rise = (unsure - before) / (high - low)
    labels = is_hidden.float().where(is_hidden | is_untouched, torch.nan).flatten(0, 1)
    return pd.DataFrame(
        {
            "part": PARTS[part],
            "rise_hidden": rise[turn][is_hidden[turn]].mean().item(),
            "rise_others": rise[turn][is_untouched[turn]].mean().item(),
            "hidden_auc": concept_auc(
                unsure.flatten(0, 1)[:, parts == part], labels[:, parts == part]
            ),
        }
        for turn, part in enumerate(parts.unique().tolist())
    )


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The divisor of the concept logits that gives the least BCE. Fit it on validation data."""
    misfit = partial(bce_loss, labels=labels, soft_labels=True)
    return calibration.fit_temperature(logits, misfit, max(int(labels.isfinite().sum()), 1))


def uncertainty_report(
    model: ConceptModel, split: Split, *, temperature: float | None = None
) -> dict[str, Any]:
    """All of this module's measurements as one row, with each curve as a JSON list."""
    split = split.hardened()
    probs, _ = _beliefs(model, split.inputs[:], temperature)
    bins = zip(("stated", "observed", "weight"), reliability(probs, split.concepts), strict=True)
    row: dict[str, Any] = {name: packed(values.tolist()) for name, values in bins}
    row["calibration_error"] = calibration_error(probs, split.concepts)
    row |= block_summary(under_blocks(model, split, temperature=temperature))
    if split.masks is not None:
        by_part = hidden_parts(model, split, temperature=temperature)
        row |= {str(name): by_part[name].mean() for name in by_part.columns.drop("part")}
    return row


def uncertainty_range(model: ConceptModel, seen: Tensor) -> tuple[float, float]:
    """The values that stand for 0 and 1: for ProbCBM, the least and greatest ``seen``."""
    if model.bounded_uncertainty or seen.min() == seen.max():
        return 0.0, 1.0
    return seen.min().item(), seen.max().item()


def _beliefs(model: ConceptModel, images: Tensor, temperature: float | None) -> tuple[Tensor, ...]:
    """Concept probabilities and uncertainties. A frozen backbone sees each image only once."""
    spec = model.architecture
    if spec.frozen_part and not spec.last_stage and images.ndim == 4:
        network = frozen_network(*spec.frozen_part, spec.bfloat16_features)
        images = cached_features(images, network, model.device, progress=False)
    answers = predict(model, images)
    # In single precision, every logit above 17 would have an uncertainty of exactly 0.
    logits = answers.concept_logits.double()
    if temperature is not None:
        check_positive("temperature", temperature)
        logits = logits / temperature
    elif not model.bounded_uncertainty:
        return logits.sigmoid(), answers.uncertainty.double()
    return logits.sigmoid(), bernoulli_uncertainty((-logits.abs()).sigmoid())


def _bounding_boxes(masks: Tensor) -> Tensor:
    """The box around each mask ``(n, size, size)``, with a margin of a pixel."""
    grown = max_pool2d(masks[:, None].float(), 3, stride=1, padding=1)[:, 0]
    spans = torch.stack([grown.amax(1), grown.amax(2)], dim=1)
    start, size = spans.argmax(2), spans.shape[2]
    end = size - spans.flip(2).argmax(2)
    return torch.cat([start, end - start], dim=1) / size
