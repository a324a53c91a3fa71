"""Our best advice today. It follows from the data, then from the backbone, then from the model."""

import math
from dataclasses import replace
from typing import Any

from torch import nn

from cpo_tutorial._support.devices import best_device, is_cpu_with_bfloat16
from cpo_tutorial._support.own_code import OWN, code_of
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.sets import DATA_SETS, PACKED
from cpo_tutorial.losses import loss_named
from cpo_tutorial.models import backbones, model_class
from cpo_tutorial.models.backbones import GIVEN_FEATURES, SMALL_CNN
from cpo_tutorial.models.timm_networks import has_fixed_size, outline
from cpo_tutorial.running.settings import Settings, checked_all
from cpo_tutorial.storage.settings import Values

# How the defaults for a pretrained backbone differ from the small CNN's.
WHEN_FROZEN = {
    "standardise": True,
    "feature_dropout": 0.1,
    "dropout": 0.6,
    "concept_weight": 10.0,
    "randint": 0.15,
    "weight_decay": 0.1,
    "stop_on": "never",
    "refit_head": True,
}
# Linear probing, and then fine-tuning (Kumar et al., 2022): a short way on from the frozen model.
WHEN_THAWED = WHEN_FROZEN | {
    "start_frozen": True,
    "learning_rate": 0.0005,
    "batch_size": 32,
    "epochs": 10,
    "augment": True,
    "gentle_crops": True,
}
# Every layer from the first step, as in the paper.
WHEN_FINETUNED = {
    "learning_rate": 0.01,
    "backbone_rate_factor": 0.1,
    "batch_size": 32,
    "epochs": 30,
    "augment": True,
}
#: These settings, and the pace, are those of the fine-tuning and not of the frozen run before it.
OF_TUNING = (
    *("finetune", "start_frozen", "last_stage", "augment", "gentle_crops"),
    *("optimizer", "schedule", "backbone_rate_factor", "sharpness", "patience"),
)
#: The settings whose default is not always their field's.
VARYING = {"backbone", "whole_image", "class_rate_factor", "estimator"}
VARYING |= {"bfloat16_features", *WHEN_THAWED, *WHEN_FINETUNED}
STEPS, CLASS_RATE = 1500, 0.04
BATCH_NORM_RATE, CONVNEXT_RATE, TRANSFORMER_RATE = 2e-4, 3e-5, 5e-6


def make_settings(loaded: ConceptData | None = None, /, **given: Any) -> Settings:
    """Check the given settings, and fill in those that need no data to be read."""
    if loaded:
        chosen = {k: v for k, v in loaded.loaded_with if v != getattr(Settings, k)}
        given = {"data": loaded.name, **chosen} | given
    given = checked_all(given)
    drawn = given.get("data", "birds") == "birds"
    names_features = bool(given.get("features")) or given.get("data") in PACKED
    has_features = loaded.train.inputs.ndim == 2 if loaded else names_features
    has_files = isinstance(loaded.train.inputs, ImageFiles) if loaded else not drawn
    usual = (
        GIVEN_FEATURES if has_features else backbones.FROZEN_BACKBONE if has_files else SMALL_CNN
    )
    # SGD is the paper's way, and the rates for going on from a frozen model are Adam's.
    may_thaw = given.get("pretrained", True) and given.get("optimizer") != "sgd"
    thaws = given.get("finetune") and given.get("start_frozen", may_thaw)
    if given.get("finetune"):
        usual = backbones.FROZEN_BACKBONE if thaws else backbones.TUNED_BACKBONE
    backbone = given.get("backbone", usual)
    defaults = {"backbone": backbone, "whole_image": not has_features and (has_files or not drawn)}
    is_fixed = given.get("data", "birds") in DATA_SETS
    defaults["split_by"] = "row" if is_fixed else "name" if has_features else "content"
    if backbone != SMALL_CNN:
        when_tuned = WHEN_THAWED if thaws else WHEN_FINETUNED
        defaults |= when_tuned if given.get("finetune") else WHEN_FROZEN
    if "patience" in given:  # It asks for early stopping, which a frozen backbone is spared.
        defaults.pop("stop_on", None)
    if given.get("optimizer") == "sgd":  # Its decay acts through the gradient, far more strongly.
        defaults.pop("weight_decay", None)
    if given.get("data") in PACKED:
        # They are components of standardised features. Scaling each would magnify the weakest.
        defaults["standardise"] = False
    if given.get("last_stage"):
        defaults["augment"] = False
    if "model" in given:
        defaults |= model_class(given["model"]).usual_settings
    kind = given.get("repair_kind", "posterior")
    if given.get("repair") and not kind.startswith(OWN):
        defaults |= dict.fromkeys(["soft_repair", "bounded_repair"], kind == "posterior")
        prefers = loss_named((defaults | given).get("loss", Settings.loss)).is_preference
        if (defaults | given)["soft_repair"] and prefers and not given.get("whole_set"):
            # It ranks concepts as BCE does, and still leaves the class head soft probabilities.
            defaults["estimator"] = "expected"
            if backbone != SMALL_CNN and (thaws or not given.get("finetune")):
                defaults["concept_weight"] = 15.0
    return Settings(**defaults | given, given=tuple(given))


