"""What an image, and the rest of its class, say about a label. Neither sees that label.

Evidence is on the labels' own scale, with yes as +1 and no as −1, ``(n, concepts)``.
"""

from dataclasses import replace

import torch
from torch import Tensor

from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.devices import best_device, on_device
from cpo_tutorial.errors import InputError
from cpo_tutorial.evaluation import predict
from cpo_tutorial.models import Architecture, build_model
from cpo_tutorial.models.backbones import SMALL_CNN, frozen_network, timm_config
from cpo_tutorial.randomness import stream
from cpo_tutorial.training.fit import fit
from cpo_tutorial.training.recipe import Recipe

LANDMARKS = 1024
PENALTIES = torch.logspace(-2, 4, 13, dtype=torch.float64)
FOLDS = 3
CNN_SIZE = 64


def evidence_inputs(
    images: Tensor | ImageFiles,
    backbone: str,
    size: int | None,
    progress: bool,
    precision: str = "auto",
) -> Tensor | ImageFiles:
    """What an audit looks at: a frozen backbone's features, or small images to train on."""
    if size is not None and size < 32:
        raise InputError(f"image_size must be 32 pixels or more, not {size}.")
    if backbone == SMALL_CNN:
        if isinstance(images, Tensor):
            return images
        return cached_pixels(replace(images, size=size or CNN_SIZE, keep=1.0), progress)
    size = size or timm_config(backbone).input_size[-1]
    sized = images if isinstance(images, Tensor) else replace(images, size=size)
    return cached_features(
        sized, frozen_network(backbone, size), best_device(), progress, precision
    )


def class_votes(labels: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Among the class's *other* labels for a concept: yeses less noes, and how many."""
    signs = (2 * labels - 1).nan_to_num()
    empty = labels.new_zeros(int(classes.max()) + 1, labels.shape[1])
    lead, count = (empty.index_add(0, classes, v)[classes] - v for v in (signs, signs.abs()))
    return lead, count


def from_features(features: Tensor, labels: Tensor, classes: Tensor) -> list[Tensor]:
    """Two regressions on the features: of the label, and of how it departs from its class.

    Least squares suits flipped labels, whose mean is the true label's, shrunk. It also gives
    each image's answer with that image left out, for the price of one fit.
    """
    basis, strength = _kernel_basis(features)
    signs = (2 * labels - 1).double()
    lead, count = class_votes(labels, classes)
    usual = signs.nanmean(0).nan_to_num()
    return [
        (_left_out(basis, strength, signs - usual) + usual).float(),
        _left_out(basis, strength, signs - (lead + usual) / (count + 1)).float(),
    ]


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
        fit(model, data, recipe, seed=fold, stages=("concepts",), progress=progress)
        held_out = split.take(folds == fold).inputs
        evidence[folds == fold] = 2 * predict(model, held_out).concept_probs - 1
    return [evidence]


def _kernel_basis(features: Tensor) -> tuple[Tensor, Tensor]:
    """Orthogonal directions for a linear plus a Gaussian kernel, and their squared lengths.

    The Gaussian is measured from a fixed number of landmarks (Nyström's method), so that time
    and memory grow in proportion to the rows.
    """
    scaled = features.double() - features.double().mean(0)
    scaled = scaled / scaled.std(0, correction=0).clamp(min=1e-6) / features.shape[1] ** 0.5
    marks = scaled[torch.randperm(len(scaled), generator=stream(0, "landmarks"))[:LANDMARKS]]

    def kernel(rows: Tensor) -> Tensor:
        return (-(torch.cdist(rows, marks) ** 2) / 2).exp() + rows @ marks.T / 4

    values, vectors = torch.linalg.eigh(kernel(marks))
    kept = values > 1e-8 * values.max()
    mapped = kernel(scaled) @ (vectors[:, kept] / values[kept].sqrt())
    strength, directions = torch.linalg.eigh(mapped.T @ mapped)
    return mapped @ directions, strength


def _left_out(basis: Tensor, strength: Tensor, targets: Tensor) -> Tensor:
    """Ridge regression's leave-one-out answers, with the best penalty for each concept."""
    known, filled = ~targets.isnan(), targets.nan_to_num()
    projected, squares = basis.T @ filled, basis**2
    best, least = torch.zeros_like(filled), filled.new_full(filled.shape[1:], torch.inf)
    for penalty in PENALTIES:
        shrink = 1 / (strength + penalty)
        own_say = (squares @ shrink)[:, None]
        answers = (basis @ (shrink[:, None] * projected) - own_say * filled) / (1 - own_say)
        error = ((answers - filled) ** 2 * known).sum(0)
        best, least = answers.where(error < least, best), least.minimum(error)
    return best
