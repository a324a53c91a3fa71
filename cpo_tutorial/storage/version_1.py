"""The names that version 1 gave to a sweep's run, so that its runs are found again."""

from dataclasses import replace

from cpo_tutorial._support.files import digest
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.models.backbones import timm_config
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.storage.settings import DATA

FIRST_SETTINGS = """
    loss estimator beta samples whole_set class_prior smoothing focus gce_exponent assumed_noise
    imbalance_weights concept_weight randint optimizer learning_rate backbone_rate_factor
    weight_decay schedule batch_size epochs patience stop_on augment rotation precision data
    classes labels individual hidden_groups noise noise_kind noisy_validation repair model backbone
    finetune pretrained last_stage image_size auxiliary_weight embedding_samples seed
"""


def earlier_names(task: str, settings: Settings, data: ConceptData, identity: str) -> list[str]:
    names, spellings = [], [settings]
    if settings.image_size and settings.image_size == _unstated_size(settings, data):
        spellings.append(replace(settings, image_size=None))
    for each in spellings:
        essence = each.identity(identity).essence
        names.append(digest(task, essence))
        if essence.keys() <= {DATA, *FIRST_SETTINGS.split()} and _was_right_at_first(task, each):
            known = {name: getattr(each, name) for name in FIRST_SETTINGS.split()}
            names.append(digest(task, known, identity, "0.1.0"))
    return names


def _unstated_size(settings: Settings, data: ConceptData) -> int:
    if settings.backbone == "cnn":
        return data.image_size or 64
    config = timm_config(settings.backbone)
    small = settings.finetune and not config.fixed_input_size and data.image_size
    return small or config.input_size[-1]


def _was_right_at_first(task: str, settings: Settings) -> bool:
    """The first release audited otherwise, and took a plain CBM's gradients whatever was asked."""
    plain = "cbm", "uniform", 64 if settings.backbone == "cnn" else 128
    is_plain = (settings.model, settings.noise_kind, settings.batch_size) == plain
    return not settings.repair and task != "audit" and (task != "gradients" or is_plain)
