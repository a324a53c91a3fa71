"""A user's own data, as arrays or data frames, held to the rules that a table has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_name
from cpo_tutorial._support.text import as_text
from cpo_tutorial.data.answers import Answers, hardened
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.matrices import as_features, as_matrix, column_names, is_numbered
from cpo_tutorial.data.splitting import SPLIT_WORDS, divided
from cpo_tutorial.data.tables.cells import Cells
from cpo_tutorial.data.tables.options import TableOptions
from cpo_tutorial.data.tables.roles import read_classes
from cpo_tutorial.data.tables.splits import read_groups


def from_arrays(
    features: Any,
    concepts: Any,
    classes: Any,
    *,
    splits: Sequence[str] | None = None,
    groups: Sequence[Any] | None = None,
    split_by: str | None = None,
    concept_names: Sequence[str] | None = None,
    soft_labels: bool = False,
    report: bool = True,
) -> ConceptData:
    """A data set from arrays, tensors, lists or data frames.

    Data frames and series are matched by their indexes, which also name the rows.

    Args:
        features: Numbers, ``(n, width)``. A model stores a data frame's column names.
        concepts: Each 0, 1 or NaN, ``(n, concepts)``. A masked one is unknown. Several raters'
            answers, ``(n, concepts, raters)``, give their majority, and a tie is unknown.
        classes: Numbers or names, ``(n,)``.
        splits: Each row's ``"train"``, ``"val"`` or ``"test"``. The default draws 70/10/20.
        groups: For each row, its patient or the like. A group's rows stay in one split.
        split_by: As for a table.
        concept_names: The default is a data frame's columns, or else numbers.
        soft_labels: Allow labels between 0 and 1, and keep the raters' share of yeses.
        report: Whether to print what was understood.
    """
    split_by = TableOptions(split_by=split_by).split_by  # type: ignore[arg-type]
    concepts, names = _named_concepts(concepts, concept_names)
    given = dict(features=features, concepts=concepts, classes=classes, groups=groups)
    index, parts = in_one_order(**given, splits=splits)
    splits = parts.pop("splits")
    everything, class_names = as_split(index, **parts, soft=soft_labels)
    names = names or tuple(f"concept {n}" for n in range(everything.concepts.shape[1]))
    facts: dict[str, Any] = {"concept_names": names, "class_names": class_names}
    facts["loaded_with"] = (("split_by", split_by),) if split_by else ()
    rows = range(len(everything)) if index is None else index.tolist()
    data = divided("arrays", everything, _splits(splits, len(everything)), rows, split_by, **facts)
    if report:
        labels = everything.concepts
        print(f"{data}\n{int(labels.isnan().sum()):,} of {labels.numel():,} labels unknown")
    return data


def _named_concepts(concepts: Any, given: Sequence[str] | None) -> tuple[Any, tuple[str, ...]]:
    """Names that a frame's columns have already pick those columns, and do not rename them."""
    names = () if given is None else tuple(map(str, given))
    if isinstance(concepts, pd.DataFrame):
        column_names(concepts, "concepts")
        own = tuple(map(str, concepts.columns))
        if sorted(names) == sorted(own):
            concepts = concepts.iloc[:, [*map(own.index, names)]]
        names = names or own
    if len({*names}) < len(names):
        raise InputError(f"Two concepts are named {max(names, key=names.count)!r}. Rename one.")
    return concepts, names


def _splits(given: Any, rows: int) -> list[str] | None:
    if given is None:
        return None
    if len(given) != rows:
        raise InputError(f"{rows} rows need as many splits, not {len(given)}.")
    codes, spellings = pd.factorize(np.asarray(given, dtype=object), use_na_sentinel=False)
    words = [str(name).strip().lower() for name in spellings]
    for name in words:
        if name[:1].isdecimal():
            raise InputError("Name the splits, as np.array(['train', 'val', 'test'])[splits].")
        check_name("split", name, SPLIT_WORDS)
    return np.array([SPLIT_WORDS[name] for name in words], dtype=object)[codes].tolist()


