"""A user's own module as a backbone. Settings and saved models know it by a name."""

from copy import deepcopy
from typing import Any

from torch import nn

from cpo_tutorial.errors import InputError
from cpo_tutorial.files import digest, tensor_digest

OWN = "own:"
_MODULES: dict[str, nn.Module] = {}


def adopt(module: Any) -> str:
    """Keep a copy of the module, under a name that follows from its layers and weights."""
    if not isinstance(module, nn.Module):
        raise InputError(f"A backbone must be a name or an nn.Module, not {module!r}.")
    kept = deepcopy(module).cpu().float()
    name = OWN + digest(repr(kept), tensor_digest(*kept.state_dict().values()))
    _MODULES[name] = kept
    return name


def own_module(name: str) -> nn.Module:
    if name not in _MODULES:
        raise InputError(
            "This model's backbone is a module of your own, whose code is not saved. Give it, "
            "in Python: load_model(folder, backbone=module)."
        )
    return _MODULES[name]
