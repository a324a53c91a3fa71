"""An expert's answers for a few whole images, spread to the images that are like them.

A machine's errors are systematic, so its labels cannot expose one another. Here a Gaussian process
predicts the truth. Its mean weighs the labels, as far as the expert bears them out. Its kernel says
which images should have the same concepts: those of one class, of classes that look alike or are
labelled alike, or that look alike themselves. The expert's answers decide how much each counts.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from cpo_tutorial._support.minimise import minimise
from cpo_tutorial._support.randomness import stream

#: Fewer whole images say too little of the weights. More would make the fit slow.
LEAST_IMAGES, MOST_IMAGES = 20, 500
#: The log-odds at which each of the kernel's weights starts, and around which its prior lies.
START, USUAL = -3.0, -4.0
#: The expert's answers are never taken for quite exact, which keeps the kernel invertible.
JITTER = 1e-3
#: The images to choose from, and how many of the chosen get a second image of their class.
CANDIDATES, PAIRS = 1500, 2
ROWS_AT_ONCE = 2048


class Likeness:
    """The kernel. Each of its views of the images has a linear part and a Gaussian one."""

    def __init__(self, features: Tensor, labels: Tensor, classes: Tensor) -> None:
        self.classes, features = classes, features.float()
        looks, says = _centred(class_means(features, classes)), _centred(_profiles(labels, classes))
        self.of_classes = [looks, normalize(looks), says, normalize(says)]
        self.of_images = _centred(features)
        self.linear, self.gaussian = torch.full((5,), START), torch.full((5,), START)
        self.widths = torch.zeros(5)
        #: For images of one class, for all images, and for an image with itself.
        self.rest = torch.full((3,), START)

    @property
    def parameters(self) -> list[Tensor]:
        return [self.linear, self.gaussian, self.rest, self.widths]

    def views(self, rows: Tensor) -> list[Tensor]:
        return [*(view[self.classes[rows]] for view in self.of_classes), self.of_images[rows]]

    def parts(self, rows: Tensor, others: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Dot products and squared distances, ``(rows, others, views)``, and the shared classes."""
        pairs = [*zip(self.views(rows), self.views(others), strict=True)]
        products = torch.stack([ours @ theirs.T for ours, theirs in pairs], 2)
        distances = torch.stack([torch.cdist(*pair).square() for pair in pairs], 2)
        return products, distances, self.classes[rows, None] == self.classes[others]

    def __call__(self, products: Tensor, distances: Tensor, same_class: Tensor) -> Tensor:
        in_class, everywhere, _ = self.rest.sigmoid()
        near = (-distances * (2 * self.widths.tanh()).exp()).exp()
        smooth = products @ self.linear.sigmoid() + near @ self.gaussian.sigmoid()
        return smooth + in_class * same_class + everywhere

    @property
    def noise(self) -> Tensor:
        return self.rest[2].sigmoid() + JITTER

    def variance(self, rows: Tensor) -> Tensor:
        lengths = torch.stack([view.square().sum(1) for view in self.views(rows)], 1)
        return self(lengths, torch.zeros_like(lengths), torch.ones(len(rows))) + self.noise


def class_means(values: Tensor, classes: Tensor) -> Tensor:
    """Without the unknown values. Each class also gets one row of the overall mean."""
    start = values.nanmean(0).nan_to_num(0.5).expand(int(classes.max()) + 1, -1)
    sums = start.index_add(0, classes, values.nan_to_num())
    return sums / torch.ones_like(sums).index_add(0, classes, values.isfinite().float())


def _profiles(labels: Tensor, classes: Tensor) -> Tensor:
    """How far each class's labels lie from the usual, in deviations, ``(classes, concepts)``."""
    means = class_means(labels, classes)
    return (means - means.mean(0)) / (means.std(0, correction=0) + 0.02)


def _centred(rows: Tensor) -> Tensor:
    rows = rows - rows.mean(0)
    return rows / rows.square().sum(1).mean().sqrt().clamp(min=1e-12)


def whole_images(truth: Tensor) -> Tensor:
    """The rows that a review answers in full, if it is made of such rows. Otherwise none."""
    answered = truth.isfinite()
    rows = answered.all(1).nonzero()[:, 0]
    is_made_of_them = answered[rows].sum() >= 0.9 * answered.sum() and truth.shape[1] > 1
    return rows if is_made_of_them and len(rows) >= LEAST_IMAGES else rows[:0]


