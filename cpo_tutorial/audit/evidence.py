"""What an image and its class say about a label, without seeing that label.

Nor do they see the labels of the row's *unit*: its copies, and the other images of its group.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from cpo_tutorial._support.devices import best_device, is_cpu_with_bfloat16, on_device
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.progress import progress_bar
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.evaluation import answers as model_answers
from cpo_tutorial.models import Architecture, build_model
from cpo_tutorial.models.backbones import SMALL_CNN, frozen_network, usual_size
from cpo_tutorial.training.loop import Stage
from cpo_tutorial.training.objective import Objective
from cpo_tutorial.training.recipe import Recipe

LANDMARKS, ROWS_AT_ONCE, TUNING_ROWS = 1024, 1024, 6144
PENALTIES = torch.logspace(-2, 4, 13, dtype=torch.float64)
FOLDS, RIDGE_FOLDS = 3, 8
#: With fewer classes, there is nothing to learn of how classes resemble each other.
MANY_CLASSES = 20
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
    device = best_device()
    rounds = precision == "auto" and is_cpu_with_bfloat16(device)
    network = frozen_network(backbone, size, bfloat16=rounds)
    return cached_features(sized, network, device, progress, precision)


class Votes:
    """Among the class's *other* labels for a concept: how many are yes, and how many there are.

    They are worked out for the rows asked for, so that a large audit need not hold them all.
    """

    def __init__(self, labels: Tensor, classes: Tensor, units: Tensor | None = None) -> None:
        self.labels, self.classes, self.left_out = labels, classes, None
        self.totals = self._sums(classes)
        if units is not None:
            self.parts = torch.stack([classes, units]).unique(dim=1, return_inverse=True)[1]
            self.left_out = self._sums(self.parts)

    def _sums(self, numbers: Tensor) -> Tensor:
        sums = self.labels.new_zeros(2, int(numbers.max()) + 1, self.labels.shape[1])
        for rows in torch.arange(len(numbers)).split(ROWS_AT_ONCE):
            sums.index_add_(1, numbers[rows], self._own(rows))
        return sums

    def _own(self, rows: Tensor | slice) -> Tensor:
        labels = self.labels[rows]
        return torch.stack([labels.nan_to_num(), labels.isfinite().float()])

    def __getitem__(self, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
        own = self._own(rows) if self.left_out is None else self.left_out[:, self.parts[rows]]
        yeses, count = self.totals[:, self.classes[rows]].sub_(own)
        return yeses, count


class Evidence(NamedTuple):
    """Each of the ``others`` gives how much likelier than usual a yes is, ``(rows, concepts)``.

    The first of them is the image's. ``departure`` is what the image says beyond its class.
    """

    votes: Votes
    others: list[OfRows]
    departure: OfRows


def gather(split: Split, labels: Tensor, units: Tensor | None, progress: bool) -> Evidence:
    """All the evidence about a split's rows.

    Args:
        labels: Those that may serve as evidence, each from 0 to 1 or NaN.
        units: Each row's unit, numbered from 0, if any has two rows.
    """
    votes, usual = Votes(labels, split.classes, units), labels.nanmean(0).nan_to_num(0.5)
    others = [_from_other_concepts(votes, usual)] if votes.totals.shape[1] >= MANY_CLASSES else []
    if split.holds_images:
        seen = _from_images(
            Split(split.inputs, labels, split.classes, soft_labels=True), units, progress
        )
        sums, counts = Votes(seen.sub_(usual), split.classes).totals
        departure = seen - (sums / counts)[split.classes]
        return Evidence(votes, [seen.__getitem__, *others], departure.__getitem__)
    features = split.inputs[:]
    features = features.mean((2, 3)) if features.ndim == 4 else features

    def targets(rows: Tensor) -> Tensor:
        """The label, and how it departs from its class."""
        yeses, count = votes[rows]
        return torch.cat([labels[rows] - usual, labels[rows] - (yeses + usual) / (count + 1)], 1)

    seen = _left_out(_kernel_map(features), targets, labels.isfinite().any(1), units)
    if others:
        others.append(_from_lookalikes(features, votes, usual))
    from_image, departure = (each.__getitem__ for each in seen.chunk(2, 1))
    return Evidence(votes, [from_image, departure, *others], departure)


def _from_lookalikes(features: Tensor, votes: Votes, usual: Tensor) -> OfRows:
    """A regression from the other classes' mean features to their mean labels."""
    (yeses, count), classes = votes.totals, votes.classes
    sums = features.new_zeros(len(count), features.shape[1]).index_add_(0, classes, features)
    means = _kernel_map(sums / classes.bincount().clamp(min=1)[:, None])
    found = _left_out(means, (yeses / count - usual).__getitem__, count.any(1))
    return lambda rows: found[classes[rows]]


