"""Everything that decides a run, as one flat set of names.

The same names are the keywords of ``run``, the keys of an experiment file, and the columns of a
results table. The command line has the commoner ones, with hyphens.
"""

from dataclasses import asdict, dataclass, field, fields
from functools import cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args, get_type_hints

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.errors import InputError, check_name, check_positive, check_probability
from cpo_tutorial.models import MODELS, Architecture
from cpo_tutorial.models.backbones import GIVEN_FEATURES, PHOTO_BACKBONE, POOLED, SMALL_CNN, TRUNK
from cpo_tutorial.models.base import ModelOptions
from cpo_tutorial.models.own import OWN, adopt
from cpo_tutorial.tables.options import TABLE_OPTIONS, TableOptions, table_options
from cpo_tutorial.training.identity import RunIdentity
from cpo_tutorial.training.recipe import Recipe

NOISE_KINDS = ("uniform", "certainty", "group", "one_sided")
LOADER_SETTINGS = ("classes", "labels", "individual", "boxes", *TABLE_OPTIONS)
#: The settings that decide a run's inputs and its labels before any noise.
DATA_SETTINGS = (
    *("data", *LOADER_SETTINGS, "hidden_groups"),
    *("backbone", "finetune", "last_stage", "image_size", "augment", "precision"),
)

# How the defaults for a pretrained backbone differ from the small CNN's.
WHEN_FROZEN = {
    "concept_weight": 10.0,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "schedule": "plateau",
    "batch_size": 128,
    "epochs": 200,
}
WHEN_FINETUNED = {
    "learning_rate": 0.01,
    "backbone_rate_factor": 0.1,
    "batch_size": 32,
    "epochs": 30,
    "augment": True,
}


@dataclass(frozen=True, kw_only=True)
class Settings(TableOptions, ModelOptions, Recipe):
    """A recipe and a model's options, with the data and the noise that they are used on.

    The book's page "Using the package" describes each.
    """

    # A run knows its data by their content, so where they are found is not compared.
    data: str = field(default="birds", compare=False)
    classes: int | None = None
    labels: str | None = None
    individual: float | None = None
    boxes: bool = False
    hidden_groups: tuple[str, ...] = ()
    noise: float = 0.0
    noise_kind: str = "uniform"
    noise_on_zeros: float = 0.0
    noisy_validation: bool = True
    repair: bool = False
    model: str = "cbm"
    backbone: str = SMALL_CNN
    finetune: bool = False
    pretrained: bool = True
    image_size: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        table_options(**{name: getattr(self, name) for name in TABLE_OPTIONS})
        check_name("model", self.model, MODELS)
        MODELS[self.model].check_loss(self.loss)
        check_probability("The noise rate", self.noise)
        check_noise(self.noise_kind, self.noise_on_zeros)
        if self.noise_kind == "certainty" and self.noise:
            raise InputError("Noise by certainty has its own rates. Leave noise out.")
        check_positive("embedding_samples", self.embedding_samples)
        if self.image_size is not None and self.image_size < 32:
            raise InputError(f"image_size must be 32 pixels or more, not {self.image_size}.")
        if self.finetune and self.backbone in (SMALL_CNN, GIVEN_FEATURES):
            raise InputError(
                f"finetune needs a pretrained backbone, such as {PHOTO_BACKBONE}, "
                f"not {self.backbone!r}."
            )
        if not self.pretrained and (self.last_stage or not self.finetune):
            raise InputError("Only a wholly fine-tuned backbone can start without its weights.")
        if self.standardise and not self.frozen:
            raise InputError("Only a frozen backbone's features can be standardised.")
        if self.last_stage and self.backbone.startswith(OWN):
            raise InputError("last_stage needs one of timm's ResNets. Leave it out.")
        if self.last_stage and not self.finetune:
            raise InputError("last_stage says what to fine-tune. Add finetune, or leave it out.")

    @property
    def frozen(self) -> bool:
        return self.backbone != SMALL_CNN and not self.finetune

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
        """The book's name for this model, loss and use of RandInt."""
        name = MODELS[self.model].method_name(self.loss, bool(self.randint))
        return f"Repair, then {name}" if self.repair else name

    def architecture(self, data: ConceptData) -> Architecture:
        """The model for data that have been prepared by these settings."""
        return Architecture(
            self.model,
            data.concept_names,
            data.class_names,
            self.backbone,
            data.image_size or 64,
            feature_width=data.train.inputs[:1].shape[1] if self.frozen else None,
            centre_crop=data.test.centre_crop,
            **{each.name: getattr(self, each.name) for each in fields(ModelOptions)},
        )

    def identity(self, data_identity: str) -> RunIdentity:
        return RunIdentity(self.as_dict() | {"images or labels": data_identity}, Settings)

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def as_row(self) -> dict[str, Any]:
        return as_cells(self.as_dict())


def check_noise(kind: str, on_zeros: float) -> None:
    check_name("noise_kind", kind, NOISE_KINDS)
    check_probability("The rate on 0s", on_zeros)
    if on_zeros and kind != "one_sided":
        raise InputError("Only the kind of noise 'one_sided' has a rate of its own for the 0s.")


def as_cells(values: dict[str, Any]) -> dict[str, Any]:
    """Settings as a results table holds them."""
    return {k: ", ".join(v) if isinstance(v, tuple) else v for k, v in values.items()}


SETTING_NAMES = tuple(each.name for each in fields(Settings))
_types = cache(get_type_hints)


def make_settings(loaded: ConceptData | None = None, /, **given: Any) -> Settings:
    """Check the given settings, and fill in the rest. Every default is chosen here.

    They follow from the data, then from the backbone, then from the model.
    """
    if loaded:
        given = {"data": loaded.name, **dict(loaded.loaded_with)} | given
    given = {name: checked(name, value) for name, value in given.items()}
    inputs = loaded.train.inputs if loaded else None
    if inputs is None:
        photographs = given.get("data", "birds") != "birds" and not given.get("features")
    else:
        photographs = isinstance(inputs, ImageFiles)
    has_features = given.get("features") if inputs is None else inputs.ndim == 2
    in_memory = GIVEN_FEATURES if has_features else SMALL_CNN
    usual = PHOTO_BACKBONE if photographs or given.get("finetune") else in_memory
    defaults: dict[str, Any] = {"backbone": given.get("backbone", usual)}
    if defaults["backbone"] != SMALL_CNN:
        defaults |= WHEN_FINETUNED if given.get("finetune") else WHEN_FROZEN
    if given.get("last_stage"):
        defaults["augment"] = False
    if given.get("model") in MODELS:
        defaults |= MODELS[given["model"]].usual_settings
    return Settings(**defaults | given)


def checked(name: str, value: Any) -> Any:
    """A value as its setting's own type, so that 1 and 1.0 name the same run."""
    hints = _types(Settings)
    check_name("setting", name, hints)
    if name == "backbone" and callable(value):
        return adopt(value)
    if hints[name] == tuple[str, ...]:
        value = [value] if isinstance(value, str) else value
        if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
            return tuple(value)
        raise InputError(f"{name} must be a list of names, not {value!r}.")
    kind, *optional = get_args(hints[name]) or [hints[name]]
    if value is None and optional:
        return None
    accepted, wording = {
        bool: (bool, "true or false"),
        int: (Integral, "a whole number"),
        float: (Real, "a number"),
        str: (str | Path, "text"),
    }[kind]
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise InputError(f"{name} must be {wording}, not {value!r}.")
    return kind(value)
