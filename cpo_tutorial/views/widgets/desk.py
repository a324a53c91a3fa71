"""The intervention desk."""

import math
from typing import Any

import torch

from cpo_tutorial.running.predict import predict
from cpo_tutorial.storage.models import as_model
from cpo_tutorial.views.widgets import export
from cpo_tutorial.views.widgets.base import Json, LiveFigure
from cpo_tutorial.views.widgets.examples import describe


def intervention_desk(model: Any, examples: Any) -> LiveFigure:
    """Play the expert: correct a model's concepts, and watch its class probabilities move.

    Args:
        model/examples: As in ``predict``. Up to 24 images are shown.
    """
    model = as_model(model)
    images, config = describe(examples, model.architecture)
    plain = predict(model, images)
    config["probs"] = plain.concept_probs.tolist()
    config["orders"] = plain.uncertainty.argsort(dim=1, descending=True, stable=True).tolist()

    def answer(question: Json) -> Json:
        corrections = [math.nan if value is None else value for value in question["corrections"]]
        image = images[question["image"]][None]
        result = predict(model, image, torch.tensor([corrections], dtype=torch.float))
        return {"classes": result.class_logits[0].softmax(0).tolist()}

    return LiveFigure("desk", config, answer, export.class_head(model))
