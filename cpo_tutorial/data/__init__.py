"""The data set type, and what turns images and arrays into it."""

from importlib import import_module
from typing import Any

#: Released under this path. They live in layers above, and so are fetched only when asked for.
_LOADERS = ("load_awa2", "load_celeba", "load_cub")
_TOP_LEVEL = ("ConceptData", "Split", "from_arrays", "load_table", "toy_birds")

__all__ = [*_LOADERS, *_TOP_LEVEL]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "cpo_tutorial.datasets" if name in _LOADERS else "cpo_tutorial"
    return getattr(import_module(home), name)
