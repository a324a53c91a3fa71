"""The uncertainty explorer (Figs. 3, 13 and 14)."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial.data.augmentation import block, crop
from cpo_tutorial.experiments.measures.uncertainty import uncertainty_range
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.predict import predict
from cpo_tutorial.storage.models import as_model
from cpo_tutorial.views.widgets import export
from cpo_tutorial.views.widgets.base import Json, LiveFigure, methods
from cpo_tutorial.views.widgets.examples import describe

CHANGES = {"block": block, "crop": crop}


def uncertainty_explorer(models: Any, examples: Any) -> LiveFigure:
    """Drag a block or a crop window over an image, and watch each model's beliefs.

    ProbCBM's uncertainty has no upper bound. It is scaled so that its least and greatest
    values on these images, whole and with their middle blocked, are 0 and 1.

    Args:
        models: One model or run, or several in a list or by name, with the same concepts.
        examples: As in ``predict``. Up to 24 images are shown.
    """
    if isinstance(models, list | tuple):
        models = {f"model {number}": each for number, each in enumerate(models, 1)}
    models = models if isinstance(models, Mapping) else {"model": models}
    named = {name: as_model(each) for name, each in models.items()}
    specs = [model.architecture for model in named.values()]
    if len({spec.concept_names for spec in specs}) != 1:
        raise InputError("Give at least one model, and only models with the same concepts.")
    images, config = describe(examples, max(specs, key=lambda spec: spec.image_size))
    ranges = [_range(model, images) for model in named.values()]

    def answer(question: Json) -> Json:
        image = images[question["image"]][None]
        changed = CHANGES[question["mode"]](image, torch.tensor(question["box"]))
        beliefs = []
        for model in named.values():
            result = predict(model, torch.cat([image, changed]))
            pairs = zip(result.concept_probs.tolist(), result.uncertainty.tolist(), strict=True)
            before, after = ({"probs": probs, "uncertainty": unsure} for probs, unsure in pairs)
            beliefs.append({"before": before, "after": after})
        return {"models": beliefs}

    networks = [export.concept_predictor(model) for model in named.values()]
    sizes = {*images.shape[2:], *(spec.image_size for spec in specs)}
    offline = None
    if all(networks) and len(sizes) == 1:
        pixels = [export.packed(image) for image in images]
        offline = {"networks": networks, "pixels": pixels, "size": sizes.pop()}
    config |= {"methods": methods(list(named)), "ranges": ranges}
    return LiveFigure("explorer", config, answer, offline)


def _range(model: ConceptModel, images: Tensor) -> list[float]:
    both = torch.cat([images, block(images, torch.tensor([0.2, 0.2, 0.6, 0.6]))])
    return list(uncertainty_range(model, predict(model, both).uncertainty))
