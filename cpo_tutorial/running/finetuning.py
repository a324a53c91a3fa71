"""Fine-tuning that starts from the frozen model, and must beat it (Kumar et al., 2022).

New heads are wrong at first, and their large gradients spoil the features that they are given. So
the heads are trained on frozen features, and only then does the network move.
"""

import math
from dataclasses import replace

import pandas as pd
from torch import Tensor

from cpo_tutorial._support.devices import best_device, on_device
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.evaluation import answers
from cpo_tutorial.experiments.comparisons import merits
from cpo_tutorial.metrics import concept_auc, task_accuracy, validation_score
from cpo_tutorial.models import ConceptModel, build_model
from cpo_tutorial.models.backbones import POOLED
from cpo_tutorial.running.defaults import frozen_first
from cpo_tutorial.running.fit import fit
from cpo_tutorial.running.inputs import as_features
from cpo_tutorial.running.settings import Settings


def new_model(data: ConceptData, settings: Settings) -> ConceptModel:
    """A model as its training finds it. With ``start_frozen``, its heads are trained already."""
    if settings.start_frozen:
        return FrozenStart(data, settings).thawed()
    return _untrained(data, settings)


def _untrained(data: ConceptData, settings: Settings) -> ConceptModel:
    architecture = settings.architecture(data)
    model = build_model(architecture, seed=settings.seed, pretrained=settings.pretrained)
    model.split_by = settings.split_by or model.split_by
    model.backbone.measure(data.train.inputs)
    return on_device(model, best_device())


class FrozenStart:
    """The frozen ``model``, and its ``data``, which are features."""

    def __init__(self, images: ConceptData, settings: Settings, progress: bool = False) -> None:
        self.images, self.settings = images, settings
        frozen = frozen_first(settings, images)
        train, val = (as_features(s, frozen, POOLED, progress) for s in (images.train, images.val))
        self.data = replace(
            images, train=train, val=val, test=val
        )  # Nothing here reads the test split.
        self.model = _untrained(self.data, frozen)
        fit(self.model, self.data, frozen, seed=settings.seed, calibrate=False, progress=progress)

    def thawed(self) -> ConceptModel:
        """A model that gives the same answers, and whose network can train."""
        model = _untrained(self.images, self.settings)
        model.load_state_dict(self.model.state_dict(), strict=False)
        return model

    def is_beaten_by(self, tuned: ConceptModel) -> bool:
        """On the validation split, and by more than the standard error of the gain in accuracy."""
        val = self.images.val
        (ours, we_hit), (theirs, they_hit) = (
            validated(self.model, self.data.val),
            validated(tuned, val),
        )
        before, after = merits(pd.DataFrame([ours, theirs]))
        luck = math.sqrt((we_hit != they_hit).sum()) / len(val)
        return after - before > luck


def validated(model: ConceptModel, val: Split) -> tuple[dict[str, float], Tensor]:
    """The validation scores, and which rows get the right class."""
    concept_logits, class_logits, _ = answers(model, val.inputs)
    accuracy = task_accuracy(class_logits, val.classes)
    auc = concept_auc(concept_logits, val.hardened().concepts)
    score = validation_score(accuracy, auc)
    scores = {"val_score": score, "val_task_accuracy": accuracy, "val_concept_auc": auc}
    return scores, class_logits.argmax(1) == val.classes


def inputs_for(model: ConceptModel, data: ConceptData) -> ConceptData:
    """A frozen model that was kept cannot read the feature maps on which a last stage trained."""
    origin = data.train.origin
    if not origin or origin.network == model.architecture.frozen_part:
        return data
    return data.map_splits(lambda split: replace(split, inputs=split.images, origin=None))
