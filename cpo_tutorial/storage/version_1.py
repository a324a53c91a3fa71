"""All that reads format version 1, where it differs from today's.

A setting that version 1 lacked needs nothing here: ``settings.ABSENT`` says what it meant.
"""

from copy import copy
from itertools import product
from pathlib import Path

from cpo_tutorial._support.errors import notice
from cpo_tutorial._support.files import digest
from cpo_tutorial._support.own_code import OWN
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.models import MODELS, ConceptModel
from cpo_tutorial.models.timm_networks import outline
from cpo_tutorial.storage.settings import ABSENT, DATA, RunIdentity, Values

# fmt: off
FROZEN_DEFAULTS = {
    "concept_weight": 10.0, "optimizer": "sgd", "learning_rate": 0.1, "schedule": "plateau",
    "batch_size": 128, "epochs": 200,
}
FINETUNED_DEFAULTS = {
    "learning_rate": 0.01, "backbone_rate_factor": 0.1, "batch_size": 32, "epochs": 30,
    "augment": True,
}
# fmt: on
FIRST_SETTINGS = """
    loss estimator beta samples whole_set class_prior smoothing focus gce_exponent assumed_noise
    imbalance_weights concept_weight randint optimizer learning_rate backbone_rate_factor
    weight_decay schedule batch_size epochs patience stop_on augment rotation precision data
    classes labels individual hidden_groups noise noise_kind noisy_validation repair model backbone
    finetune pretrained last_stage image_size auxiliary_weight embedding_samples seed
"""


def given(stored: Values) -> list[str]:
    """Version 1 did not say which settings were given, so we take those that were no default."""
    stored = ABSENT | stored
    usual = ABSENT | {"backbone": "resnet18.a1_in1k"}
    if stored["backbone"] != "cnn":
        usual |= FINETUNED_DEFAULTS if stored["finetune"] else FROZEN_DEFAULTS
    return [name for name, value in usual.items() if stored[name] != value]


def finished_settings(stored: Values, model: Values) -> Values:
    """A finished run's settings, resolved. The image size was kept with the ``model`` alone."""
    size = None if stored["backbone"] == "features" else model["image_size"]
    return stored | {"given": given(stored), "image_size": size}


def stopped_settings(stored: Values) -> Values:
    """A checkpoint's settings. It does not show whether its image size was given."""
    return stored | {"given": given(stored | {"image_size": None})}


def warn_of_other_test_rows(model: ConceptModel, split: Split) -> None:
    """Its models have no hashes of their training images, so an overlap cannot be counted."""
    from_a_table = split.ids is not None
    if model.split_by == "row" and not model.trained_on and from_a_table:
        notice(
            "This model has no record of its training images, and may have seen some of these. "
            'To get its own test rows, load its table with split_by="row".'
        )


def may_be_saved_as(name: str, kind: type[ConceptModel]) -> bool:
    """A subclass of one of our models was saved under that model's name."""
    return name in MODELS and issubclass(kind, MODELS[name])


def adopt_sweep_run(path: Path, task: str, run: RunIdentity, data: ConceptData) -> None:
    """Give today's name, ``path``, to what a sweep kept of this run, finished or not."""
    places = path, path.with_suffix(".unfinished")
    for ours, name in product(places, _earlier_names(task, run, data)):
        theirs = ours.with_stem(name)
        if theirs.exists() and not ours.exists():
            theirs.rename(ours)


def _earlier_names(task: str, run: RunIdentity, data: ConceptData) -> list[str]:
    spellings, size = [run], run.values["image_size"]
    if size and size == _unstated_size(run.values, data):
        unstated = copy(run)
        unstated.values = run.values | {"image_size": None}
        spellings.append(unstated)
    names, first_settings = [], FIRST_SETTINGS.split()
    for each in spellings:
        names.append(digest(task, each.essence))
        if each.essence.keys() <= {DATA, *first_settings} and _was_right_at_first(
            task, each.values
        ):
            known = {name: each.values[name] for name in first_settings}
            names.append(digest(task, known, each.values[DATA], "0.1.0"))
    return names


def _unstated_size(settings: Values, data: ConceptData) -> int:
    if settings["backbone"] == "cnn":
        return data.image_size or 64
    name = settings["backbone"]
    config = {} if name.startswith(OWN) else outline(name).pretrained_cfg
    if settings["finetune"] and not config.get("fixed_input_size") and data.image_size:
        return data.image_size
    return config.get("input_size", [224])[-1]


def _was_right_at_first(task: str, settings: Values) -> bool:
    """The first release audited otherwise, and took a plain CBM's gradients whatever was asked."""
    if settings["repair"] or task == "audit":
        return False
    plain = "cbm", "uniform", 64 if settings["backbone"] == "cnn" else 128
    asked = settings["model"], settings["noise_kind"], settings["batch_size"]
    return task != "gradients" or asked == plain
