"""The data set type, and what turns people's files into it."""

import lazy_loader

_LOADERS = [
    "load_awa2",
    "load_celeba",
    "load_cub",
    "cub_features",
    "wbcatt_features",
    "cebab_features",
]
# The lesson imports the type from here, and must not load the readers with it.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["augmentation"], {"sets": _LOADERS})
