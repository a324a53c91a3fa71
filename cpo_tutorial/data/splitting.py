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
from cpo_tutorial.data.dataset import ConceptData, Split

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
    for part in (found, found.test):
        object.__setattr__(part, "by_row", by_row)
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
    inputs, copies, groups = everything.inputs, everything.hashes(), everything.groups
    # Features differ between backbones and machines, so a table's names for its images go first.
    named = isinstance(inputs, Tensor) and getattr(everything.ids, "dtype", None) == np.dtype("O")
    owners = [*np.array(everything.ids)] if named else copies
    narrow = (
        inputs.ndim == 2 and inputs.shape[1] < TELLING_WIDTH
        if isinstance(inputs, Tensor)
        else False
    )
    if narrow and not inputs[:].frac().any():
        labels = everything.concepts.tolist(), everything.classes.tolist()
        rows = pd.Series(map(digest, copies, *labels))
        owners = copies = owners if named else [*(rows + rows.groupby(rows).cumcount().astype(str))]
    owners = owners if groups is None else [f"group {each}" for each in groups]
    codes, names = pd.factorize(np.array([*copies, *owners], dtype=object))
    links = coo_array((np.ones(len(copies)), np.split(codes, 2)), (len(names),) * 2)
    unit = connected_components(links, directed=False)[1][codes[: len(copies)]]
    in_order = np.array(owners, dtype=str).argsort()
    least = in_order[np.unique(unit[in_order], return_index=True)[1]]
    return np.array(owners, dtype=object)[least[np.unique(unit, return_inverse=True)[1]]]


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
    """Version 1's draw, which its stored runs keep: evenly spaced picks, in order of class."""
    splits = splits.copy()
    for name, share in shares.items():
        rows = torch.from_numpy(np.flatnonzero(splits == "train"))
        rows = rows[torch.randperm(len(rows), generator=stream(0, "split"))]
        ordered, order = classes[rows].sort(stable=True)
        spare = rows[order][1:][ordered[1:] == ordered[:-1]]
        count = min(len(spare), max(1, round(share * len(rows)))) or _none_to_spare()
        splits[
            spare[((torch.arange(count).double() + 0.5) * len(spare) / count).long()].numpy()
        ] = name
    return data(splits)


def split_70_10_20(everything: Split) -> tuple[Split, Split, Split]:
    """The paper's shares for a published data set, the same in every run."""
    count = len(everything)
    order = torch.randperm(count, generator=stream(0, "split"))
    train, val, test = order.tensor_split([round(0.7 * count), round(0.8 * count)])
    return everything.take(train), everything.take(val), everything.take(test)
