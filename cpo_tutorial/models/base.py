"""What every concept model offers, so that no other module asks which one it has."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cpo_tutorial.data.images import CENTRE_CROP
from cpo_tutorial.interventions import random_corrections
from cpo_tutorial.metrics import bernoulli_uncertainty
from cpo_tutorial.models.backbones import GIVEN_FEATURES, POOLED, SMALL_CNN, TRUNK, build_backbone


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The settings of a run that its model keeps as they are."""

    last_stage: bool = False
    auxiliary_weight: float = 5.0
    embedding_samples: int = 50
    standardise: bool = False


@dataclass(frozen=True)
class Architecture(ModelOptions):
    """All that is needed to build a model again, its weights aside.

    Attributes:
        backbone: ``"cnn"``, the name of a timm model, or ``"features"``.
        image_size: The side, in pixels, of the images that the backbone sees.
        feature_width: Set when the model is trained on features that a frozen backbone gave.
        last_stage: Whether the backbone is a ResNet of which only the last stage is trained.
        standardise: Whether frozen features are brought to mean 0 and deviation 1.
        centre_crop: The share of an image file's shorter side that the model looks at.
        auxiliary_weight: Coop-CBM's weight on its extra head, the paper's gamma.
        embedding_samples: How many embeddings ProbCBM draws in a training step.
    """

    model: str
    concept_names: tuple[str, ...]
    class_names: tuple[str, ...]
    backbone: str = SMALL_CNN
    image_size: int = 64
    _: KW_ONLY
    feature_width: int | None = None
    centre_crop: float = CENTRE_CROP

    @property
    def frozen_part(self) -> tuple[str, int, str] | None:
        """The name, image size and output of the network whose features the model trains on."""
        if self.backbone == GIVEN_FEATURES or not (self.feature_width or self.last_stage):
            return None
        return self.backbone, self.image_size, TRUNK if self.last_stage else POOLED


class Encoding(NamedTuple):
    """What a model sees in a batch, before any correction."""

    logits: Tensor  # (batch, concepts)
    hidden: tuple[Tensor, ...] = ()  # whatever else the model needs to reach a class


class Prediction(NamedTuple):
    """A model's answers. Corrections change ``class_logits`` alone.

    Attributes:
        concept_logits: ``(batch, concepts)``. ``concept_probs`` is their sigmoid.
        class_logits: ``(batch, classes)``.
        uncertainty: By the model's own measure, ``(batch, concepts)``.
    """

    concept_logits: Tensor
    class_logits: Tensor
    uncertainty: Tensor

    @property
    def concept_probs(self) -> Tensor:
        return self.concept_logits.sigmoid()


class ConceptModel(nn.Module):
    """Image → concepts → class. A model defines ``encode`` and ``classify``."""

    #: The name in tables, if not the class's and the loss's, as in "CBM-{loss}".
    title: ClassVar[str] = ""
    #: What is trained, in order: "joint", or "concepts" and then "classes".
    stages: ClassVar[tuple[str, ...]] = ("joint",)
    #: What the model wants from its backbone: "pooled", "logits" or "map".
    reads: ClassVar[str] = "pooled"
    #: How a group's uncertainty follows from its members': "amax" or "mean".
    group_uncertainty: ClassVar[str] = "amax"
    #: Whether uncertainty runs from 0 to 1 by its definition.
    bounded_uncertainty: ClassVar[bool] = True
    #: Whether a class's logit is a fixed number plus one term for each concept's probability.
    additive: ClassVar[bool] = False
    #: Where the model's published settings differ from our defaults.
    usual_settings: ClassVar[dict[str, Any]] = {}

    class_head: nn.Module
    trained_on: frozenset[str] = frozenset()  # The marks of its training images.

    def __init__(self, architecture: Architecture, pretrained: bool = True) -> None:
        super().__init__()
        self.architecture = spec = architecture
        self.concepts, self.classes = len(spec.concept_names), len(spec.class_names)
        self.backbone = build_backbone(spec, self.reads, pretrained)

    def encode(self, inputs: Tensor, generator: torch.Generator | None = None) -> Encoding:
        """Read the concepts from uint8 images, or from cached features."""
        raise NotImplementedError

    def classify(self, encoding: Encoding, corrections: Tensor | None = None) -> Tensor:
        """Class logits, with each correction that is not NaN in place of its concept."""
        raise NotImplementedError

    def uncertainty(self, encoding: Encoding) -> Tensor:
        """How unsure the model is of each concept, ``(batch, concepts)``."""
        return bernoulli_uncertainty(encoding.logits.detach().sigmoid())

    def extra_loss(self, encoding: Encoding, classes: Tensor | None) -> Tensor | None:
        """Any term that the model adds. ``classes`` is ``None`` if only concepts are trained."""
        return None

    def training_corrections(
        self, labels: Tensor, rate: float, generator: torch.Generator
    ) -> Tensor | None:
        """The labels that the class head is shown in one training step, if any."""
        return random_corrections(labels, rate, generator=generator) if rate else None

    @classmethod
    def check_loss(cls, loss: str) -> None:
        """Refuse a concept loss that the model cannot be trained with."""

    @classmethod
    def usually_has_randint(cls, loss: str) -> bool:
        """As in the paper. A method's name mentions RandInt only where it differs."""
        return loss == "cpo"

    @classmethod
    def method_name(cls, loss: str, randint: bool) -> str:
        name = (cls.title or cls.__name__ + "-{loss}").format(loss=loss.upper())
        if randint == cls.usually_has_randint(loss):
            return name
        return name + (" + RandInt" if randint else ", no RandInt")

    def forward(self, inputs: Tensor, corrections: Tensor | None = None) -> Prediction:
        encoding = self.encode(inputs)
        class_logits = self.classify(encoding, corrections)
        return Prediction(encoding.logits, class_logits, self.uncertainty(encoding))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
