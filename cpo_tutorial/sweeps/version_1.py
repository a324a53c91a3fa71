"""The name that version 1 gave to a sweep's run: a digest of every setting that it had."""

from dataclasses import asdict

from cpo_tutorial.files import digest
from cpo_tutorial.runs.settings import Settings, make_settings

NAMES = """
    loss estimator beta samples whole_set class_prior smoothing focus gce_exponent assumed_noise
    imbalance_weights concept_weight randint optimizer learning_rate backbone_rate_factor
    weight_decay schedule batch_size epochs patience stop_on augment rotation precision data
    classes labels individual hidden_groups noise noise_kind noisy_validation repair model backbone
    finetune pretrained last_stage image_size auxiliary_weight embedding_samples seed
"""


def first_name(task: str, settings: Settings, data_identity: str) -> str:
    """Empty if version 1 could not make this run, or made it wrongly."""
    known = {name: getattr(settings, name) for name in NAMES.split()}
    if Settings(**known) != settings or settings.repair or task == "audit":  # It audited otherwise.
        return ""
    if task == "gradients":  # It measured a plain CBM under uniform flips, whatever was asked.
        plain = asdict(make_settings(data=settings.data, backbone=settings.backbone))
        if any(known[n] != plain[n] for n in ("model", "noise_kind", "repair", "batch_size")):
            return ""
    return digest(task, known, data_identity, "0.1.0")
