"""What a table says of its splits: in a column, in its paths, or by ids that images share."""

import re

import numpy as np
import pandas as pd
from torch import Tensor

from cpo_tutorial._support.text import key, whole
from cpo_tutorial.data.splitting import SPLIT_WORDS
from cpo_tutorial.data.tables.cells import Cells, Values
from cpo_tutorial.data.tables.concepts import UNKNOWN, looks_like_ids


def read_splits(cells: Cells, name: str, split_names: tuple[str, ...]) -> list[str] | None:
    meant = ("train", "val", "test") if len(split_names) == 3 else ("train", "test")
    words = SPLIT_WORDS | dict(zip(map(key, map(whole, split_names)), meant, strict=False))
    column = Values(cells, name, whole)
    if not any(column.counts):
        return None
    for value in column.counts:
        if value not in words:
            remedy = "Write train, val or test, or say which is which, as in --split-names 0 1 2."
            raise column.fault(value, f"{column.spellings[value]!r} is no split. {remedy}")
    return column.read(words)


def splits_in_paths(cells: Cells, column: str) -> list[str] | None:
    """Those of folders such as ``train/`` and ``test/``. One above every image says nothing."""
    folders = [re.split(r"[/\\]", text.lower())[:-1] for text in cells.columns[column]]
    shared = set(folders[0]).intersection(*folders)
    found = [
        {SPLIT_WORDS[n] for n in each if n in SPLIT_WORDS and n not in shared} for each in folders
    ]
    if not set().union(*found) - {"train"}:  # A train may be a class.
        return None
    for row, names in enumerate(found):
        if len(names) != 1:
            problem = "other paths name one split, and this does not. Add a split column."
            raise cells.fault(row, column, problem)
    cells.notes.append("The splits are those of the images' folders.")
    return [names.pop() for names in found]


def read_groups(cells: Cells, name: str) -> list[str]:
    column = Values(cells, name, whole)
    for value in sorted(column.counts.keys() & UNKNOWN):
        raise column.fault(
            value, "there is no group. Fill it in, with an id of its own if need be."
        )
    return column.read({value: value for value in column.counts})


def repeating_ids(
    cells: Cells, roles: dict[str, str], others: list[str], images: np.ndarray, classes: Tensor
) -> str:
    """A column that is no concept, and in which images share ids other than their class's."""
    for name in cells.columns:
        if name in roles.values() or (name in others and "concept" not in roles):
            continue
        if not looks_like_ids(column := Values(cells, name, whole)):
            continue
        ids = column.read({value: None if value in UNKNOWN else value for value in column.counts})
        rows = (
            pd.DataFrame({"id": ids, "image": images, "class": classes}).dropna().drop_duplicates()
        )
        is_the_class = rows.groupby("class")["id"].nunique().max() == 1
        if rows["image"].is_unique and not rows["id"].is_unique and not is_the_class:
            return name
    return ""
