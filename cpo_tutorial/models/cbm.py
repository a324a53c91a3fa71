"""The concept bottleneck model (Koh et al., 2020), its ways of training, and a baseline."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cpo_tutorial.interventions import intervene
from cpo_tutorial.models.base import Architecture, ConceptModel, Encoding


class CBM(ConceptModel):
    """Features → one logit for each concept → sigmoid → a linear map to the classes.

    Attributes:
        concept_head/class_head: The two linear layers. A subclass may replace either.
    """

    def __init__(self, architecture: Architecture, pretrained: bool = True) -> None:
        super().__init__(architecture, pretrained)
        self.concept_head = nn.Linear(self.backbone.width, self.concepts)
        self.class_head = nn.Linear(self.concepts, self.classes)

    def encode(self, inputs: Tensor, generator: torch.Generator | None = None) -> Encoding:
        features = self.backbone(inputs)
        return Encoding(self.concept_head(features), (features,))

    def classify(self, encoding: Encoding, corrections: Tensor | None = None) -> Tensor:
        return self.class_head(intervene(encoding.logits.sigmoid(), corrections))

    @property
    def additive(self) -> bool:
        return type(self).classify is CBM.classify and type(self.class_head) is nn.Linear


class SequentialCBM(CBM):
    """The concepts are trained alone, then the class head on their probabilities (App. J)."""

    title = "Sequential {loss}"
    stages = ("concepts", "classes")


class IndependentCBM(SequentialCBM):
    """As sequential, but the class head is trained on the labels."""

    title = "Independent {loss}"

    def training_corrections(
        self, labels: Tensor, rate: float, generator: torch.Generator
    ) -> Tensor:
        return labels


class CoopCBM(CBM):
    """Sheth and Ebrahimi Kahou (2023): in training, the features also predict the class."""

    title = "Coop-CBM-{loss}"

    def __init__(self, architecture: Architecture, pretrained: bool = True) -> None:
        super().__init__(architecture, pretrained)
        self.auxiliary_head = nn.Linear(self.backbone.width, self.classes)

    def extra_loss(self, encoding: Encoding, classes: Tensor | None) -> Tensor | None:
        if classes is None:
            return None
        (features,) = encoding.hidden
        direct_loss = cross_entropy(self.auxiliary_head(features), classes)
        return self.architecture.auxiliary_weight * direct_loss


class NoConcepts(ConceptModel):
    """The baseline: features straight to the classes. Every concept stays at even odds."""

    title = "No concepts"
    usual_settings: ClassVar[dict[str, Any]] = {"loss": "bce", "randint": 0.0}

    def __init__(self, architecture: Architecture, pretrained: bool = True) -> None:
        super().__init__(architecture, pretrained)
        self.class_head = nn.Linear(self.backbone.width, self.classes)

    def encode(self, inputs: Tensor, generator: torch.Generator | None = None) -> Encoding:
        features = self.backbone(inputs)
        return Encoding(features.new_zeros(len(features), self.concepts), (features,))

    def classify(self, encoding: Encoding, corrections: Tensor | None = None) -> Tensor:
        return self.class_head(*encoding.hidden)
