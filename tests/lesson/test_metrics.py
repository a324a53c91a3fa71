import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from cpo_tutorial import InputError
from cpo_tutorial.metrics import (
    calibration_error,
    concept_auc,
    concept_balanced_accuracy,
    task_accuracy,
)


@given(st.integers(0, 10_000))
def test_concept_scores_match_scikit_learn_with_ties_unknowns_and_constants(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(60, 5)).round(1)
    labels = rng.choice([0, 1, np.nan], (60, 5), p=(0.5, 0.35, 0.15))
    labels[:, 3], labels[:, 4] = 1, np.nan
    known = [(c[~np.isnan(c)], z[~np.isnan(c)]) for c, z in zip(labels.T, logits.T, strict=True)][
        :3
    ]
    tensors = torch.tensor(logits), torch.tensor(labels)
    assert concept_auc(*tensors) == pytest.approx(np.mean([roc_auc_score(*k) for k in known]))
    balanced = np.mean([balanced_accuracy_score(c, z > 0) for c, z in known])
    assert concept_balanced_accuracy(*tensors) == pytest.approx(balanced)


def test_auc_is_undefined_without_both_labels():
    assert math.isnan(concept_auc(torch.eye(3), torch.ones(3, 3)))


def test_task_accuracy():
    assert task_accuracy(torch.eye(4), torch.tensor([0, 1, 2, 0])) == 0.75
    with pytest.raises(InputError, match=r"\(4, 1\)"):
        task_accuracy(torch.eye(4), torch.zeros(4, 1))


@pytest.mark.parametrize("score", [concept_auc, concept_balanced_accuracy, calibration_error])
def test_a_score_of_nothing_or_of_nan_is_nan(score):
    labels, nan = torch.tensor([[0.0], [1], [torch.nan]]), torch.full((3, 1), torch.nan)
    assert math.isnan(score(nan, labels))
    assert math.isnan(score(labels.nan_to_num(), nan))
    assert score(labels, labels) in (0, 1)  # A NaN beside an unknown label does not count.


def test_nan_logits_are_not_the_first_class():
    assert math.isnan(task_accuracy(torch.full((2, 3), torch.nan), torch.zeros(2).long()))


def test_logits_are_not_taken_for_probabilities():
    with pytest.raises(InputError, match="sigmoid"):
        calibration_error(torch.tensor([[3.0]]), torch.ones(1, 1))
