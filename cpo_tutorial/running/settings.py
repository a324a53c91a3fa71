"""Everything that decides a run, as one flat set of names.

The same names are the keywords of ``run``, the keys of an experiment file, and the columns of a
results table. The command line has them with hyphens.
"""

from dataclasses import dataclass, field, fields
from typing import Any

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.fields import Names, Pixels, Probability, setting, settings_of, typed
from cpo_tutorial._support.own_code import OWN, Own, title_of
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.data.sets import DATA_SETS
from cpo_tutorial.data.tables.options import TABLE_OPTIONS, TableOptions
from cpo_tutorial.losses import LOSSES, loss_name, loss_named
from cpo_tutorial.models import MODELS, Architecture, method_name, model_class, model_name
from cpo_tutorial.models.backbones import (
    GIVEN_FEATURES,
    POOLED,
    SMALL_CNN,
    TRUNK,
    TUNED_BACKBONE,
    backbone_name,
    frozen_network,
)
from cpo_tutorial.models.base import ModelOptions
from cpo_tutorial.storage.settings import DATA, RunIdentity, Values
from cpo_tutorial.training.recipe import Recipe

NOISE_KINDS = ("uniform", "certainty", "group", "one_sided")
REPAIR_KINDS = ("posterior", "vote")
LOADER_SETTINGS = ("classes", "labels", "individual", "boxes", *TABLE_OPTIONS)
#: The settings that decide a run's inputs and its labels before any noise.
DATA_SETTINGS = (
    *("data", *LOADER_SETTINGS, "hidden_groups"),
    *("backbone", "finetune", "last_stage", "image_size", "whole_image", "augment", "precision"),
    *("start_frozen", "gentle_crops", "bfloat16_features"),
)


@dataclass(frozen=True, kw_only=True)
class Settings(TableOptions, ModelOptions, Recipe):
    """A recipe and a model's options, with the data and the noise that they are used on.

    The book's page "Using the package" describes each.
    """

    data: str = setting("birds", f"{', '.join(DATA_SETS)}, or a table", compare=False)
    classes: int | None = setting(None, "keep only the first so many classes")
    labels: str | None = setting(None, "their source, such as raw for the crowd's own")
    individual: Probability | None = setting(None, "for birds: the chance of an unusual trait")
    boxes: bool = setting(False, "for cub: cut each photograph to its bird")
    hidden_groups: Names = setting((), "concept groups to leave out")
    noise: Probability = setting(0.0, "the rate of wrong labels to add")
    noise_kind: str = setting("uniform", ", ".join(NOISE_KINDS))
    noise_on_zeros: Probability = setting(0.0, "for one_sided noise: the rate for the 0s")
    noisy_validation: bool = setting(True, "add the noise to the validation labels too")
    repair: bool = setting(False, "infer the true labels, and train on those")
    repair_kind: str = setting("posterior", "with repair: posterior, or the class's plain vote")
    soft_repair: bool = setting(False, "train on their probabilities (default: on, with repair)")
    bounded_repair: bool = setting(
        False, "change only what flips explain (default: on, with repair)"
    )
    repair_validation: bool = setting(False, "validate on inferred labels, with or without repair")
    model: str = setting("cbm", ", ".join(MODELS))
    backbone: str = setting(SMALL_CNN, "cnn, or a timm model (default for photographs: DINOv2)")
    finetune: bool = setting(False, "train a timm backbone, which is otherwise frozen")
    pretrained: bool = setting(True, "with finetune, start from the published weights")
    image_size: Pixels | None = setting(None, "in pixels (default: by the backbone)")
    whole_image: bool = setting(False, "stretch each image to a square, and crop none of it")
    seed: int = setting(0, "of the noise, the initial weights and the batches")
    #: The settings that were not left to their defaults.
    given: Names = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        model_class(self.model).check_loss(loss_named(self.loss))
        check_noise(self.noise_kind, self.noise_on_zeros)
        if not self.repair_kind.startswith(OWN):
            check_name("repair_kind", self.repair_kind, REPAIR_KINDS)
        for name in ("repair_kind", "soft_repair", "bounded_repair"):
            if getattr(self, name) != getattr(Settings, name) and not self.repair:
                raise InputError(f"{name} says how to repair. Add repair, or leave it out.")
        if self.noise_kind == "certainty" and self.noise:
            raise InputError("Noise by certainty has its own rates. Leave noise out.")
        if self.finetune and self.backbone in (SMALL_CNN, GIVEN_FEATURES):
            raise InputError(
                f"finetune needs a pretrained backbone, such as {TUNED_BACKBONE}, "
                f"not {self.backbone!r}."
            )
        if not self.pretrained and (self.last_stage or not self.finetune):
            raise InputError("Only a wholly fine-tuned backbone can start without its weights.")
        if self.start_frozen and not (self.finetune and self.pretrained):
            raise InputError(
                "start_frozen says how to fine-tune a pretrained backbone. Leave it out."
            )
        if (self.standardise or self.dropout or self.feature_dropout) and not self.begins_frozen:
            raise InputError(
                "Only a frozen backbone's features can be standardised or dropped out."
            )
        if self.last_stage and self.backbone.startswith(OWN):
            raise InputError("last_stage needs one of timm's ResNets. Leave it out.")
        if self.last_stage and not self.finetune:
            raise InputError("last_stage says what to fine-tune. Add finetune, or leave it out.")

    @property
    def frozen(self) -> bool:
        return self.backbone != SMALL_CNN and not self.finetune

    @property
    def begins_frozen(self) -> bool:
        return self.frozen or self.start_frozen

    @property
    def cached_output(self) -> str | None:
        """What the part of the backbone that never trains gives, if there is such a part."""
        return POOLED if self.frozen else TRUNK if self.last_stage else None

    @property
    def audit_backbone(self) -> str:
        """What describes the images to a repair: the run's own backbone, if it is pretrained."""
        return self.backbone if self.pretrained else SMALL_CNN

    @property
    def method(self) -> str:
        return method_of(self.as_dict())

    def unused_options(self) -> list[str]:
        """Options of other losses that were given another value than their default."""
        others = [loss.options.values() for name, loss in LOSSES.items() if name != self.loss]
        return [n for names in others for n in names if getattr(self, n) != getattr(Settings, n)]

    def architecture(self, data: ConceptData) -> Architecture:
        """The model for data that have been prepared by these settings."""
        return Architecture(
            self.model,
            data.concept_names,
            data.class_names,
            self.backbone,
            data.image_size or 64,
            feature_width=self._feature_width(data),
            feature_names=data.train.feature_names,
            centre_crop=None if self.whole_image else getattr(data.test.images, "keep", 1.0),
            **{each.name: getattr(self, each.name) for each in fields(ModelOptions)},
        )

    def _feature_width(self, data: ConceptData) -> int | None:
        if self.start_frozen:
            size = data.image_size or 64
            return frozen_network(self.backbone, size, POOLED, self.bfloat16_features).width
        return data.train.inputs[:1].shape[1] if self.frozen else None

    def identity(self, data_identity: str, probed: Values) -> RunIdentity:
        return RunIdentity(self.as_dict() | {DATA: data_identity} | probed, self)

    def as_dict(self) -> Values:
        return {name: getattr(self, name) for name in SETTINGS}


