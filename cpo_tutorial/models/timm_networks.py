"""What timm builds from a name, and what the network itself says of its input and its layers."""

import re
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from textwrap import shorten
from typing import Any

import torch
from torch import nn

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_path, digest, file_sums

LOCAL = re.compile("local-dir:", re.IGNORECASE)


def local_folder(name: str) -> Path | None:
    return as_path(LOCAL.sub("", name, 1)).absolute() if LOCAL.match(name) else None


def weights_on_disk(name: str) -> str:
    """A hash of a local folder's files, which unlike published ones may be replaced."""
    folder = local_folder(name)
    files = [*folder.glob("*.safetensors"), *folder.glob("config.json")] if folder else []
    return digest([file_sums(path) for path in sorted(files)]) if files else ""


def outline(name: str) -> Any:
    """The network without its weights. Its ``pretrained_cfg`` has its size and normalisation."""
    return _outline(name, weights_on_disk(name))


@cache
def _outline(name: str, _: str) -> Any:
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        return create(name, False)


def has_fixed_size(name: str) -> bool:
    return outline(name).pretrained_cfg.get("fixed_input_size", False)


def size_option(name: str, size: int) -> dict[str, int]:
    """Rounded up, since a transformer leaves out the pixels beyond its last whole patch."""
    from timm.layers import to_2tuple

    network = outline(name)
    if not has_fixed_size(name) or [*network.pretrained_cfg["input_size"][1:]] == [size, size]:
        return {}
    patch = to_2tuple(getattr(getattr(network, "patch_embed", None), "patch_size", 1))[0]
    return {"img_size": size + -size % patch}


def check_resnet(name: str) -> None:
    from timm.models import ResNet

    if not isinstance(outline(name), ResNet):
        raise InputError(
            f"last_stage needs one of timm's ResNets, and {name} is not. Leave it out."
        )


def create(name: str, pretrained: bool, **options: Any) -> nn.Module:
    """``timm.create_model``, with the cause named if it fails."""
    import timm  # Takes seconds, and the toy birds do not need it.

    folder = local_folder(name)
    if folder and pretrained:
        _check_not_pickled(folder)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except MemoryError:
        raise
    except Exception as error:  # The hub's client, its transport and timm each have their own.
        cause = shorten(str(error).strip().partition("\n")[0] or type(error).__name__, 160)
        raise InputError(_failure(name, cause, options)) from error


def _check_not_pickled(folder: Path) -> None:
    """timm would rather take a pickle than a safetensors file of another name."""
    pickles = sorted(
        path for ending in ("bin", "pth", "tar") for path in folder.glob(f"*.{ending}")
    )
    if pickles and not (folder / "model.safetensors").exists():
        weights = f"torch.load({str(pickles[0])!r}, weights_only=True)"
        line = f"safetensors.torch.save_file({weights}, {str(folder / 'model.safetensors')!r})"
        raise InputError(f"The weights in {folder} are a pickle. Convert them with {line}.")


def _failure(name: str, cause: str, options: dict[str, Any]) -> str:
    import timm

    if ":" not in name and not timm.is_model(name) and ("/" in name or as_path(name).is_dir()):
        guess = f" Did you mean '{'local-dir' if as_path(name).is_dir() else 'hf-hub'}:{name}'?"
    elif cause.startswith(("Unknown model", "Invalid pretrained tag")) and ":" not in name:
        nearest = get_close_matches(name, [*timm.list_models(), *timm.list_pretrained()], n=1)
        guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    elif cause.startswith("No pretrained weights"):
        return (
            f"No weights have been published for {name}. Choose from timm.list_pretrained(), or "
            "train it from nothing with --finetune --no-pretrained."
        )
    elif "img_size" in options and not _builds(name, options):
        return f"{name} cannot take {options['img_size']} px ({cause}). Leave image_size out."
    elif folder := local_folder(name):
        return f"timm cannot load {folder} ({cause}). It needs config.json and model.safetensors."
    else:
        return (
            f"Could not get the pretrained weights of {name} ({cause}). Check the name and the "
            "connection to huggingface.co, or choose the backbone 'cnn', which needs no download."
        )
    return f"Unknown backbone {name!r}.{guess} Use 'cnn', or a name that timm.create_model takes."


def _builds(name: str, options: dict[str, Any]) -> bool:
    import timm

    try:
        with torch.device("meta"):
            timm.create_model(name, **options)
    except Exception:
        return False
    return True
