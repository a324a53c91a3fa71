"""How a model is trained: the loss, the optimiser, and when to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import Tensor

from cpo_tutorial import losses
from cpo_tutorial.devices import PRECISIONS
from cpo_tutorial.errors import InputError, check_name, check_positive, check_probability


class ConceptLoss(NamedTuple):
    function: Callable[..., Tensor]
    #: For each of the function's keywords, the setting that gives its value.
    keywords: dict[str, str]


CPO_KEYWORDS = {name: name for name in ("estimator", "beta", "samples", "whole_set")}
CONCEPT_LOSSES = {
    "bce": ConceptLoss(losses.bce_loss, {}),
    "cpo": ConceptLoss(losses.cpo_loss, CPO_KEYWORDS),
    "smoothed": ConceptLoss(losses.smoothed_loss, {"smoothing": "smoothing"}),
    "focal": ConceptLoss(losses.focal_loss, {"focus": "focus"}),
    "gce": ConceptLoss(losses.gce_loss, {"exponent": "gce_exponent"}),
    "forward": ConceptLoss(losses.forward_corrected_loss, {"flip_rate": "assumed_noise"}),
}
#: For each setting that is one loss's option, that loss.
LOSS_OPTIONS = {s: name for name, loss in CONCEPT_LOSSES.items() for s in loss.keywords.values()}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Training settings. The defaults suit the small CNN.

    Attributes:
        loss: The concept loss: ``"bce"``, ``"cpo"``, ``"smoothed"``, ``"focal"``, ``"gce"``
            or ``"forward"``.
        estimator/beta/samples/whole_set: As in ``cpo_loss``.
        class_prior: Whether CPO's prior is each concept's share of 1s in the image's class,
            counted in the training labels. Otherwise it is uniform.
        smoothing/focus/gce_exponent/assumed_noise: The one option of each other loss.
        imbalance_weights: Whether each concept's loss is multiplied by its ratio of 0s to 1s,
            as in the code that the paper builds on.
        concept_weight: The weight of the concept loss beside the task loss, the paper's λ.
        randint: The chance that the class head is shown a label in place of a prediction.
        optimizer: ``"adam"`` (AdamW) or ``"sgd"`` (with momentum 0.9).
        sharpness: Above 0, the radius ρ of sharpness-aware minimisation (Foret et al., 2021).
        backbone_rate_factor: The backbone's learning rate, as a multiple of the heads'.
        schedule: ``"cosine"`` takes the learning rate to 0 over the epochs. ``"plateau"``
            divides it by 10 after 10 epochs with no improvement.
        epochs: The most passes over the training set, in each stage.
        patience: Stop after so many epochs with no improvement.
        stop_on: What must improve on the validation set. ``"score"`` is the mean of task
            accuracy and concept ROC-AUC, which means the same for every loss. ``"loss"`` is
            the paper's rule.
        augment: Whether to crop, flip and jitter the training images.
        rotation: With ``augment``, the most degrees to turn an image either way.
        precision: Of the forward pass. ``"auto"`` is bfloat16 on a CUDA GPU that has it
            natively, float16 on an older one, and float32 elsewhere. Or name one of the three.
    """

    loss: str = "cpo"
    estimator: str = "gumbel"
    beta: float = 1.0
    samples: int = 1
    whole_set: bool = False
    class_prior: bool = False
    smoothing: float = 0.1
    focus: float = 2.0
    gce_exponent: float = 0.7
    assumed_noise: float = 0.2
    imbalance_weights: bool = False
    concept_weight: float = 5.0
    randint: float = 0.25
    optimizer: str = "adam"
    learning_rate: float = 0.02
    backbone_rate_factor: float = 1.0
    weight_decay: float = 4e-6
    schedule: str = "cosine"
    batch_size: int = 64
    epochs: int = 20
    patience: int = 15
    stop_on: str = "score"
    augment: bool = False
    rotation: float = 0.0
    precision: str = "auto"
    sharpness: float = 0.0

    def __post_init__(self) -> None:
        check_name("loss", self.loss, CONCEPT_LOSSES)
        losses.check_cpo_options(self.estimator, self.beta, self.samples, self.whole_set)
        losses.check_flip_rate(self.assumed_noise)
        if self.class_prior and self.loss != "cpo":
            raise InputError("Only CPO has a prior. Leave class_prior out, or use the loss 'cpo'.")
        if self.imbalance_weights and self.whole_set:
            raise InputError("whole_set has no loss for each concept to weight. Choose one.")
        check_probability("randint", self.randint)
        check_probability("smoothing", self.smoothing)
        check_name("precision", self.precision, ("auto", *PRECISIONS))
        check_name("optimizer", self.optimizer, ("adam", "sgd"))
        check_name("schedule", self.schedule, ("cosine", "plateau"))
        check_name("stop_on", self.stop_on, ("score", "loss"))
        for name in ("learning_rate", "batch_size", "epochs", "patience", "focus", "gce_exponent"):
            check_positive(name, getattr(self, name))
        rates = "weight_decay", "backbone_rate_factor", "rotation", "sharpness"
        for name in ("concept_weight", *rates):
            if not getattr(self, name) >= 0:
                raise InputError(f"{name} must be 0 or more, not {getattr(self, name)}.")

    def unused_options(self) -> list[str]:
        """Options of other losses that were changed from their defaults."""
        changed = [name for name in LOSS_OPTIONS if getattr(self, name) != getattr(Recipe, name)]
        return [name for name in changed if LOSS_OPTIONS[name] != self.loss]

    def concept_loss(self) -> Callable[..., Tensor]:
        """The chosen loss, with these settings bound to its keywords."""
        function, keywords = CONCEPT_LOSSES[self.loss]
        return partial(function, **{k: getattr(self, setting) for k, setting in keywords.items()})
