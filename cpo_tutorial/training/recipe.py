"""How a model is trained: the loss, the optimiser, and when to stop."""

from dataclasses import dataclass
from typing import Literal

from cpo_tutorial import losses
from cpo_tutorial._support.devices import Precision
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.fields import Checked, Count, NotNegative, Positive, Probability, setting

Schedule = Literal["cosine", "plateau", "training_plateau"]


@dataclass(frozen=True, kw_only=True)
class Recipe(Checked):
    """How ``fit`` trains. The defaults suit the small CNN.

    Its keywords are the training :ref:`settings <settings>` of ``run``. ``loss`` is a name, or
    your own ``function(logits, labels)``.
    """

    loss: str = setting("cpo", f"the concept loss: {', '.join(losses.LOSSES)}")
    estimator: str = setting("gumbel", f"of CPO's gradient: {', '.join(losses.ESTIMATORS)}")
    beta: Positive = setting(1.0, "the strength of CPO's prior")
    samples: Count = setting(1, "CPO's draws for each label")
    whole_set: bool = setting(False, "CPO compares whole concept vectors")
    class_prior: bool = setting(False, "CPO's prior is each concept's share of 1s in the class")
    smoothing: Probability = setting(0.1, "the smoothed loss's share of a coin flip")
    focus: Positive = setting(2.0, "the focal loss's exponent")
    gce_exponent: Positive = setting(0.7, "the gce loss's exponent")
    assumed_noise: float = setting(0.2, "the flip rate that the forward loss assumes")
    imbalance_weights: bool = setting(False, "weight each concept's loss by its 0s over its 1s")
    concept_weight: NotNegative = setting(5.0, "lambda, the weight of the concept loss")
    randint: Probability = setting(0.25, "the chance that the class head is shown a label")
    optimizer: Literal["adam", "sgd"] = setting("adam", "AdamW, or SGD with momentum 0.9")
    learning_rate: Positive = setting(0.02, "at the start of training")
    backbone_rate_factor: NotNegative = setting(1.0, "the backbone's learning rate over the heads'")
    class_rate_factor: Positive = setting(1.0, "the class head's learning rate over the rest's")
    weight_decay: NotNegative = setting(4e-6, "as the optimiser takes it")
    schedule: Schedule = setting("cosine", "how the learning rate falls")
    batch_size: Count = setting(64, "images in a step")
    epochs: Count = setting(20, "the most passes over the training split, in each stage")
    patience: Count = setting(15, "stop after so many epochs with no improvement")
    stop_on: Literal["score", "loss", "never"] = setting("score", "what picks the epoch to keep")
    augment: bool = setting(False, "crop, mirror and jitter the training images")
    gentle_crops: bool = setting(False, "with augment, a crop keeps most of the image")
    rotation: NotNegative = setting(0.0, "with augment, the most degrees to turn an image")
    precision: Precision = setting("auto", "of the forward pass")
    refit_head: bool = setting(False, "at the end, fit a linear class head until it converges")
    sharpness: NotNegative = setting(0.0, "the radius of sharpness-aware minimisation")

    def __post_init__(self) -> None:
        object.__setattr__(self, "loss", losses.loss_name(self.loss))
        super().__post_init__()
        loss = losses.loss_named(self.loss)
        losses.check_cpo_options(self.estimator, self.beta, self.samples, self.whole_set)
        losses.check_flip_rate(self.assumed_noise)
        if self.class_prior:
            loss.check_takes_a_prior()
        if self.imbalance_weights and (self.whole_set or self.loss not in losses.LOSSES):
            raise InputError(
                "imbalance_weights needs a loss for each concept, which whole_set and a loss of "
                "your own do not give. Leave it out."
            )
