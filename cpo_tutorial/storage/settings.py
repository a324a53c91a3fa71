"""What stored settings mean, and when two runs are the same. No live default is read here."""

import json
import math
from dataclasses import fields
from typing import Any

from cpo_tutorial._support.own_code import OWN, title_of

Values = dict[str, Any]
#: Beside its settings, a run is known by a hash of its data, and by a probe of any own code.
DATA, PROBE = "images or labels", "results from your own code"
#: Processors round a probe's numbers differently, by well under this share.
PROBE_TOLERANCE = 1e-4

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
    "bounded_repair": False, "refit_head": False, "start_frozen": False, "gentle_crops": False,
    "bfloat16_features": False, "repair_kind": "posterior", "repair_validation": False,
}
# fmt: on


class RunIdentity:
    """Two runs are the same if their resolved settings, their data and their own code are."""

    def __init__(self, values: Values, settings: Any) -> None:
        self.values = ABSENT | json.loads(json.dumps(values))
        self.ignored = {each.name for each in fields(settings) if not each.compare}

    @property
    def essence(self) -> Values:
        """The values that say something, which stay the same when a setting is added."""
        kept = {name: value for name, value in self.values.items() if name not in self.ignored}
        if PROBE in kept:
            kept[PROBE] = [f"{number:.4e}" for number in kept[PROBE]]
        return {name: v for name, v in kept.items() if name not in ABSENT or v != ABSENT[name]}

    def differences(self, stored: Values) -> str:
        """How a stored run differs from this one, in words. Empty if it is the same."""
        ours, theirs = dict(self.values), ABSENT | stored
        if PROBE not in theirs:  # Its hashes of own code may be of an earlier kind.
            ours, theirs = _without_hashes(ours), _without_hashes(theirs)
        our_probe, their_probe = ours.pop(PROBE, []), theirs.pop(PROBE, None)
        said = []
        for name in ours | theirs:
            if name not in self.ignored and ours.get(name) != theirs.get(name):
                was = repr(theirs.get(name))
                said.append(f"{name} was {was}" if len(was) < 20 else f"other {name}")
        if not said and their_probe is not None and not _agree(our_probe, their_probe):
            said.append(f"other {PROBE}")
        return ", ".join(said)

    def cannot_vouch_for(self, stored: Values) -> bool:
        """Whether the stored run has own code, and no probe to tell if that was edited since."""
        return PROBE in self.values and PROBE not in stored


def _without_hashes(values: Values) -> Values:
    own = {name: value for name, value in values.items() if str(value).startswith(OWN)}
    return values | {name: OWN + title_of(value) for name, value in own.items()}


def _agree(ours: list[float], theirs: list[float]) -> bool:
    return len(ours) == len(theirs) and all(
        math.isclose(a, b, rel_tol=PROBE_TOLERANCE) for a, b in zip(ours, theirs, strict=True)
    )
