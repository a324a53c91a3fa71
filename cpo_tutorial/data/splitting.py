"""Dividing rows into training, validation and test, by what they are and not by their order."""

from collections.abc import Sequence
from functools import cache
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
from cpo_tutorial.data.copies import originals
from cpo_tutorial.data.dataset import ConceptData, Split

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
#: Of the training rows, in this order, so that with no splits given they are 70/10/20.
DRAWN_SHARES = {"test": 1 / 5, "val": 1 / 8}


class TooFewRows(InputError):
    """No split can be drawn."""


def divided(
    name: str,
    everything: Split,
    given: Sequence[str] | None,
    numbers: Sequence[Any],
    split_by: str | None,
    **facts: Any,
) -> ConceptData:
    """A data set with the given splits. One that is not given is drawn from the training rows.

    Args:
        numbers: Those by which the user knows the rows.
        split_by: The default is "name" for features, and "content" for images.
        facts: The other fields of ``ConceptData``.
    """
    codes = everything.classes.numpy()
    classes = np.array(facts["class_names"])[codes]
    splits = np.array(given or ["train"] * len(everything), dtype=object)
    if len(unseen := np.flatnonzero(~np.isin(codes, codes[splits == "train"]))):
        raise InputError(
            f"Row {numbers[unseen[0]]}: the class {str(classes[unseen[0]])!r} is in no training "
            "row, so it cannot be learned. Check its spelling, move some of its rows to 'train', "
            "or leave them out."
        )
    if everything.groups is not None:
        _check_groups(everything.groups, splits, split_by)
    absent = {each: share for each, share in DRAWN_SHARES.items() if each not in splits}

    def drawn_by(how: str) -> ConceptData:
        if not absent or how == "row":
            chosen = _by_row(splits, everything.classes, absent)
        else:
            chosen = _drawn(splits, classes, units_of(everything, how), absent)
        rows = (torch.from_numpy(chosen == each) for each in ("train", "val", "test"))
        train, val, test = map(everything.take, rows)
        return ConceptData(name, train, val, test.hardened(), **facts)

    data = drawn_by(split_by or ("content" if everything.holds_images else "name"))
    object.__setattr__(data, "redrawn", drawn_by if absent else None)
    return data


def _check_groups(groups: np.ndarray, splits: np.ndarray, split_by: str | None) -> None:
    if split_by == "row":
        raise InputError("A split by row cannot keep groups together. Leave split_by out.")
    spread = pd.Series(splits).groupby(groups).unique()
    if len(crossing := spread[spread.map(len) > 1]):
        raise InputError(
            f"Groups that lie in several splits: {len(crossing):,}, such as {crossing.index[0]!r} "
            f"in {' and '.join(crossing.iloc[0])}. Give each one split, or let the splits be drawn."
        )


def units_of(everything: Split, split_by: str = "name") -> np.ndarray:
    """For each row, a name that it shares with its copies and its group, and theirs in turn."""
    inputs, ids = everything.inputs, everything.ids
    has_features = isinstance(inputs, Tensor) and inputs.ndim == 2
    if has_features and split_by == "content":
        contents, owners = _by_exact_features(everything)
    else:
        if isinstance(inputs, Tensor) and has_features:
            contents = [f"copy {n}" for n in originals(inputs, everything.feature_names).tolist()]
        else:
            contents = everything.hashes()
        names = range(len(everything)) if ids is None else ids.tolist()
        owners = contents if split_by == "content" else [*map(str, names)]
    if everything.groups is not None:
        owners = [f"group {each}" for each in everything.groups]
    return _linked(contents, owners)


def _by_exact_features(split: Split) -> tuple[list[str], list[str]]:
    """Each row's content and owner in the draw that runs of format version 2 were stored with."""
    contents, features = split.hashes(), split.inputs[:]
    names = [*split.ids] if split.ids is not None and split.ids.dtype == object else []
    if features.shape[1] < 16 and not features.frac().any():  # These can be equal by chance.
        rows = pd.Series(map(digest, contents, split.concepts.tolist(), split.classes.tolist()))
        contents = names or list(rows + rows.groupby(rows).cumcount().astype(str))
    return contents, names or contents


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
    place = sizes.cumsum() - table["size"] * table["kind"].map(cache(_lot))
    place, left = place / sizes.transform("sum"), 1.0
    for name, share in shares.items():
        left *= 1 - share
        table.loc[(place < 1 - left) & (table["split"] == "train"), "split"] = name

    def untrained(without: str = "") -> set[str]:
        training = table.index[table["split"] == "train"].difference([without])
        return {*counts["kind"].unique()} - {
            *counts["kind"][counts["unit"].isin(training)].unique()
        }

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
        "No class has a training row to spare for validation or testing, since copies, groups and "
        "rows of one name stay together. Add more rows, and check that the classes are not ids."
    )


def _by_row(splits: np.ndarray, classes: Tensor, shares: dict[str, float]) -> np.ndarray:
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
    return splits


def split_70_10_20(everything: Split) -> tuple[Split, Split, Split]:
    """The paper's shares for a published data set, the same in every run."""
    count = len(everything)
    order = torch.randperm(count, generator=stream(0, "split"))
    train, val, test = order.tensor_split([round(0.7 * count), round(0.8 * count)])
    return everything.take(train), everything.take(val), everything.take(test)
