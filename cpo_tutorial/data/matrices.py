"""The one way in for features, be they for training, for predicting or for an audit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial._support.text import key

#: A sparse matrix is made dense, which at this size takes 4 GB.
MOST_SPARSE_CELLS = 1_000_000_000


class Features(NamedTuple):
    """Finite float32 numbers, ``(rows, width)``, with the names that a data frame gave them."""

    values: Tensor
    columns: tuple[str, ...] = ()
    rows: pd.Index | None = None

    @property
    def row_names(self) -> list[str]:
        return [*map(str, range(len(self.values)) if self.rows is None else self.rows)]


def as_features(given: Any, wanted: Sequence[str] | None = None) -> Features:
    """Check an array, a tensor, a data frame, a sparse matrix or a column of vectors.

    Args:
        wanted: The names that a model has for its features. A frame's columns are matched to them.
    """
    index = given.index if isinstance(given, pd.DataFrame | pd.Series) else None
    columns: tuple[str, ...] = ()
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1 and _holds_vectors(given.iloc[:, 0]):
        given = given.iloc[:, 0]
    if isinstance(given, pd.DataFrame):
        columns = column_names(given, "features")
        if wanted is not None and (order := column_order(columns, wanted, given.shape[1])):
            given, columns = given.iloc[:, order], tuple(wanted)
    elif isinstance(given, pd.Series | np.ndarray) and _holds_vectors(given):
        given = [*given]
    values = as_matrix("features", given, (2,))
    # The sum is much quicker, and is finite if all its terms are, unless it overflows.
    if not values.sum(1).isfinite().all() and not values.isfinite().all():
        row, column = (~values.isfinite()).nonzero()[0].tolist()
        row, column = row if index is None else index[row], columns[column] if columns else column
        raise InputError(
            f"The feature in row {row}, column {column} is not finite. Fill it in, or leave the "
            "row out."
        )
    return Features(values, columns, index)


def _holds_vectors(column: pd.Series | np.ndarray) -> bool:
    return column.ndim == 1 and len(column) > 0 and np.ndim(next(iter(column))) == 1


def column_names(frame: pd.DataFrame, what: str) -> tuple[str, ...]:
    """None if the columns are only numbered from 0, as an array's are."""
    names = pd.Index([*map(str, frame.columns)])
    if names.has_duplicates:
        twice = names[names.duplicated()][0]
        raise InputError(f"Two columns of the {what} are named {twice!r}. Rename or drop one.")
    return () if is_numbered(frame.columns) else tuple(names)


def is_numbered(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def column_order(columns: Sequence[str], wanted: Sequence[str], width: int) -> list[int]:
    """Where a model's features are among the ``columns``. Empty if they go by position.

    Columns that have no names are known by their numbers.
    """
    numbers = [*map(str, range(width))]
    places = places_of(wanted or numbers, columns or numbers)
    if min(places, default=0) >= 0:
        return places if columns or wanted else []
    if columns and wanted:
        missing = [name for name, place in zip(wanted, places, strict=True) if place < 0]
        raise InputError(
            f"The features lack {len(missing):,} of the model's columns, such as {missing[0]!r}. "
            "Give them the names that the model was trained with."
        )
    if columns:
        notice("The model has no names for its features, so these columns are read in their order.")
    return []


def with_columns(frame: pd.DataFrame, concepts: Sequence[str], what: str) -> pd.DataFrame:
    """A frame of answers, with a column for each concept. One that it lacks is unknown."""
    if not (names := column_names(frame, what)):
        return frame
    places = places_of(names, concepts)
    for name, place in zip(names, places, strict=True):
        check_name("concept", concepts[place] if place >= 0 else name, concepts)
    return frame.set_axis(places, axis=1).reindex(columns=range(len(concepts)))


def places_of(names: Sequence[str], among: Sequence[str]) -> list[int]:
    """Where each name is, or −1. As in a table, letter case and stray spaces need not match."""
    exact = {name: place for place, name in enumerate(among)}
    others = {name: exact[name] for name in exact.keys() - {*names}}
    loose = {key(name): others[name] for name in sorted(others)}
    return [exact.get(name, loose.get(key(name), -1)) for name in names]


def as_matrix(name: str, values: Any, dimensions: tuple[int, ...]) -> Tensor:
    """As float32, with NaN for what is missing or masked."""
    if hasattr(type(values), "toarray") or (
        isinstance(values, Tensor) and values.layout != torch.strided
    ):
        values = _dense(name, values)
    if isinstance(values, pd.DataFrame):
        _check_columns(name, values)
    try:
        if isinstance(values, list | tuple) and values and isinstance(values[0], Tensor):
            values = torch.stack(values)
        values = values.detach().cpu().float() if isinstance(values, Tensor) else values
        given = np.ma.asarray(values.to_numpy() if isinstance(values, pd.DataFrame) else values)
        if given.dtype.kind in "cmM":
            raise TypeError(f"these are {given.dtype}")
        if given.dtype == object:
            given = np.ma.array(np.where(pd.isna(given.data), np.nan, given.data), mask=given.mask)
        with np.errstate(over="ignore"):
            filled = np.ma.filled(given.astype(np.float32, copy=False), np.nan)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be numbers, as many in every row ({error}). For words, use load_table."
        ) from error
    if filled.ndim not in dimensions or not filled.size:
        raise InputError(f"{name} needs rows and columns, not shape {filled.shape}.")
    # Features are most of a large audit's memory, so they are copied only if they must be.
    return torch.from_numpy(np.require(filled, requirements=["C", "W"]))


def _dense(name: str, values: Any) -> Any:
    if (cells := np.prod(values.shape, dtype=float)) > MOST_SPARSE_CELLS:
        raise InputError(
            f"The sparse {name} have {cells:,.0f} cells, and the limit is {MOST_SPARSE_CELLS:,}. "
            "Reduce them first, as with scikit-learn's TruncatedSVD(256).fit_transform(features)."
        )
    return values.to_dense() if isinstance(values, Tensor) else values.astype("f4").toarray()


def _check_columns(name: str, frame: pd.DataFrame) -> None:
    """So that the message names the column."""
    for place in np.flatnonzero([kind.kind not in "biuf" for kind in frame.dtypes]).tolist():
        try:
            as_matrix(name, frame.iloc[:, place].to_numpy(), (1,))
        except InputError as error:
            raise InputError(f"Column {frame.columns[place]!r}: {error}") from error
