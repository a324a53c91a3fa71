"""A saved model is a folder with ``model.json`` and ``model.safetensors``. No pickles."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from cpo_tutorial import models
from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.files import as_json, as_path, read_json, write_files
from cpo_tutorial._support.own_code import OWN, title_of
from cpo_tutorial.data.copies import Grid
from cpo_tutorial.models import Architecture, ConceptModel
from cpo_tutorial.models.backbones import backbone_name
from cpo_tutorial.models.base import ModelOptions
from cpo_tutorial.running.calibration import Calibration
from cpo_tutorial.storage import version_1
from cpo_tutorial.storage.settings import ABSENT, Values

DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"
#: Among the weights, the tensors that summarise the training set begin with this.
SUMMARY = "familiar/"


def save_model(model: ConceptModel, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write a model into ``folder``. One that is already there is kept, unless ``overwrite``."""
    folder = as_path(folder)
    if not overwrite and any((folder / name).exists() for name in (DESCRIPTION, WEIGHTS)):
        raise InputError(
            f"{folder} already holds a model. Choose another folder, or pass overwrite=True."
        )
    write_files({folder / name: content for name, content in model_files(model).items()})


def description(model: ConceptModel) -> dict[str, Any]:
    """The architecture as files hold it. It names the model's real class, however it was built."""
    named: Any = model.architecture.model
    is_true = getattr(named, "code", None) is type(model)
    return asdict(model.architecture) | {
        "model": named if is_true else models.model_name(type(model))
    }


def model_files(model: ConceptModel) -> dict[str, bytes]:
    tensors = model.state_dict() | {SUMMARY + k: v for k, v in (model.familiar or {}).items()}
    weights = {name: value.cpu().contiguous().clone() for name, value in tensors.items()}
    fitted = {
        "calibration": model.calibration and asdict(model.calibration),
        "split_by": model.split_by,
    }
    seen = {"trained_on": " ".join(sorted(model.trained_on))}
    seen |= {"grid": json.dumps(asdict(model.grid))} if model.grid else {}
    return {WEIGHTS: save(weights, seen), DESCRIPTION: as_json(description(model) | fitted)}


def load_model(
    folder: str | Path,
    *,
    backbone: nn.Module | None = None,
    model: type[ConceptModel] | None = None,
) -> ConceptModel:
    """Read a model that ``save_model`` or ``cpo-tutorial train`` wrote, ready to predict.

    Code is never saved. If the backbone was a module of your own, give it as ``backbone``. If
    the model was of a class of your own, give that as ``model``.
    """
    folder = as_path(folder)
    stored = {each.name: ABSENT[each.name] for each in fields(ModelOptions)}
    stored |= read_json(folder / DESCRIPTION)
    if backbone is not None:
        stored["backbone"] = _same_backbone(stored, backbone, folder)
    if model is not None:
        stored["model"] = _same_class(str(stored.get("model")), model)
    try:
        for names in ("concept_names", "class_names"):
            stored[names] = tuple(stored[names])
        stored["feature_names"] = tuple(stored.get("feature_names", ()))
        fitted = stored.pop("calibration", None)
        split_by = stored.pop("split_by", ABSENT["split_by"])
        loaded = models.build_model(Architecture(**stored), pretrained=False)
        loaded.split_by = split_by
        loaded.calibration = fitted and Calibration(**fitted)
        weights = load_file(folder / WEIGHTS)
        summary = [name for name in weights if name.startswith(SUMMARY)]
        loaded.familiar = {
            name.removeprefix(SUMMARY): weights.pop(name) for name in summary
        } or None
        loaded.load_state_dict(weights)
        with safe_open(folder / WEIGHTS, "pt") as file:
            seen = file.metadata() or {}
        loaded.trained_on = frozenset(seen.get("trained_on", "").split())
        loaded.grid = Grid(**json.loads(seen["grid"])) if "grid" in seen else None
    except (KeyError, TypeError, OSError, RuntimeError, SafetensorError) as error:
        otherwise = " Or your class has other layers than it had." if model else ""
        raise InputError(
            f"The model in {folder} is incomplete or damaged ({str(error).splitlines()[0]}). "
            f"Restore both {DESCRIPTION} and {WEIGHTS} from a copy.{otherwise}"
        ) from error
    return loaded.eval()


def _same_backbone(stored: Values, given: nn.Module, folder: Path) -> str:
    was, name = str(stored.get("backbone")), backbone_name(given)
    if not was.startswith(OWN):
        raise InputError(f"The model in {folder} has the backbone {was}. Leave yours out.")
    is_frozen = stored.get("feature_width") and not stored["start_frozen"]
    if is_frozen and title_of(was) != title_of(name):
        notice("This backbone's layers or weights are not those that the model trained on.")
    elif title_of(was) == title_of(name) and was != name:
        notice("The backbone's code may have changed since the model was trained.")
    return name


def _same_class(stored: str, given: type[ConceptModel]) -> str:
    name = models.model_name(given)
    if version_1.may_be_saved_as(stored, given):
        return name
    was = title_of(stored) if stored.startswith(OWN) else stored
    if given.__name__ != was:
        raise InputError(f"This model was saved as a {was}, not a {given.__name__}. Give that.")
    if stored != name:
        notice(f"The code of {was} may have changed since the model was trained.")
    return name


def as_model(given: Any) -> ConceptModel:
    """A model, a run's model, or the one that is saved in a folder."""
    model = load_model(given) if isinstance(given, str | Path) else getattr(given, "model", given)
    if not isinstance(model, ConceptModel):
        raise InputError(f"Give a model, a run or its folder, not a {type(given).__name__}.")
    return model