def resolved(settings: Settings, data: ConceptData) -> Settings:
    """With the defaults that depend on the loaded data, or on what timm says of the backbone."""
    found = _pace(settings, len(data.train)) if settings.frozen else {}
    if settings.start_frozen and "backbone_rate_factor" not in settings.given:
        factor = _tuning_rate(settings.backbone) / settings.learning_rate
        found["backbone_rate_factor"] = float(f"{factor:.3g}")
    if "bfloat16_features" not in settings.given:
        found["bfloat16_features"] = _gains_by_bfloat16(settings)
    if not settings.image_size and settings.backbone != GIVEN_FEATURES:
        found["image_size"] = _image_size(settings, data)
    if settings.keep_classifier is None:
        asked = settings.backbone, model_class(settings.model).reads, _adapts(settings)
        found["keep_classifier"] = backbones.keeps_classifier(*asked)
    return replace(settings, **found)


def frozen_first(settings: Settings, data: ConceptData) -> Settings:
    """The run that fine-tuning starts from. It is the one that leaving out ``finetune`` gives."""
    usual = {name: getattr(Settings, name) for name in OF_TUNING}
    usual |= {name: WHEN_FROZEN[name] for name in ("weight_decay", "stop_on")}
    frozen = replace(settings, **usual, given=())
    return replace(frozen, **_pace(frozen, len(data.train)))


def _tuning_rate(name: str) -> float:
    """AdamW's rate for going on from a frozen solution. A network's layers tell its family."""
    layers = [*(code_of(name) if name.startswith(OWN) else outline(name)).modules()]
    if any(isinstance(layer, nn.BatchNorm2d) for layer in layers):
        return BATCH_NORM_RATE
    has_attention = any("Attention" in type(layer).__name__ for layer in layers)
    return TRANSFORMER_RATE if has_attention else CONVNEXT_RATE


def _gains_by_bfloat16(settings: Settings) -> bool:
    """A module of the reader's own may not bear it."""
    is_timms = settings.backbone != GIVEN_FEATURES and not settings.backbone.startswith(OWN)
    is_open = settings.begins_frozen and settings.precision == "auto"
    return is_timms and is_open and is_cpu_with_bfloat16(best_device())


def _adapts(settings: Settings) -> bool:
    return settings.finetune and not settings.start_frozen


def _pace(settings: Settings, rows: int) -> Values:
    """The class head needs about as many steps for a small table as for a large one.

    In so many, the layers before it would learn a small table by heart. So they move more slowly.
    """
    given = {name: getattr(settings, name) for name in settings.given}
    size = given.get("batch_size", min(max(rows // 16, 8), 128))
    batches = math.ceil(rows / size)
    epochs = given.get("epochs", min(max(round(STEPS / batches), 10), 150))
    for_adam = round(min(max(0.0006 * rows / (epochs * batches), 0.0002), 0.002), 5)
    rate = given.get("learning_rate", for_adam if settings.optimizer == "adam" else 0.1)
    factor = given.get("class_rate_factor", max(round(CLASS_RATE / rate), 1))
    return {
        "batch_size": size,
        "epochs": epochs,
        "learning_rate": rate,
        "class_rate_factor": factor,
    }


def _image_size(settings: Settings, data: ConceptData) -> int:
    if settings.backbone == SMALL_CNN:
        return data.image_size or 64
    # A frozen network cannot adapt to small images, and runs only once.
    is_own = settings.backbone.startswith(OWN)
    adapts = _adapts(settings) and (is_own or not has_fixed_size(settings.backbone))
    return (adapts and data.image_size) or backbones.usual_size(settings.backbone)
