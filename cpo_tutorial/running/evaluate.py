"""Scoring any model, run or folder on any split. The arithmetic is in ``evaluation.py``."""

from typing import Any

import pandas as pd
import torch

from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial.data.dataset import ConceptData, Split, group_numbers
from cpo_tutorial.evaluation import corrected_in_turn, scores
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.backbones import GIVEN_FEATURES
from cpo_tutorial.running.alignment import split_for
from cpo_tutorial.running.leaks import seen_in_training
from cpo_tutorial.storage import version_1
from cpo_tutorial.storage.models import as_model


def evaluate(model: Any, split: Split, *, precision: str = "auto") -> dict[str, float]:
    """The model's scores on exactly the rows that it is given.

    ``corrected_accuracy`` is with every known concept corrected, on the rows that have one.
    The split may come from another table: its concepts and classes are matched by name. Of a
    whole data set, the test split is scored. It warns of images that the model trained on.
    """
    model, split = _paired(model, split)
    if seen := seen_in_training(model, split):
        remedy = "Remove the copies, or give them one split."
        if model.split_by == "content" and model.architecture.backbone == GIVEN_FEATURES:
            remedy += ' If these are its own data, load them with split_by="content".'
        notice(
            f"The model trained on {seen:,} of these {len(split):,} images, which flatters its "
            f"scores. {remedy}"
        )
    return scores(model, split, precision)


def intervention_curve(
    model: ConceptModel,
    split: Split,
    *,
    by: str = "group",
    order: str = "uncertain",
    seed: int = 0,
) -> pd.DataFrame:
    """Task accuracy as an expert corrects each image's concepts, from none to all (Fig. 4).

    Rows with no known concept label cannot be corrected, and are left out.

    Args:
        by: Correct a whole ``"group"`` at a time, or one ``"concept"``.
        order: The most ``"uncertain"`` first, or a ``"random"`` order for each image.
        seed: Chooses the random order.

    Returns:
        The columns ``corrected`` and ``task_accuracy``.
    """
    check_name("unit of correction", by, ("group", "concept"))
    check_name("order", order, ("uncertain", "random"))
    model, split = _paired(model, split)
    names = model.architecture.concept_names
    groups = group_numbers(names) if by == "group" else torch.arange(len(names))
    return corrected_in_turn(model, split, groups, order, seed)


def _paired(model: Any, data: Any) -> tuple[ConceptModel, Split]:
    model = as_model(model)
    split = data.test if isinstance(data, ConceptData) else data
    if not isinstance(split, Split):
        raise InputError(f"Give a split, as in load_table(...).test, not a {type(data).__name__}.")
    version_1.warn_of_other_test_rows(model, split)
    return model, split_for(model.architecture, split)
