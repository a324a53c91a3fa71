"""A saved model is a folder with ``model.json`` and ``model.safetensors``. No pickles."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import nn

from cpo_tutorial.errors import InputError, notice
from cpo_tutorial.files import as_json, as_path, read_json, write_files
from cpo_tutorial.models import Architecture, ConceptModel, build_model
from cpo_tutorial.models.own import OWN, adopt

DESCRIPTION, WEIGHTS = "model.json", "model.safetensors"


def save_model(model: ConceptModel, folder: str | Path, *, overwrite: bool = False) -> None:
    """Write a model into ``folder``. One that is already there is kept, unless ``overwrite``."""
    folder = as_path(folder)
    if not overwrite and any((folder / name).exists() for name in (DESCRIPTION, WEIGHTS)):
        raise InputError(
            f"{folder} already holds a model. Choose another folder, or pass overwrite=True."
        )
    write_files({folder / name: content for name, content in model_files(model).items()})


def model_files(model: ConceptModel) -> dict[str, bytes]:
    weights = {name: value.cpu().contiguous().clone() for name, value in model.state_dict().items()}
    seen = {"trained_on": " ".join(sorted(model.trained_on))}
    return {WEIGHTS: save(weights, seen), DESCRIPTION: as_json(asdict(model.architecture))}


def load_model(folder: str | Path, *, backbone: nn.Module | None = None) -> ConceptModel:
    """Read a model that ``save_model`` or ``cpo-tutorial train`` wrote, ready to predict.

    If it was trained on a module of your own, give that as ``backbone``: code is never saved.
    """
    folder = as_path(folder)
    fields = read_json(folder / DESCRIPTION)
    if backbone is not None:
        stored, fields["backbone"] = str(fields.get("backbone")), adopt(backbone)
        if not stored.startswith(OWN):
            raise InputError(f"The model in {folder} has the backbone {stored}. Leave yours out.")
        if fields.get("feature_width") and stored != fields["backbone"]:
            notice("This backbone's layers or weights are not those that the model trained on.")
    try:
        for names in ("concept_names", "class_names"):
            fields[names] = tuple(fields[names])
        model = build_model(Architecture(**fields), pretrained=False)
        model.load_state_dict(load_file(folder / WEIGHTS))
        with safe_open(folder / WEIGHTS, "pt") as file:
            model.trained_on = frozenset((file.metadata() or {}).get("trained_on", "").split())
    except (KeyError, TypeError, OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"The model in {folder} is incomplete or damaged ({str(error).splitlines()[0]}). "
            f"Restore both {DESCRIPTION} and {WEIGHTS} from a copy."
        ) from error
    return model.eval()


def as_model(given: Any) -> ConceptModel:
    """A model, a run's model, or the one that is saved in a folder."""
    model = load_model(given) if isinstance(given, str | Path) else getattr(given, "model", given)
    if not isinstance(model, ConceptModel):
        raise InputError(f"Give a model, a run or its folder, not a {type(given).__name__}.")
    return model
