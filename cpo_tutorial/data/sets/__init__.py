"""The data sets, by name."""

from collections.abc import Callable

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.data.sets.awa2 import load_awa2
from cpo_tutorial.data.sets.birds import toy_birds
from cpo_tutorial.data.sets.celeba import load_celeba
from cpo_tutorial.data.sets.cub import load_cub
from cpo_tutorial.data.sets.packed import cebab_features, cub_features, wbcatt_features

PACKED: dict[str, Callable[..., ConceptData]] = {
    each.__name__: each for each in (cub_features, wbcatt_features, cebab_features)
}
DATA_SETS: dict[str, Callable[..., ConceptData]] = {
    "birds": toy_birds,
    "cub": load_cub,
    "awa2": load_awa2,
    "celeba": load_celeba,
    **PACKED,
}
