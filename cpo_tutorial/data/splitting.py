"""Dividing rows into training, validation and test, by what they are and not by their order."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import digest
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Inputs, Split

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
#: Of the training rows, in this order, so that with no splits given they are 70/10/20.
DRAWN_SHARES = {"test": 1 / 5, "val": 1 / 8}
#: Rows of fewer whole numbers than this can be equal by chance, and are not taken for copies.
TELLING_WIDTH = 16


class TooFewRows(InputError):
    """No split can be drawn."""


def divided(
    name: str,
    everything: Split,
    given: Sequence[str] | None,
    numbers: Sequence[Any],
    split_by: str,
    **facts: Any,
) -> ConceptData:
    """A data set with the given splits. One that is not given is drawn from the training rows.

    Args:
        numbers: Those by which the user knows the rows.
        facts: The other fields of ``ConceptData``.
    """
    classes = np.array(facts["class_names"])[everything.classes.numpy()]
    splits = np.array(given or ["train"] * len(everything), dtype=object)
    if len(unseen := np.flatnonzero(~np.isin(classes, classes[splits == "train"]))):
        raise InputError(
            f"Row {numbers[unseen[0]]}: the class {str(classes[unseen[0]])!r} is in no training "
            "row, so it cannot be learned. Check its spelling, move some of its rows to 'train', "
            "or leave them out."
        )
    if everything.groups is not None:
        _check_groups(everything.groups, splits, split_by)
    absent = {each: share for each, share in DRAWN_SHARES.items() if each not in splits}

    data = partial(_data, name, everything, facts)
    by_row = partial(_by_row, data, splits, everything.classes, absent)
    if not absent or split_by == "row":
        return by_row()
    found = data(_drawn(splits, classes, units_of(everything), absent))
    object.__setattr__(found, "by_row", by_row)
    return found


def _data(name: str, everything: Split, facts: dict[str, Any], splits: np.ndarray) -> ConceptData:
    rows = (torch.from_numpy(splits == each) for each in ("train", "val", "test"))
    train, val, test = map(everything.take, rows)
    return ConceptData(name, train, val, test.hardened(), **facts)


def _check_groups(groups: np.ndarray, splits: np.ndarray, split_by: str) -> None:
    if split_by == "row":
        raise InputError("A split by row cannot keep groups together. Leave split_by out.")
    spread = pd.Series(splits).groupby(groups).unique()
    if len(crossing := spread[spread.map(len) > 1]):
        raise InputError(
            f"Groups that lie in several splits: {len(crossing):,}, such as {crossing.index[0]!r} "
            f"in {' and '.join(crossing.iloc[0])}. Give each one split, or let the splits be drawn."
        )


def units_of(everything: Split) -> np.ndarray:
    """For each row, a name that it shares with its copies and its group, and theirs in turn."""
    contents = everything.hashes()
    # Features differ between backbones and machines, so a table's names for its images go first.
    names = _names_of_features(everything)
    if _equal_by_chance(everything.inputs):
        contents = names or _told_apart(contents, everything)
    owners = names or contents
    if everything.groups is not None:
        owners = [f"group {each}" for each in everything.groups]
    return _linked(contents, owners)


def _names_of_features(split: Split) -> list[str]:
    """Empty for image files, and for rows that are only numbered."""
    if isinstance(split.inputs, Tensor) and split.ids is not None and split.ids.dtype == object:
        return list(split.ids)
    return []


def _equal_by_chance(inputs: Inputs) -> bool:
    if not isinstance(inputs, Tensor) or inputs.ndim != 2:
        return False
    return inputs.shape[1] < TELLING_WIDTH and not inputs.frac().any()


def _told_apart(hashes: list[str], split: Split) -> list[str]:
    """A name for each row. Rows that are equal even in their labels are numbered."""
    rows = pd.Series(map(digest, hashes, split.concepts.tolist(), split.classes.tolist()))
    return list(rows + rows.groupby(rows).cumcount().astype(str))


def _linked(contents: list[str], owners: list[str]) -> np.ndarray:
    """Rows that share a content or an owner are one unit, named by its first owner from A to Z."""
    codes, names = pd.factorize(np.array([*contents, *owners], dtype=object))
    content_codes, owner_codes = np.split(codes, 2)
    links = coo_array((np.ones(len(contents)), (content_codes, owner_codes)), (len(names),) * 2)
    units = connected_components(links, directed=False)[1][content_codes]
    in_order = pd.Series(owners, dtype=object).sort_values()
    first_owners = in_order.groupby(units[in_order.index]).first()
    return first_owners.loc[units].to_numpy(dtype=object)


def _drawn(
    splits: np.ndarray, classes: np.ndarray, units: np.ndarray, shares: dict[str, float]
) -> np.ndarray:
    """Each class's units stand in the order of their hashes: test first, then validation.

    So a row that is added or deleted moves only the units at a border, and by one split.
    """
    rows = pd.DataFrame({"unit": units, "kind": classes})[splits == "train"]
    counts = rows.value_counts().rename("size").reset_index().sort_values(["size", "kind"])
    table = counts.groupby("unit").agg(kind=("kind", "last"), size=("size", "sum"))
    table = table.assign(lot=table.index.map(_lot), split="train").sort_values("lot")
    sizes = table.groupby("kind")["size"]
    # A class's own lot rounds its shares up or down, so that small classes still give 70/10/20.
    place = sizes.cumsum() - table["size"] * table["kind"].map(_lot)
    place, left = place / sizes.transform("sum"), 1.0
    for name, share in shares.items():
        left *= 1 - share
        table.loc[(place < 1 - left) & (table["split"] == "train"), "split"] = name

    def untrained(without: str = "") -> set[str]:
        training = table.index[table["split"] == "train"].difference([without])
        return {*counts["kind"]} - {*counts["kind"][counts["unit"].isin(training)]}

    for kind in sorted(untrained()):
        has_it = table.index[table.index.isin(counts["unit"][counts["kind"] == kind])]
        if (table.loc[has_it, "split"] != "train").all():
            table.loc[has_it[-1], "split"] = "train"
    for name in (name for name in shares if not (table["split"] == name).any()):
        spare = (unit for unit in table.index[table["split"] == "train"] if not untrained(unit))
        table.loc[next(spare, None) or _none_to_spare(), "split"] = name
    drawn = splits.copy()
    drawn[rows.index] = table["split"][rows["unit"]]
    return drawn


def _lot(name: str) -> float:
    return int(digest("split", name)[:12], 16) / 16**12


def _none_to_spare() -> NoReturn:
    raise TooFewRows(
        "No class has a training row to spare for validation or testing, since copies and groups "
        "stay together. Add more rows, and check that the classes are not ids."
    )


def _by_row(
    data: Callable[[np.ndarray], ConceptData],
    splits: np.ndarray,
    classes: Tensor,
    shares: dict[str, float],
) -> ConceptData:
    """The draw of ``split_by="row"``: evenly spaced picks, in order of class."""
    splits = splits.copy()
    for name, share in shares.items():
        rows = torch.from_numpy(np.flatnonzero(splits == "train"))
        rows = rows[torch.randperm(len(rows), generator=stream(0, "split"))]
        ordered, order = classes[rows].sort(stable=True)
        spare = rows[order][1:][ordered[1:] == ordered[:-1]]  # Each class's first row stays.
        if not len(spare):
            _none_to_spare()
        count = min(len(spare), max(1, round(share * len(rows))))
        picks = ((torch.arange(count).double() + 0.5) * len(spare) / count).long()
        splits[spare[picks].numpy()] = name
    return data(splits)


def split_70_10_20(everything: Split) -> tuple[Split, Split, Split]:
    """The paper's shares for a published data set, the same in every run."""
    count = len(everything)
    order = torch.randperm(count, generator=stream(0, "split"))
    train, val, test = order.tensor_split([round(0.7 * count), round(0.8 * count)])
    return everything.take(train), everything.take(val), everything.take(test)