SETTINGS = settings_of(Settings)


def method_of(values: Values) -> str:
    """The book's name for a run's model, loss and use of RandInt."""
    name = method_name(values["model"], values["loss"], bool(values["randint"]))
    if values["repair"] and (kind := values["repair_kind"]) != "posterior":
        return f"{title_of(kind) if kind.startswith(OWN) else 'Class vote'}, then {name}"
    repaired = f"{name} on the posterior" if values["soft_repair"] else f"Repair, then {name}"
    return repaired if values["repair"] else name


def check_noise(kind: str, on_zeros: float) -> None:
    if not str(kind).startswith(OWN):
        check_name("noise_kind", kind, NOISE_KINDS)
    if on_zeros and kind != "one_sided":
        raise InputError("Only the kind of noise 'one_sided' has a rate of its own for the 0s.")


def as_cells(values: Values) -> Values:
    """Settings as a results table holds them."""
    cells = {k: ", ".join(v) if isinstance(v, tuple | list) else v for k, v in values.items()}
    return {name: str(cell) if isinstance(cell, Own) else cell for name, cell in cells.items()}


def checked_all(given: Values) -> Values:
    if callable(noise := given.get("noise")):
        if "noise_kind" in given:
            raise InputError("Your function is the kind of noise. Leave noise_kind out.")
        given = given | {"noise": 0.0, "noise_kind": Own.of(noise)}
    if callable(clean := given.get("repair")):
        given = given | {"repair": True, "repair_kind": Own.of(clean)}
    return {name: checked(name, value) for name, value in given.items()}


def checked(name: str, value: Any) -> Any:
    """A value as its setting's own type. A reader's own code gets its name."""
    check_name("setting", name, SETTINGS)
    named = {"loss": loss_name, "model": model_name, "backbone": backbone_name}
    return typed(name, named[name](value) if name in named else value, SETTINGS[name].type)
