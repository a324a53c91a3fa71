"""Concept Preference Optimization (Penaloza et al., 2025), and the models that it trains."""

from importlib import import_module as _import

import lazy_loader as _lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so that a loss needs only torch.
_exported, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
_MODULES = ("data", "experiments", "interventions", "losses", "metrics", "models", "noise")


def __getattr__(name: str) -> object:
    return _import(f"{__name__}.{name}") if name in _MODULES else _exported(name)
