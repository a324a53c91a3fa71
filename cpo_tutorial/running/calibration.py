"""From a model's logits to probabilities that mean what they say, fitted on validation labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, cross_entropy

from cpo_tutorial._support.minimise import minimise
from cpo_tutorial.data.dataset import Split, group_numbers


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


def fit_calibration(
    concept_logits: Tensor,
    class_logits: Tensor,
    val: Split,
    choices: list[int],
    optional: list[bool],
) -> Calibration:
    slopes, biases = _platt(concept_logits, val.concepts, choices, optional)
    log_temperature, count = torch.zeros((), requires_grad=True), len(val)

    def cost() -> Tensor:
        scaled = class_logits / log_temperature.exp()
        misfit = cross_entropy(scaled, val.classes, label_smoothing=1 / (count + 2))
        return misfit + log_temperature**2 / (2 * count)

    minimise(cost, [log_temperature], steps=30)
    temperature, chosen = log_temperature.exp().item(), class_logits.argmax(1, keepdim=True)
    odds, right = _log_odds(class_logits / temperature, chosen), chosen == val.classes[:, None]
    (slope,), (bias,) = _platt(odds, right.float(), [0], [True])
    return Calibration(slopes, biases, choices, optional, temperature, slope, bias)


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


def choices_in(concept_names: Sequence[str], labels: Tensor) -> tuple[list[int], list[bool]]:
    """A group is one choice if no row of the ``labels`` has two of its concepts."""
    groups = group_numbers(concept_names)
    choices = torch.zeros_like(groups)
    optional: list[bool] = []
    for group in groups.unique():
        members = (groups == group).nonzero()[:, 0]
        exclusive = len(members) > 1 and labels[:, members].nansum(1).max() < 1.001
        for choice in [members] if exclusive else members.split(1):
            choices[choice] = len(optional)
            optional.append(not exclusive or bool((labels[:, choice].sum(1) < 0.999).any()))
    return choices.tolist(), optional


def _softmax(logits: Tensor, choices: list[int], optional: list[bool]) -> Tensor:
    """Within each choice. "None" has a logit of 0, so for a lone concept this is the sigmoid."""
    index = torch.tensor(choices, device=logits.device).expand_as(logits)
    none = logits.new_tensor(optional).log().expand(len(logits), -1)
    top = none.scatter_reduce(1, index, logits.detach(), "amax")
    weights = (logits - top.gather(1, index)).exp()
    return weights / (none - top).exp().scatter_add(1, index, weights).gather(1, index)
