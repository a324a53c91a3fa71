"""What every concept model offers, so that no other module asks which one it has."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from cpo_tutorial._support.fields import Checked, Count, NotNegative, Probability, setting
from cpo_tutorial.interventions import random_corrections
from cpo_tutorial.losses import ConceptLoss
from cpo_tutorial.metrics import bernoulli_uncertainty
from cpo_tutorial.models.backbones import (
    GIVEN_FEATURES,
    POOLED,
    SMALL_CNN,
    TRUNK,
    build_backbone,
    keeps_classifier,
)


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Checked):
    """The settings of a run that its model keeps as they are."""

    last_stage: bool = setting(False, "with finetune, train only a ResNet's last stage")
    start_frozen: bool = setting(
        False, "with finetune, go on from the frozen model, and keep the better"
    )
    bfloat16_features: bool = setting(
        False, "run the backbone in bfloat16, if the processor has it"
    )
    auxiliary_weight: NotNegative = setting(5.0, "Coop-CBM's gamma, the weight of its extra head")
    embedding_samples: Count = setting(50, "ProbCBM's draws in a training step")
    standardise: bool = setting(False, "bring frozen features to mean 0 and deviation 1")
    feature_dropout: Probability = setting(0.0, "of a frozen backbone's features")
    dropout: Probability = setting(0.0, "of the hidden layer on them")
    keep_classifier: bool | None = setting(None, "a fine-tuned CEM reads the backbone's classes")


@dataclass(frozen=True)
class Architecture(ModelOptions):
    """All that is needed to build a model again, its weights aside.

    It also takes the :ref:`settings <settings>` that a model keeps, such as ``standardise``.

    Attributes:
        model: A name such as ``"cbm"``, or a class of your own.
        backbone: ``"cnn"``, the name of a timm model, or ``"features"``.
        image_size: The side, in pixels, of the images that the backbone sees.
        feature_width: Set when the model is, or began as, a hidden layer on frozen features.
        centre_crop: The share of an image file's shorter side that the model looks at.
            ``None`` is the whole image, stretched to a square.
        feature_names: Of the features that it was given, if they had names.
    """

    model: Any
    concept_names: tuple[str, ...]
    class_names: tuple[str, ...]
    backbone: str = SMALL_CNN
    image_size: int = 64
    _: KW_ONLY
    feature_width: int | None = None
    centre_crop: float | None = None
    feature_names: tuple[str, ...] = ()

    @property
    def frozen_part(self) -> tuple[str, int, str] | None:
        """The name, image size and output of the network whose features the model trains on."""
        if self.last_stage:
            return self.backbone, self.image_size, TRUNK
        if self.backbone == GIVEN_FEATURES or self.start_frozen or not self.feature_width:
            return None
        return self.backbone, self.image_size, POOLED


class Encoding(NamedTuple):
    """What a model sees in a batch, before any correction.

    Attributes:
        logits: Of the concepts, ``(batch, concepts)``.
        hidden: Whatever else the model needs to reach a class.
    """

    logits: Tensor
    hidden: tuple[Tensor, ...] = ()


class Prediction(NamedTuple):
    """A model's raw answers, before calibration. Corrections change ``class_logits`` alone.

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
    """Image → concepts → class. A model defines ``encode`` and ``classify``.

    Attributes:
        backbone: Turns a batch of inputs into features, ``(batch, backbone.width)``.
        concepts/classes: How many there are.
    """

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
    #: Whether the published model has RandInt with every loss.
    implies_randint: ClassVar[bool] = False
    #: Where the model's published settings differ from our defaults.
    usual_settings: ClassVar[dict[str, Any]] = {}

    class_head: nn.Module
    # Notes that are saved with a trained model. No model reads them.
    trained_on: frozenset[str] = frozenset()  # The hashes of its training images.
    grid: Any = None  # On which it knows features again, if they were rounded.
    split_by = "content"  # How a table's test rows were drawn for it.
    calibration: Any = None
    familiar: Any = None  # A summary of its training set, by which it knows a foreign image.

    def __init__(self, architecture: Architecture, pretrained: bool = True) -> None:
        super().__init__()
        spec = architecture
        if spec.keep_classifier is None:
            keep = keeps_classifier(spec.backbone, self.reads, spec.feature_width is None)
            spec = replace(spec, keep_classifier=keep)
        self.architecture = spec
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
    def check_loss(cls, loss: ConceptLoss) -> None:
        """Refuse a concept loss that the model cannot be trained with."""

    @property
    def additive(self) -> bool:
        """Whether a class's logit is a fixed number plus a term for each concept's probability."""
        return False

    def forward(self, inputs: Tensor, corrections: Tensor | None = None) -> Prediction:
        encoding = self.encode(inputs)
        class_logits = self.classify(encoding, corrections)
        return Prediction(encoding.logits, class_logits, self.uncertainty(encoding))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
