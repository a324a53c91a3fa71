"""Do a run's labels look wrong? The audit answers, so the model's quality has no say."""

from dataclasses import replace

import numpy as np
import torch

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.labels import audit_split
from cpo_tutorial.data.choices import choices_in
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.reports.run import LabelCheck
from cpo_tutorial.running.baseline import features_of

#: Fewer labelled training rows than this show nothing either way.
LEAST_ROWS = 100
#: More rows than these would not change the answer.
MOST_ROWS = {"train": 5000, "val": 1000, "test": 1000}
#: Flips below this rate are not worth a warning.
LEAST_RATE = 0.02
#: Right labels that are hard to see can leave a floor too, but hardly one as high as this.
HIGH_FLOOR = 0.08


def check_labels(model: ConceptModel, given: ConceptData) -> LabelCheck | None:
    """Of the labels before any repair. The test rows are judged, and are no evidence."""
    if given.train.has_labels.sum() < LEAST_ROWS:
        return None
    parts = [_sample(split, MOST_ROWS[name]) for name, split in given.splits.items()]
    groups = [split.groups for split in parts if split.groups is not None]
    rows = Split(
        torch.cat([features_of(model, split) for split in parts]),
        torch.cat([split.concepts for split in parts]),
        torch.cat([split.classes for split in parts]),
        groups=np.concatenate(groups) if len(groups) == len(parts) else None,
    )
    is_test = torch.arange(len(rows)) >= len(rows) - len(parts[-1])
    columns = Columns(*choices_in(given.concept_names, rows.concepts), given.groups)
    try:
        audit = audit_split(rows, columns, progress=False, silent=is_test)
    except InputError:  # The rows are too much alike to vouch for each other.
        return None
    assert audit.signs and audit.silent_signs
    floor, test_floor = audit.signs.floor, audit.silent_signs.floor
    shows_flips = audit.settled and audit.flip_rate >= LEAST_RATE
    found = LabelCheck(audit.disagreement)
    if shows_flips:
        found = replace(found, flip_rate=audit.flip_rate)
    elif floor.low > HIGH_FLOOR:
        found = replace(found, floor=floor.value)
    if test_floor.low > (LEAST_RATE if shows_flips else HIGH_FLOOR):
        found = replace(found, test_floor=test_floor.value)
    return found


def _sample(split: Split, count: int) -> Split:
    rows = torch.randperm(len(split), generator=stream(0, "label check"))[:count]
    return split.take(rows.sort().values).hardened()
