"""The probabilistic concept bottleneck model (Kim et al., 2023).

In shapes, ``k`` counts concepts and ``d`` is the size of one concept's embedding.
"""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, logsigmoid, normalize

from cpo_tutorial._support.errors import InputError, check_same_shape
from cpo_tutorial._support.randomness import normal
from cpo_tutorial.interventions import random_corrections
from cpo_tutorial.losses import ConceptLoss
from cpo_tutorial.models.base import Architecture, ConceptModel, Encoding

EMBEDDING = 16
CLASS_EMBEDDING = 128
KL_WEIGHT = 5e-5


class ProbCBM(ConceptModel):
    """Each concept is a Gaussian, and is on as far as its draws lie near an "on" anchor."""

    title = "ProbCBM"
    reads = "map"
    group_uncertainty = "mean"
    bounded_uncertainty = False
    implies_randint = True
    usual_settings: ClassVar[dict[str, Any]] = {"loss": "bce", "randint": 0.5}

    def __init__(self, architecture: Architecture, pretrained: bool = True) -> None:
        super().__init__(architecture, pretrained)
        channels = self.concepts * EMBEDDING
        # A linear map at each position is the published 1 × 1 convolution.
        self.stem = nn.Sequential(
            nn.Linear(self.backbone.width, channels), nn.BatchNorm1d(channels), nn.ReLU()
        )
        self.gaussians = GaussianHead(self.concepts)
        self.anchors = nn.Parameter(torch.randn(2, self.concepts, EMBEDDING))  # off, on
        self.scale = nn.Parameter(torch.tensor(5.0))
        self.class_head = AnchorClassifier(channels, self.classes)

    def encode(self, inputs: Tensor, generator: torch.Generator | None = None) -> Encoding:
        positions = self.backbone(inputs).flatten(2).mT
        if self.stem.training and positions.shape[:2] == (1, 1):
            raise InputError("ProbCBM cannot normalise a batch of one. Use batch_size 3 or more.")
        local = self.stem(positions.flatten(0, 1))
        gaussians = self.gaussians(local.view(len(inputs), -1, self.concepts, EMBEDDING))
        mean, log_var = (each.float() for each in gaussians)  # Half precision overflows below.
        draws = mean[:, None]  # (batch, draws, k, d)
        if self.training:
            shape = (len(mean), self.architecture.embedding_samples, *mean.shape[1:])
            draws = draws + (log_var[:, None] / 2).exp() * normal(shape, mean, generator)

        off, on = normalize(self.anchors, dim=-1)
        lead = self.scale * ((draws - off).norm(dim=-1) - (draws - on).norm(dim=-1))
        # The logit of the mean probability over the draws.
        logits = logsigmoid(lead).logsumexp(1) - logsigmoid(-lead).logsumexp(1)
        return Encoding(logits, (draws, mean, log_var))

    def uncertainty(self, encoding: Encoding) -> Tensor:
        log_var = encoding.hidden[2]
        return log_var.detach().mean(-1).exp()

    def classify(self, encoding: Encoding, corrections: Tensor | None = None) -> Tensor:
        draws = encoding.hidden[0]
        if corrections is not None:
            check_same_shape(predictions=encoding.logits, corrections=corrections)
            off, on = normalize(self.anchors, dim=-1)
            answers = corrections[:, None, :, None]
            between = answers.nan_to_num() * on + (1 - answers.nan_to_num()) * off
            draws = torch.where(answers.isnan(), draws, between)
        return self.class_head(draws.flatten(2))

    def extra_loss(self, encoding: Encoding, classes: Tensor | None) -> Tensor:
        _, mean, log_var = encoding.hidden
        divergence = (mean**2 + log_var.exp() - 1 - log_var).sum(-1) / 2
        return KL_WEIGHT * divergence.mean()

    def training_corrections(
        self, labels: Tensor, rate: float, generator: torch.Generator
    ) -> Tensor:
        return random_corrections(labels, rate, generator=generator, whole_images=True)

    @classmethod
    def check_loss(cls, loss: ConceptLoss) -> None:
        if not loss.is_likelihood:
            raise InputError(
                f"ProbCBM cannot be trained with {loss.title}: its objective is an evidence "
                "lower bound, which needs the concepts' likelihood (§5). Use the loss 'bce'."
            )


