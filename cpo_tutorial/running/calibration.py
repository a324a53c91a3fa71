"""From a model's logits to probabilities that mean what they say, fitted on validation labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, cross_entropy

from cpo_tutorial._support.minimise import minimise
from cpo_tutorial.data.choices import choices_in
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.evaluation import answers
from cpo_tutorial.models import ConceptModel


@dataclass(frozen=True)
class Calibration:
    """Platt scaling (Platt, 1999) of each concept, and of the class that the model chooses.

    Attributes:
        slopes/biases: Of each concept's logit.
        choices: For each concept, the number of its choice. The words of one column are one
            choice, and share a softmax. Any other concept is a choice by itself.
        optional: For each choice, whether "none of these" is an answer too.
        temperature: Of the classes' softmax.
        class_slope/class_bias: Of the chosen class's log-odds in that softmax. They make up for
            classes that training never showed, for which a temperature cannot.
    """

    slopes: list[float]
    biases: list[float]
    choices: list[int]
    optional: list[bool]
    temperature: float = 1.0
    class_slope: float = 1.0
    class_bias: float = 0.0

    @classmethod
    def none(cls, concepts: int) -> "Calibration":
        return cls([1.0] * concepts, [0.0] * concepts, [*range(concepts)], [True] * concepts)

    def class_prob(self, logits: Tensor, chosen: Tensor) -> Tensor:
        """The chance that the ``chosen`` class is right, ``(batch, 1)`` like it."""
        odds = _log_odds(logits / self.temperature, chosen)
        return (self.class_slope * odds + self.class_bias).sigmoid()

    def concept_probs(self, logits: Tensor, corrections: Tensor | None = None) -> Tensor:
        """A correction settles its concept, and the other words of its column share the rest."""
        scaled = logits * logits.new_tensor(self.slopes) + logits.new_tensor(self.biases)
        if corrections is None:
            return _softmax(scaled, self.choices, self.optional)
        settled = scaled.where(corrections.isnan(), 1e4 * (2 * corrections - 1))
        probs = _softmax(settled, self.choices, self.optional)
        return probs.where(corrections.isnan(), corrections)

    def decisions(self, probs: Tensor) -> Tensor:
        """Whether each concept is the likeliest answer to its choice."""
        index = torch.tensor(self.choices).expand_as(probs)
        none = 1 - probs.new_zeros(len(probs), len(self.optional)).scatter_add(1, index, probs)
        return probs >= none.scatter_reduce(1, index, probs, "amax").gather(1, index)


def calibration_of(model: ConceptModel, val: Split, columns_from: ConceptData) -> Calibration:
    """Fit a model's probabilities to the validation labels. Its logits stay as they are.

    Args:
        columns_from: The data before any noise, which can give a column two words at once.
    """
    labels = torch.cat([columns_from.train.concepts, columns_from.val.concepts])
    choices, optional = choices_in(columns_from.concept_names, labels)
    concept_logits, class_logits, _ = answers(model, val.inputs)
    slopes, biases = _platt(concept_logits, val.concepts, choices, optional)

    # As in Platt's method, smoothing keeps a split with no mistake from giving certainty.
    misfit = partial(cross_entropy, target=val.classes, label_smoothing=1 / (len(val) + 2))
    temperature = fit_temperature(class_logits, misfit, len(val))
    chosen = class_logits.argmax(1, keepdim=True)
    right = (chosen == val.classes[:, None]).float()
    (slope,), (bias,) = _platt(_log_odds(class_logits / temperature, chosen), right, [0], [True])
    return Calibration(slopes, biases, choices, optional, temperature, slope, bias)


def fit_temperature(logits: Tensor, misfit: Callable[[Tensor], Tensor], labels: int) -> float:
    """The divisor of the logits with the least ``misfit``, a mean over so many ``labels``.

    A prior that is worth one label holds it near 1.
    """
    log_temperature = torch.zeros((), requires_grad=True)

    def cost() -> Tensor:
        return misfit(logits / log_temperature.exp()) + log_temperature**2 / (2 * labels)

    minimise(cost, [log_temperature], steps=30)
    return log_temperature.exp().item()


def _platt(
    logits: Tensor, labels: Tensor, choices: list[int], optional: list[bool]
) -> tuple[list[float], list[float]]:
    known, concepts = labels.isfinite().float(), labels.shape[1]
    # One more label, of a half, keeps a split with no mistake from giving certainty.
    targets = (labels.nan_to_num() * known.sum() + 0.5) / (known.sum() + 1)
    shared, own = (torch.zeros(2, n, requires_grad=True) for n in (1, concepts))

    def cost() -> Tensor:
        log_slopes, biases = shared + own
        probs = _softmax(logits * log_slopes.exp() + biases, choices, optional)
        misfit = binary_cross_entropy(probs.clamp(1e-7, 1 - 1e-7), targets, known, reduction="sum")
        # Concepts share one slope and bias until their own labels say otherwise.
        return (misfit + 4 * own.square().sum() + shared.square().sum() / 2) / len(labels)

    minimise(cost, [shared, own], steps=60)
    log_slopes, biases = (shared + own).detach()
    return log_slopes.exp().tolist(), biases.tolist()


def _log_odds(logits: Tensor, chosen: Tensor) -> Tensor:
    others = logits.scatter(1, chosen, -1e4).logsumexp(1, keepdim=True)
    return logits.gather(1, chosen) - others


def _softmax(logits: Tensor, choices: list[int], optional: list[bool]) -> Tensor:
    """Within each choice. "None" has a logit of 0, so for a lone concept this is the sigmoid."""
    index = torch.tensor(choices, device=logits.device).expand_as(logits)
    none = logits.new_tensor(optional).log().expand(len(logits), -1)
    top = none.scatter_reduce(1, index, logits.detach(), "amax")
    weights = (logits - top.gather(1, index)).exp()
    return weights / (none - top).exp().scatter_add(1, index, weights).gather(1, index)
