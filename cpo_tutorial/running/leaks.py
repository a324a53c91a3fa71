"""The guard against scoring a model on its own training rows."""

from torch import Tensor

from cpo_tutorial.data.copies import count_near, grid_for, remembered
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.models import ConceptModel


def remember(model: ConceptModel, train: Split) -> None:
    if not isinstance(features := train.images, Tensor) or features.ndim != 2:
        model.trained_on |= frozenset(train.hashes())
        return
    if not model.trained_on:
        model.grid = grid_for(features, train.feature_names)
    model.trained_on |= remembered(features, model.grid)


def seen_in_training(model: ConceptModel, split: Split) -> int:
    """An image file is known by its bytes. Features are known even if they were rounded since."""
    features = split.images
    if (
        model.grid
        and isinstance(features, Tensor)
        and features.shape[1:] == (len(model.grid.names),)
    ):
        return count_near(features, model.grid, model.trained_on)
    return sum(each in model.trained_on for each in split.hashes())