def in_one_order(**parts: Any) -> tuple[pd.Index | None, dict[str, Any]]:
    """The rows' names, if a frame or a series has any, and each part with its rows in that order.

    An index that counts from 0 may be names, or only positions. So it is paired by position with
    any other index, unless that holds the same numbers in another order.
    """
    given = {name: part for name, part in parts.items() if part is not None}
    indexes = {n: p.index for n, p in given.items() if isinstance(p, pd.DataFrame | pd.Series)}
    named = {name: index for name, index in indexes.items() if not is_numbered(index)}
    if not named:
        return None, parts
    first, index = next(iter(named.items()))
    is_shuffled = index.dtype.kind in "iu" and is_numbered(index.sort_values())
    for name, other in (indexes if is_shuffled else named).items():
        if other.equals(index):
            continue
        remedy = "Put them in one order with .loc or, to pair them by position, give .to_numpy()."
        if len(
            odd := index.difference(other, sort=False).append(other.difference(index, sort=False))
        ):
            raise InputError(f"Of {first} and {name}, only one has the index {odd[0]}. {remedy}")
        if named.keys() != given.keys() or not index.is_unique or not other.is_unique:
            raise InputError(
                f"The indexes of {first} and {name} are in different orders, and cannot be matched "
                f"because not every input has a name of its own for each row. {remedy}"
            )
        parts[name] = given[name].reindex(index)
    return index, parts


def as_split(
    index: pd.Index | None,
    features: Any,
    concepts: Any,
    classes: Any,
    groups: Any = None,
    soft: bool = False,
) -> tuple[Split, tuple[str, ...]]:
    """Checked tensors, with the classes numbered in order, and the classes' names."""
    found, answers = as_features(features), None
    labels = as_matrix("concepts", concepts, (2, 3)).clone()
    if labels.ndim == 3:
        check_labels(labels, soft)
        answers, shares = Answers.of(hardened(labels)), labels.nanmean(2)
        labels = shares if soft else hardened(shares)
    ids = np.arange(len(found.values))
    if index is not None and len(index) == len(ids):
        is_whole = index.dtype.kind in "iu" and not index.hasnans
        ids = index.to_numpy(int) if is_whole else np.array([*map(str, index)], dtype=object)
    numbers, names = _classes(_column("classes", classes, ids), ids)
    split = Split(
        found.values,
        labels,
        numbers,
        soft_labels=soft,
        answers=answers,
        ids=ids,
        groups=None if groups is None else _groups(_column("groups", groups, ids), ids),
        feature_names=found.columns,
    )
    return split, names


def _column(name: str, values: Any, ids: np.ndarray) -> pd.Series:
    values = values.detach().cpu().tolist() if isinstance(values, Tensor) else values
    if np.ndim(values) != 1:
        raise InputError(f"{name} needs one entry a row, not shape {np.shape(values)}.")
    if len(values) != len(ids):
        raise InputError(f"{len(ids)} rows need as many {name}, not {len(values)}.")
    return pd.Series(values, name=name)


def _cells(column: pd.Series, ids: np.ndarray) -> Cells:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    texts = np.array([*map(as_text, values)], dtype=object)[codes]
    return Cells({str(column.name): texts.tolist()}, ids.tolist(), [])


def _classes(column: pd.Series, ids: np.ndarray) -> tuple[Tensor, tuple[str, ...]]:
    """In pandas' order and spelling, unless a table would take two of them for one."""
    merged, spellings = read_classes(_cells(column, ids), "classes")
    numbers, names = pd.factorize(column, sort=True)
    if len(spellings) < len(names):
        return merged, spellings
    return torch.tensor(numbers), tuple(map(str, names))


def _groups(column: pd.Series, ids: np.ndarray) -> np.ndarray:
    merged = read_groups(_cells(column, ids), "groups")
    return np.array(merged if len({*merged}) < column.nunique() else column.tolist(), dtype=str)
