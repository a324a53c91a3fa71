"""What stored settings mean, and when two runs are the same. No live default is read here."""

import json
from dataclasses import fields
from typing import Any

Values = dict[str, Any]
DATA = "images or labels"

#: What a setting meant in a file that lacks it. A new setting adds the value that gives the
#: behaviour from before it existed. No entry may change: a sweep's runs are named by them.
# fmt: off
ABSENT: Values = {
    "loss": "cpo", "estimator": "gumbel", "beta": 1.0, "samples": 1, "whole_set": False,
    "class_prior": False, "smoothing": 0.1, "focus": 2.0, "gce_exponent": 0.7,
    "assumed_noise": 0.2, "imbalance_weights": False, "concept_weight": 5.0, "randint": 0.25,
    "optimizer": "adam", "learning_rate": 0.02, "backbone_rate_factor": 1.0, "weight_decay": 4e-6,
    "schedule": "cosine", "batch_size": 64, "epochs": 20, "patience": 15, "stop_on": "score",
    "augment": False, "rotation": 0.0, "precision": "auto", "sharpness": 0.0, "last_stage": False,
    "auxiliary_weight": 5.0, "embedding_samples": 50, "standardise": False, "image_column": "image",
    "class_column": "class", "split_column": None, "rater_column": None, "certainty_column": None,
    "ignore_columns": [], "sheet": None, "split_names": [], "blank_means": "unknown",
    "minus_one_means": None, "soft_labels": False, "encoding": None, "features": None,
    "data": "birds", "classes": None, "labels": None, "individual": None, "boxes": False,
    "hidden_groups": [], "noise": 0.0, "noise_kind": "uniform", "noise_on_zeros": 0.0,
    "noisy_validation": True, "repair": False, "model": "cbm", "backbone": "cnn", "finetune": False,
    "pretrained": True, "image_size": None, "seed": 0, "whole_image": False, "dropout": 0.0,
    "feature_dropout": 0.0, "class_rate_factor": 1.0, "keep_classifier": True,
    "split_by": "row", "group_column": None, "zero_means": "no", "soft_repair": False,
}
_FROZEN_IN_VERSION_1 = {
    "concept_weight": 10.0, "optimizer": "sgd", "learning_rate": 0.1, "schedule": "plateau",
    "batch_size": 128, "epochs": 200,
}
_FINETUNED_IN_VERSION_1 = {
    "learning_rate": 0.01, "backbone_rate_factor": 0.1, "batch_size": 32, "epochs": 30,
    "augment": True,
}
# fmt: on


def defaults_taken(stored: Values) -> Values:
    """The settings that a stored run was not given, as it resolved them."""
    stored = ABSENT | stored
    if "given" in stored:
        return {name: stored[name] for name in ABSENT if name not in stored["given"]}
    # Version 1 did not say, so we go by what its defaults were.
    usual = ABSENT | {"backbone": "resnet18.a1_in1k"}
    if stored["backbone"] != "cnn":
        usual |= _FINETUNED_IN_VERSION_1 if stored["finetune"] else _FROZEN_IN_VERSION_1
    return {name: value for name, value in usual.items() if stored[name] == value}


class RunIdentity:
    """Two runs are the same if their resolved settings and their data are."""

    def __init__(self, values: Values, settings: Any) -> None:
        self.values = ABSENT | json.loads(json.dumps(values))
        self.ignored = {each.name for each in fields(settings) if not each.compare}

    @property
    def essence(self) -> Values:
        """The values that say something, which stay the same when a setting is added."""
        kept = {name: value for name, value in self.values.items() if name not in self.ignored}
        return {name: v for name, v in kept.items() if name not in ABSENT or v != ABSENT[name]}

    def differences(self, stored: Values) -> str:
        """How a stored run differs from this one, in words. Empty if it is the same."""
        ours, theirs = self.values, ABSENT | stored
        changed = [n for n in ours | theirs if ours.get(n) != theirs.get(n)]
        said = {name: repr(theirs.get(name)) for name in changed if name not in self.ignored}
        return ", ".join(f"{n} was {v}" if len(v) < 20 else f"other {n}" for n, v in said.items())
