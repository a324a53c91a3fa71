"""Everything that decides a run, as one flat set of names.

The same names are the keywords of ``run``, the keys of an experiment file, and the columns of a
results table. The command line has the commoner ones, with hyphens.
"""

from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args, get_type_hints

from cpo_tutorial.errors import InputError, check_name, check_positive, check_probability
from cpo_tutorial.models import MODELS
from cpo_tutorial.models.backbones import GIVEN_FEATURES, PHOTO_BACKBONE, SMALL_CNN
from cpo_tutorial.training.recipe import Recipe

NOISE_KINDS = ("uniform", "certainty", "group")

# How the recipe for a pretrained backbone differs from the small CNN's.
FROZEN_RECIPE = {
    "concept_weight": 10.0,
    "optimizer": "sgd",
    "learning_rate": 0.1,
    "schedule": "plateau",
    "batch_size": 128,
    "epochs": 200,
}
FINETUNE_RECIPE = {
    "learning_rate": 0.01,
    "backbone_rate_factor": 0.1,
    "batch_size": 32,
    "epochs": 30,
    "augment": True,
}


@dataclass(frozen=True, kw_only=True)
class Settings(Recipe):
    """A recipe, with the data, the noise and the model that it is used on.

    Attributes:
        data: ``"birds"``, ``"cub"``, ``"awa2"``, ``"celeba"``, or the path of a table.
        classes, labels, individual: Passed to the data set's loader, if they are set.
        hidden_groups: Concept groups to leave out, so that concepts cannot tell the class.
        noise: The rate of ``"uniform"`` or ``"group"`` noise.
        noise_kind: One of those, or ``"certainty"``, which has its own rates.
        noisy_validation: Whether validation labels are noised too. A user has no clean ones.
        repair: Whether to audit and repair the training and validation labels first.
        backbone: ``"cnn"``, the name of a timm model, or ``"features"`` for inputs that are.
        finetune: Whether a timm backbone is trained. Otherwise its features are cached.
        pretrained: With ``finetune``, whether to start from the published weights.
        last_stage: With ``finetune``, train only a ResNet's last stage, on cached maps.
        image_size: In pixels. The default is the data set's, or else the backbone's.
        auxiliary_weight, embedding_samples: As in ``Architecture``.
    """

    data: str = "birds"
    classes: int | None = None
    labels: str | None = None
    individual: float | None = None
    hidden_groups: tuple[str, ...] = ()
    noise: float = 0.0
    noise_kind: str = "uniform"
    noisy_validation: bool = True
    repair: bool = False
    model: str = "cbm"
    backbone: str = SMALL_CNN
    finetune: bool = False
    pretrained: bool = True
    last_stage: bool = False
    image_size: int | None = None
    auxiliary_weight: float = 5.0
    embedding_samples: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_name("model", self.model, MODELS)
        MODELS[self.model].check_loss(self.loss)
        check_probability("The noise rate", self.noise)
        check_name("noise_kind", self.noise_kind, NOISE_KINDS)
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
        if self.last_stage and not self.finetune:
            raise InputError("last_stage says what to fine-tune. Add finetune, or leave it out.")

    @property
    def frozen(self) -> bool:
        return self.backbone != SMALL_CNN and not self.finetune

    @property
    def audit_backbone(self) -> str:
        """What describes the images to a repair: the run's own backbone, if it is pretrained."""
        return self.backbone if self.pretrained else SMALL_CNN

    @property
    def method(self) -> str:
        """The book's name for this model, loss and use of RandInt."""
        name = MODELS[self.model].method_name(self.loss, bool(self.randint))
        return f"Repair, then {name}" if self.repair else name

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def as_row(self) -> dict[str, Any]:
        return as_cells(self.as_dict())


def as_cells(values: dict[str, Any]) -> dict[str, Any]:
    """Settings as a results table holds them."""
    return {k: ", ".join(v) if isinstance(v, tuple) else v for k, v in values.items()}


SETTING_NAMES = tuple(field.name for field in fields(Settings))


def make_settings(**given: Any) -> Settings:
    """Check the given settings, and fill in the rest to suit the backbone and the model."""
    given = {name: checked(name, value) for name, value in given.items()}
    drawn = given.get("data", "birds") == "birds" and not given.get("finetune")
    backbone = given.get("backbone", SMALL_CNN if drawn else PHOTO_BACKBONE)
    defaults: dict[str, Any] = {"backbone": backbone}
    if backbone != SMALL_CNN:
        defaults |= FINETUNE_RECIPE if given.get("finetune") else FROZEN_RECIPE
    if given.get("last_stage"):
        defaults["augment"] = False
    if given.get("model") in MODELS:
        defaults |= MODELS[given["model"]].recipe_changes
    return Settings(**defaults | given)


def checked(name: str, value: Any) -> Any:
    """A value as its setting's own type, so that 1 and 1.0 name the same run."""
    hints = get_type_hints(Settings)
    check_name("setting", name, hints)
    if hints[name] == tuple[str, ...]:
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
