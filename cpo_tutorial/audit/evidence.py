"""What an image, and the rest of its class, say about a label. Neither sees that label.

Evidence is on the labels' own scale, with yes as +1 and no as −1, ``(n, concepts)``.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from cpo_tutorial._support.devices import best_device, on_device
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.evaluation import answers as model_answers
from cpo_tutorial.models import Architecture, build_model
from cpo_tutorial.models.backbones import SMALL_CNN, frozen_network, usual_size
from cpo_tutorial.training.loop import train_stages
from cpo_tutorial.training.recipe import Recipe

LANDMARKS, ROWS_AT_ONCE, TUNING_ROWS = 1024, 1024, 8192
PENALTIES = torch.logspace(-2, 4, 13, dtype=torch.float64)
FOLDS = 3
CNN_SIZE = 64

OfRows = Callable[[Tensor], Tensor]


def evidence_inputs(
    images: Tensor | ImageFiles,
    backbone: str,
    size: int | None,
    progress: bool,
    precision: str = "auto",
) -> Tensor | ImageFiles:
    """What an audit looks at: a frozen backbone's features, or small images to train on."""
    if isinstance(images, Tensor) and images.ndim == 2:
        return images
    if size is not None and size < 32:
        raise InputError(f"image_size must be 32 pixels or more, not {size}.")
    if backbone == SMALL_CNN:
        if isinstance(images, Tensor):
            return images
        return cached_pixels(
            replace(images, size=size or CNN_SIZE, keep=images.keep and 1.0), progress
        )
    size = size or usual_size(backbone)
    sized = images if isinstance(images, Tensor) else replace(images, size=size)
    return cached_features(
        sized, frozen_network(backbone, size), best_device(), progress, precision
    )


def class_votes(labels: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Among the class's *other* labels for a concept: yeses less noes, and how many."""
    return Votes(labels, classes)[:]


class Votes:
    """``class_votes`` for the rows asked for, so that a large audit need not hold them all."""

    def __init__(self, labels: Tensor, classes: Tensor) -> None:
        self.labels, self.classes = labels, classes
        self.totals = labels.new_zeros(2, int(classes.max()) + 1, labels.shape[1])
        for rows in torch.arange(len(labels)).split(ROWS_AT_ONCE):
            self.totals.index_add_(1, classes[rows], self._own(rows))

    def _own(self, rows: Tensor | slice) -> Tensor:
        labels = self.labels[rows]
        return torch.stack([(2 * labels - 1).nan_to_num(), 1 - labels.isnan().float()])

    def __getitem__(self, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        lead, count = self.totals[:, self.classes[rows]].sub_(self._own(rows))
        return lead, count


def from_features(features: Tensor, labels: Tensor, classes: Tensor) -> list[Tensor]:
    """Two regressions on the features: of the label, and of how it departs from its class.

    Least squares suits flipped labels, whose mean is the true label's, shrunk. It also gives
    each image's answer with that image left out, for the price of one fit.
    """
    votes, usual = Votes(labels, classes), 2 * labels.nanmean(0).nan_to_num(0.5) - 1

    def targets(rows: Tensor) -> Tensor:
        signs, (lead, count) = 2 * labels[rows] - 1, votes[rows]
        return torch.cat([signs - usual, signs - (lead + usual) / (count + 1)], 1)

    plain, departure = _left_out(_kernel_map(features), targets, len(labels)).chunk(2, 1)
    return [plain.add_(usual), departure]


def from_images(split: Split, progress: bool) -> list[Tensor]:
    """The answers of small CNNs, each on the third of the images that it did not train on."""
    concepts, classes = split.concepts.shape[1], int(split.classes.max()) + 1
    names = tuple(map(str, range(concepts))), tuple(map(str, range(classes)))
    architecture = Architecture("cbm", *names, image_size=split.inputs[:1].shape[-1])
    folds = torch.randperm(len(split), generator=stream(0, "folds")) % FOLDS
    evidence = torch.zeros_like(split.concepts)
    for fold in range(FOLDS):
        rest = split.take(folds != fold)
        # The epoch is chosen on training images, so that the fold's labels have no say at all.
        data = ConceptData("fold", rest, rest.take(slice(256)), rest, *names)
        model = on_device(build_model(architecture, seed=fold), best_device())
        recipe = Recipe(loss="bce", epochs=15, batch_size=32, stop_on="loss")
        train_stages(model, data, recipe, fold, names=("concepts",), progress=progress)
        held_out = split.take(folds == fold).inputs
        evidence[folds == fold] = 2 * model_answers(model, held_out).concept_probs - 1
    return [evidence]


def _kernel_map(features: Tensor) -> OfRows:
    """Coordinates whose inner products are a linear plus a Gaussian kernel.

    The Gaussian is measured from a fixed number of landmarks (Nyström's method), so that time
    grows in proportion to the rows.
    """
    deviation, mean = torch.std_mean(features, 0, correction=0)
    scale = deviation.clamp(min=1e-6) * features.shape[1] ** 0.5
    chosen = torch.randperm(len(features), generator=stream(0, "landmarks"))[:LANDMARKS]
    marks = (features[chosen].double() - mean) / scale

    def kernel(rows: Tensor) -> Tensor:
        scaled = (features[rows].double() - mean) / scale
        products = scaled @ marks.T
        halves = scaled.square().sum(1, keepdim=True) / 2 + marks.square().sum(1) / 2
        return (products - halves).exp() + products / 4

    values, vectors = torch.linalg.eigh(kernel(chosen))
    kept = values > 1e-8 * values.max()
    whitening = vectors[:, kept] / values[kept].sqrt()
    return lambda rows: kernel(rows) @ whitening


def _left_out(mapped: OfRows, targets: OfRows, count: int) -> Tensor:
    """Ridge regression's leave-one-out answers, with the best penalty for each column.

    Only a batch of rows is ever held, so memory does not grow with the table.
    """
    batches = torch.randperm(count, generator=stream(0, "batches")).split(ROWS_AT_ONCE)
    gram = cross = torch.zeros(())
    for rows in batches:
        inputs = mapped(rows)
        gram = gram + inputs.T @ inputs
        cross = cross + inputs.T @ targets(rows).nan_to_num().double()
    strength, directions = torch.linalg.eigh(gram)
    projected = directions.T @ cross

    def answers(basis: Tensor, wanted: Tensor, penalty: Tensor) -> Tensor:
        shrink = 1 / (strength[:, None] + penalty)
        own_say = basis**2 @ shrink
        return (basis @ (shrink * projected) - own_say * wanted.nan_to_num()) / (1 - own_say)

    errors = torch.zeros(len(PENALTIES), cross.shape[1])
    for rows in batches[: TUNING_ROWS // ROWS_AT_ONCE]:
        basis, wanted = mapped(rows) @ directions, targets(rows)
        errors += torch.stack(
            [((answers(basis, wanted, p) - wanted) ** 2).nansum(0) for p in PENALTIES]
        )
    found = torch.empty(count, cross.shape[1])
    for rows in batches:
        basis = mapped(rows) @ directions
        found[rows] = answers(basis, targets(rows), PENALTIES[errors.argmin(0)]).float()
    return found
