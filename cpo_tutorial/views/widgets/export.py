"""Weights in the form that ``network.js`` reads. It knows the small CNN, CBMs and ProbCBM."""

import base64
from typing import Any

import torch
from torch import Tensor

from cpo_tutorial.models import MODELS, ConceptModel
from cpo_tutorial.models.backbones import SmallCNN
from cpo_tutorial.models.cbm import CBM
from cpo_tutorial.models.probcbm import ProbCBM


def concept_predictor(model: ConceptModel) -> dict[str, Any] | None:
    """Image → concepts, or ``None`` for a model that only Python can run."""
    if not isinstance(model.backbone, SmallCNN) or not _is(model, CBM | ProbCBM):
        return None
    weights = {
        name: packed(value)
        for name, value in model.state_dict().items()
        if value.is_floating_point() and not name.startswith(("class_head", "auxiliary_head"))
    }
    return {"kind": "cbm" if isinstance(model, CBM) else "probcbm", "weights": weights}


def class_head(model: ConceptModel) -> dict[str, Any] | None:
    """Concept probabilities → classes, or ``None`` if the model needs more than those."""
    if not _is(model, CBM):
        return None
    return {name: packed(value) for name, value in model.class_head.state_dict().items()}


def _is(model: ConceptModel, kind: Any) -> bool:
    """A reader's subclass may compute anything, so it is none of ours."""
    return isinstance(model, kind) and type(model) in MODELS.values()


def packed(tensor: Tensor) -> dict[str, str]:
    """Base64 of the smallest type that loses nothing."""
    tensor = tensor.detach().cpu()
    if tensor.dtype != torch.uint8:
        fits_half = torch.equal(tensor.half().float(), tensor.float())
        tensor = tensor.half() if fits_half else tensor.float()
    kind = str(tensor.dtype).removeprefix("torch.")
    return {"type": kind, "bytes": base64.b64encode(tensor.numpy().tobytes()).decode()}
