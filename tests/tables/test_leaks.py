"""No image, copy or group lies in two splits, and a drawn split does not depend on the order."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from folders import write_image
from hypothesis import given
from hypothesis import strategies as st

from cpo_tutorial import InputError, from_arrays, load_table
from cpo_tutorial._support.errors import Notice

PICTURES = np.random.default_rng(0).normal(size=(1000, 6))


def drawn(images, classes, groups=None, names=None):
    """Each row's split. An image is a number, and rows with the same number are copies."""
    features = pd.DataFrame(PICTURES[images], index=range(len(images)) if names is None else names)
    data = from_arrays(features, features > 0, classes, groups=groups, report=False)
    splits = pd.Series({row: name for name, split in data.splits.items() for row in split.ids})
    return splits[features.index].to_numpy()


@given(st.integers(0, 10**6), st.integers(2, 6), st.booleans())
def test_copies_and_groups_stay_together_in_any_order(seed, kinds, grouped):
    rng = np.random.default_rng(seed)
    images, classes = rng.integers(0, 400, 120), rng.integers(0, kinds, 120)
    groups = rng.integers(0, 80, 120) if grouped else None
    splits = drawn(images, classes, groups)
    for together in (images, *[groups] * grouped):
        assert pd.Series(splits).groupby(together).nunique().max() == 1
    assert {*classes[splits == "train"]} == {*classes} and len({*splits}) == 3
    order = rng.permutation(120)
    again = drawn(images[order], classes[order], groups[order] if grouped else None, order)
    assert (again == splits[order]).all()


@pytest.mark.parametrize("kinds", [2, 20, 250])
def test_the_shares_hold_and_deleting_rows_hardly_moves_the_rest(kinds):
    images, classes = np.arange(1000), np.arange(1000) % kinds
    splits = drawn(images, classes)
    shares = pd.Series(splits).value_counts(normalize=True)[["train", "val", "test"]]
    assert shares.tolist() == pytest.approx([0.7, 0.1, 0.2], abs=0.025)
    later, before = drawn(images[20:], classes[20:], names=images[20:]), splits[20:]
    assert (
        later != before
    ).sum() <= 2 * 20  # At most a row at each border, for each row that went.
    assert (before[later == "test"] == "train").mean() < 0.03


def test_a_few_whole_numbers_are_not_taken_for_copies():
    features = np.tile([[0, 1], [1, 0]], (50, 1))
    assert len(from_arrays(features, features, features[:, 0]).test) == 20


@pytest.fixture
def table():
    for n in range(60):
        write_image(Path(f"{n}.png"), 4 * n)
    numbers = np.arange(60)
    return pd.DataFrame(
        {"image": [f"{n}.png" for n in numbers], "class": numbers // 3 % 2, "red": 1}
    )


def test_copied_files_stay_together(table):
    for n in range(20, 60):
        shutil.copy(f"{n % 20}.png", f"{n}.png")
    train, val, test = ({*split.hashes()} for split in load_table(table).splits.values())
    assert len(train) + len(val) + len(test) == 20


@pytest.mark.parametrize(
    ("name", "spelt"), [("mole_id", "m{}"), ("Patient", "{}"), ("who", "visit-{:02}")]
)
def test_ids_that_repeat_are_no_concepts_and_never_cross_a_drawn_split(table, name, spelt):
    table[name] = [spelt.format(n // 3) for n in range(60)]
    for options in ({}, {"ignore_columns": [name]}):
        with pytest.raises(InputError, match=f"--group-column '{name}'"):
            load_table(table, **options)
    data, owners = load_table(table, group_column=name), table.set_index("image")[name]
    assert data.concept_names == ("red",)
    assert sum(owners[split.ids].nunique() for split in data.splits.values()) == 20


def test_a_group_across_given_splits_is_refused_or_said(table):
    table = table.assign(mole_id=np.arange(60) // 3, split=["train", "train", "val", "test"] * 15)
    with pytest.raises(InputError, match="Groups that lie in several splits: 20"):
        load_table(table, group_column="mole_id")
    with pytest.warns(Notice, match="different splits"):
        load_table(table, ignore_columns=["mole_id"])


def test_ids_that_repeat_do_not_cross_into_a_drawn_validation_split(table):
    table = table.assign(mole_id=np.arange(60) // 3, split=["train"] * 45 + ["test"] * 15)
    with pytest.raises(InputError, match="--group-column 'mole_id'"):
        load_table(table, ignore_columns=["mole_id"])


def test_ids_of_the_image_or_of_the_class_may_be_ignored(table):
    table = table.assign(id=range(60), class_id=np.arange(60) % 4, **{"class": np.arange(60) % 4})
    assert len(load_table(table, ignore_columns=["id", "class_id"]).test) == 12


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Test", "01"),
        ("holdout", "ny"),
        ("is_valid", "tf"),
        ("set", ["train", "holdout"]),
        ("part", ["train", "B"]),
    ],
)
def test_a_column_that_marks_held_out_rows_is_no_concept(table, name, values):
    with pytest.raises(InputError, match="looks like the split"):
        load_table(table.assign(**{name: [*values] * 30}))


def test_folders_that_name_the_splits_are_the_splits(table):
    table["image"] = [f"data/{'Test' if n < 9 else 'train'}/{n}.png" for n in range(60)]
    for n, path in enumerate(table["image"]):
        write_image(Path(path), 4 * n)
    assert [*load_table(table).test.ids] == [*table["image"][:9]]
    table.loc[20, "image"] = "20.png"
    with pytest.raises(InputError, match=r"Row 22.*Add a split column"):
        load_table(table)


def test_a_table_keeps_its_split_with_other_features_and_their_copies_stay_together(table):
    tested = []
    for seed in range(2):
        np.save("features.npy", np.random.default_rng(seed).normal(size=(30, 4)).repeat(2, 0))
        tested.append([*load_table(table, features="features.npy").test.ids])
    assert tested[0] == tested[1]
    assert 2 * len({int(name[:-4]) // 2 for name in tested[0]}) == len(tested[0])