def _from_other_concepts(votes: Votes, usual: Tensor) -> OfRows:
    """A ridge regression from a class's votes on all other concepts, fitted on the other classes.

    With P the inverse of the votes' scatter, a concept's residual is (P v) over P's diagonal. A
    class is taken out of P by the Sherman-Morrison formula.
    """

    def departure(yeses: Tensor, count: Tensor) -> Tensor:
        return (yeses - usual * count) / (count + 1)

    table = departure(*votes.totals)
    strength, directions = torch.linalg.eigh(table.T @ table)

    def predictor(penalty: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        inverse = directions / (strength.relu() + penalty * strength.mean() + 1e-6) @ directions.T
        own = table @ inverse
        own /= (1 - (own * table).sum(1, keepdim=True)).clamp(min=1e-6).sqrt()

        def predict(said: Tensor, classes: Tensor) -> Tensor:
            pushed = said @ inverse + own[classes] * (own[classes] * said).sum(1, keepdim=True)
            return said - pushed / (inverse.diag() + own[classes] ** 2)

        return predict

    every_class, tried = torch.arange(len(table)), map(predictor, torch.logspace(-1, 1.5, 6))
    best = min(tried, key=lambda predict: float((predict(table, every_class) - table).norm()))
    return lambda rows: best(departure(*votes[rows]), votes.classes[rows])


def _from_images(split: Split, units: Tensor | None, progress: bool) -> Tensor:
    """The answers of small CNNs, each on the third of the images that it did not train on."""
    concepts, classes = split.concepts.shape[1], int(split.classes.max()) + 1
    names = tuple(map(str, range(concepts))), tuple(map(str, range(classes)))
    architecture = Architecture("cbm", *names, image_size=split.inputs[:1].shape[-1])
    folds = folds_of(torch.arange(len(split)) if units is None else units, FOLDS)
    evidence = torch.zeros_like(split.concepts)
    for fold in progress_bar(folds.unique().tolist(), "small networks", progress):
        rest = split.take(folds != fold)
        # The epoch is chosen on training images, so that the fold's labels have no say at all.
        data = ConceptData("fold", rest, rest.take(slice(256)), rest, *names)
        model = on_device(build_model(architecture, seed=fold), best_device())
        recipe = Recipe(loss="bce", epochs=15, batch_size=32, stop_on="loss")
        Stage(Objective("concepts", model, recipe, data, prior=None), seed=fold).train(data)
        held_out = split.take(folds == fold).inputs
        evidence[folds == fold] = model_answers(model, held_out).concept_probs
    return evidence


def folds_of(units: Tensor, count: int) -> Tensor:
    if not units.any():
        raise InputError("All the rows are one group, or copies of one image. An audit needs two.")
    return torch.randperm(int(units.max()) + 1, generator=stream(0, "folds"))[units] % count


def _kernel_map(features: Tensor) -> OfRows:
    """Coordinates whose inner products are a linear plus a Gaussian kernel.

    The Gaussian is measured from a fixed number of landmarks (Nyström's method), so that time
    grows in proportion to the rows.
    """
    deviation, mean = torch.std_mean(features, 0, correction=0)
    # As in training, units have no say, nor has a feature that varies only by rounding.
    scale = deviation.where(deviation > 1e-6 * mean.abs(), torch.inf) * features.shape[1] ** 0.5
    chosen = torch.randperm(len(features), generator=stream(0, "landmarks"))[:LANDMARKS]
    marks = (features[chosen].double() - mean) / scale

    def kernel(rows: Tensor) -> Tensor:
        scaled = (features[rows].double() - mean) / scale
        products = scaled @ marks.T
        halves = scaled.square().sum(1, keepdim=True) / 2 + marks.square().sum(1) / 2
        return (products - halves).exp() + products / 4

    values, vectors = torch.linalg.eigh(kernel(chosen))
    kept = values > 1e-6 * values.max()
    whitening = (vectors[:, kept] / values[kept].sqrt()).float()
    return lambda rows: kernel(rows).float() @ whitening


def _left_out(
    mapped: OfRows, targets: OfRows, labelled: Tensor, units: Tensor | None = None
) -> Tensor:
    """Ridge regression's answer for each row, from the other units' rows.

    Least squares suits wrong labels, whose mean is the true label's, shrunk. It also leaves out
    each row for the price of one fit. Each column gets the penalty that predicts it best. Only a
    batch of rows is ever held, so memory does not grow with the table.
    """
    order = torch.randperm(len(labelled), generator=stream(0, "batches"))
    folds = 0 * order if units is None else folds_of(units, RIDGE_FOLDS)[order]
    parts = [order[folds == fold].split(ROWS_AT_ONCE) for fold in folds.unique()]

    def sums(batches: tuple[Tensor, ...]) -> Tensor:
        total = torch.zeros((), dtype=torch.float64)
        for rows in (each[labelled[each]] for each in batches):
            inputs = mapped(rows)
            total = total + inputs.T @ torch.cat([inputs, targets(rows).nan_to_num()], 1)
        return total

    own = [*map(sums, parts)]
    whole, fits = sum(own[1:], start=own[0]), []
    for of_fold in own:
        # Without units there is one fold, and each row is left out by its leverage instead.
        of_others = whole if units is None else whole - of_fold
        gram, cross = of_others.tensor_split([len(whole)], 1)
        strength, directions = torch.linalg.eigh(gram)
        shrink = 1 / (strength.relu()[:, None] + PENALTIES)
        fits.append([each.float() for each in (directions, shrink, directions.T @ cross)])

    def answers(fold: int, rows: Tensor, choices: list[Tensor]) -> Iterator[Tensor]:
        directions, shrink, projected = fits[fold]
        basis, wanted = mapped(rows) @ directions, targets(rows).nan_to_num()
        was_fitted = labelled[rows, None] & (units is None)
        leverage = basis**2 @ shrink * was_fitted
        for choice in choices:
            fitted, say = basis @ (shrink[:, choice] * projected), leverage[:, choice]
            yield (fitted - say * wanted) / (1 - say)

    errors, every = torch.zeros(()), [*torch.arange(len(PENALTIES))[:, None]]
    for fold, batches in enumerate(parts):
        rows = torch.cat(batches)
        rows = rows[labelled[rows]][: TUNING_ROWS // len(parts)]
        wanted = targets(rows)
        errors = errors + torch.stack(
            [((a - wanted) ** 2).nansum(0) for a in answers(fold, rows, every)]
        )
    found = torch.empty(len(labelled), errors.shape[1])
    for fold, batches in enumerate(parts):
        for rows in batches:
            (found[rows],) = answers(fold, rows, [errors.argmin(0)])
    return found