def spread(
    features: Tensor, labels: Tensor, classes: Tensor, believed: Tensor, truth: Tensor
) -> Tensor:
    """The probability that each concept is truly there, ``(rows, concepts)``.

    Args:
        believed: The same, as the audit has it from the labels alone.
        truth: The expert's answers, and NaN elsewhere.
    """
    rows = whole_images(truth)
    rows = rows[torch.randperm(len(rows), generator=stream(0, "expert"))[:MOST_IMAGES]]
    kernel, answers = Likeness(features, labels, classes), truth[rows]
    usual, means = labels.nanmean(0).nan_to_num(0.5), class_means(labels, classes)
    profiles, weights = _profiles(labels, classes), torch.zeros(6)

    def clues(rows: Tensor) -> Tensor:
        mean, profile = means[classes[rows]], profiles[classes[rows]]
        of_class = [
            mean - usual,
            profile / 5,
            profile.tanh() / 3,
            (usual - usual.mean()).expand_as(mean),
        ]
        of_image = [(each[rows] - mean).nan_to_num() for each in (labels, believed)]
        return torch.stack([*of_class, *of_image], 2)

    known, parts, level = clues(rows), kernel.parts(rows, rows), answers.mean()

    def whitened() -> tuple[Tensor, Tensor]:
        root = torch.linalg.cholesky(
            (kernel(*parts) + kernel.noise * torch.eye(len(rows))).double()
        )
        misses = (answers - level - known @ weights).double()
        return root, torch.linalg.solve_triangular(root, misses, upper=False)

    def cost() -> Tensor:
        """Minus the log of the answers' likelihood, and of a weak prior on the parameters."""
        root, misses = whitened()
        misfit = misses.square().sum() / 2 + answers.shape[1] * root.diag().log().sum()
        sizes = torch.cat(kernel.parameters[:3])
        prior = (sizes - USUAL).square().sum() / 8 + kernel.widths.square().sum() / 2
        return (misfit.float() + prior + weights.square().sum()) / answers.numel()

    minimise(cost, [each.requires_grad_() for each in (*kernel.parameters, weights)], steps=40)

    @torch.no_grad()
    def probabilities(batch: Tensor) -> Tensor:
        likeness = kernel(*kernel.parts(rows, batch)).double()
        shares = torch.linalg.solve_triangular(root, likeness, upper=False)
        mean = level + clues(batch) @ weights + (shares.T @ misses).float()
        variance = (kernel.variance(batch) - shares.square().sum(0).float()).clamp(min=JITTER)
        return torch.special.ndtr((mean - 0.5) / variance.sqrt()[:, None])

    root, misses = whitened()
    return torch.cat([*map(probabilities, torch.arange(len(labels)).split(ROWS_AT_ONCE))])


def most_telling(
    features: Tensor, labels: Tensor, classes: Tensor, count: int, seed: int
) -> Tensor:
    """Rows to ask about. Each in turn is the one that leaves the least doubt about all the rest."""
    order = torch.randperm(len(labels), generator=stream(seed, "expert"))
    # Each class's first row comes first, so that a rare class is among the candidates.
    is_first = torch.zeros(len(order), dtype=torch.bool)
    is_first[np.unique(classes[order].numpy(), return_index=True)[1]] = True
    rows = torch.cat([order[is_first], order[~is_first]])[: max(CANDIDATES, count)]
    kernel = Likeness(features, labels, classes)
    kernel.linear[-1] = kernel.gaussian[-1] = USUAL - 1  # At first, a class says more than a look.
    doubt, chosen = kernel(*kernel.parts(rows, rows)), torch.zeros(len(rows), dtype=torch.bool)
    asked: list[int] = []
    while len(asked) < count:
        gains = doubt.square().sum(0) / (doubt.diag() + kernel.noise)
        # Two images of one class show whether a class's images share their concepts.
        if len(asked) < 2 * PAIRS and len(asked) % 2:
            gains += gains.max() * (classes[rows] == classes[rows[asked[-1]]])
        asked.append(best := int(gains.masked_fill(chosen, -1).argmax()))
        chosen[best], shared = True, doubt[best].clone()
        doubt.addr_(shared, shared, alpha=-1 / float(shared[best] + kernel.noise))
    return rows[asked]