class SequentialProbCBM(ProbCBM):
    """The embeddings are trained alone, then the class head on them."""

    title = "ProbCBM sequential"
    stages = ("concepts", "classes")


class GaussianHead(nn.Module):
    """``(batch, positions, k, d)`` → a unit mean and a log-variance, ``(batch, k, d)``."""

    def __init__(self, concepts: int) -> None:
        super().__init__()
        self.mean_global, self.mean_local = PerConcept(concepts), AttentionPool(concepts)
        self.var_global, self.var_local = PerConcept(concepts), AttentionPool(concepts)
        self.gain = nn.Parameter(torch.ones(concepts, EMBEDDING))
        self.shift = nn.Parameter(torch.zeros(concepts, EMBEDDING))

    def forward(self, local: Tensor) -> tuple[Tensor, Tensor]:
        pooled = local.mean(1)
        mean = self.mean_global(pooled) + self.mean_local(local).sigmoid()
        mean = layer_norm(mean, (EMBEDDING,)) * self.gain + self.shift
        log_var = self.var_global(pooled) + self.var_local(local)
        return normalize(mean, dim=-1), log_var.clamp(max=10)


class AttentionPool(nn.Module):
    """Each concept's own weighted mean over positions, then a linear map."""

    def __init__(self, concepts: int) -> None:
        super().__init__()
        self.attention = nn.Sequential(
            PerConcept(concepts, EMBEDDING, EMBEDDING // 2, bias=False),
            nn.Tanh(),
            PerConcept(concepts, EMBEDDING // 2, 1, bias=False),
            nn.Softmax(dim=1),
        )
        self.linear = PerConcept(concepts)

    def forward(self, local: Tensor) -> Tensor:
        if local.shape[1] > 1:  # Cached features have one position, whose weight is 1.
            local = local * self.attention(local)
        return self.linear(local.sum(1))


class PerConcept(nn.Module):
    """A linear map with separate weights for each concept."""

    def __init__(
        self,
        concepts: int,
        before: int = EMBEDDING,
        after: int = EMBEDDING,
        bias: bool = True,
    ) -> None:
        super().__init__()
        bound = 1 / math.sqrt(before)
        self.weight = nn.Parameter(torch.empty(concepts, before, after).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(concepts, after)) if bias else 0.0

    def forward(self, embeddings: Tensor) -> Tensor:
        return torch.einsum("...ki,kio->...ko", embeddings, self.weight).contiguous() + self.bias


class AnchorClassifier(nn.Module):
    """``(batch, draws, k·d)`` → log-probabilities, by distance to each class's anchor."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, CLASS_EMBEDDING)
        self.anchors = nn.Parameter(torch.randn(classes, CLASS_EMBEDDING))
        self.scale = nn.Parameter(torch.tensor(5.0))

    def forward(self, draws: Tensor) -> Tensor:
        distance = _distances(self.project(draws), self.anchors) / math.sqrt(CLASS_EMBEDDING)
        log_probs = (-self.scale * distance).log_softmax(-1)
        return log_probs.logsumexp(1) - math.log(draws.shape[1])


def _distances(points: Tensor, anchors: Tensor) -> Tensor:
    if points.device.type != "mps":
        # Flattened, since with few draws cdist would not use a matrix product.
        return torch.cdist(points.flatten(0, 1), anchors).unflatten(0, points.shape[:2])
    # Older versions of torch have no gradient for cdist there.
    squares = (points**2).sum(-1, keepdim=True) - 2 * points @ anchors.T + (anchors**2).sum(-1)
    return squares.clamp(min=1e-12).sqrt()
