"""A saved model is a folder with ``model.json`` and ``model.safetensors``. No pickles."""

from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save

from cpo_tutorial.errors import InputError
from cpo_tutorial.files import as_json, as_path, read_json, write_files
from cpo_tutorial.models import Architecture, ConceptModel, build_model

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
    weights = {name: value.cpu().contiguous() for name, value in model.state_dict().items()}
    return {WEIGHTS: save(weights), DESCRIPTION: as_json(asdict(model.architecture))}


def load_model(folder: str | Path) -> ConceptModel:
    """Read a model that ``save_model`` or ``cpo-tutorial train`` wrote, ready to predict."""
    folder = as_path(folder)
    fields = read_json(folder / DESCRIPTION)
    try:
        for names in ("concept_names", "class_names"):
            fields[names] = tuple(fields[names])
        model = build_model(Architecture(**fields), pretrained=False)
        model.load_state_dict(load_file(folder / WEIGHTS))
    except (KeyError, TypeError, OSError, RuntimeError, SafetensorError) as error:
        raise InputError(
            f"The model in {folder} is incomplete or damaged ({str(error).splitlines()[0]}). "
            f"Restore both {DESCRIPTION} and {WEIGHTS} from a copy."
        ) from error
    return model.eval()
