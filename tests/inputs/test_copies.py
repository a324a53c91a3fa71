"""Copies are known although their features were rounded, and a category is no copy."""

import numpy as np
import pytest
import torch

from cpo_tutorial import evaluate, from_arrays, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.data import cub_features
from cpo_tutorial.data.copies import count_near, grid_for, originals, remembered

RNG = np.random.default_rng(0)
ROUNDINGS = {
    "the last digit": lambda x: x * (1 + 3e-7),
    "float16": lambda x: x.half().float(),
    "bfloat16": lambda x: x.bfloat16().float(),
}
TELLING = {
    "an embedding": RNG.normal(size=(500, 200)),
    "a dozen units": RNG.normal(size=(500, 12)) * np.logspace(-3, 3, 12),
    "mostly zeros": (RNG.normal(size=(500, 15)) @ RNG.normal(size=(15, 100)) - 3).clip(0),
    "a fingerprint": RNG.random((500, 300)) < 0.2,
}
CATEGORIES = {
    "one-hot": np.eye(5)[RNG.choice(5, (600, 7), p=[0.8, *[0.05] * 4])].reshape(600, -1),
    "scaled ratings": RNG.integers(0, 4, (600, 4)) / 3,
    "a word's embedding": RNG.normal(size=(9, 64))[RNG.integers(0, 9, 600)],
    "one measurement": RNG.normal(size=(600, 1)).astype("f2"),
}


def labelled(features, **options):
    rows = np.arange(len(features))
    return from_arrays(features, rows[:, None] % 2, rows % 2, report=False, **options)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("kind", TELLING)
def test_a_rounded_row_is_its_original_and_no_other(kind, rounding):
    rows = torch.tensor(TELLING[kind]).float()
    numbers = originals(torch.cat([rows, ROUNDINGS[rounding](rows[:200])]))
    assert len({*numbers[:500]}) == 500 and (numbers[500:] == numbers[:200]).mean() > 0.98


def test_a_saved_model_knows_rounded_training_rows_and_a_drawn_split_keeps_copies_together():
    rows = torch.tensor(TELLING["an embedding"]).float()
    result = run(labelled(torch.cat([rows, rows.half()[:100]])), epochs=1, out="out")
    assert result.report.seen_in_training == 0
    train = result.data.train
    again = labelled(train.inputs.bfloat16().flip(0)).test
    with pytest.warns(Notice, match=f"trained on {len(again)} of these {len(again)}"):
        evaluate("out", again)


@pytest.mark.parametrize("kind", CATEGORIES)
def test_equal_rows_of_a_few_categories_are_split_evenly_and_are_no_leak(kind):
    data = labelled(CATEGORIES[kind])
    assert [len(split) for split in data.splits.values()] == [420, 60, 120]
    assert data.test.classes.sum() == 60
    assert run(data, epochs=1).report.seen_in_training == 0


def test_no_bird_of_the_test_split_passes_for_a_training_bird():
    train, _, test = (split.inputs for split in cub_features().splits.values())
    hashes = frozenset(remembered(train, grid := grid_for(train)))
    assert count_near(test, grid, hashes) == 0 and count_near(train.half(), grid, hashes) == 4796
