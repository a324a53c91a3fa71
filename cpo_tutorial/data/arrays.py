"""A user's own data, as plain arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_name
from cpo_tutorial._support.files import as_path
from cpo_tutorial.data.answers import Answers, hardened
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.splitting import SPLIT_WORDS, divided

NO_VALUE = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}


def from_arrays(
    features: Any,
    concepts: Any,
    classes: Any,
    *,
    splits: Sequence[str] | None = None,
    groups: Sequence[Any] | None = None,
    split_by: str = "content",
    concept_names: Sequence[str] | None = None,
    soft_labels: bool = False,
    report: bool = True,
) -> ConceptData:
    """A data set from arrays, tensors, lists or data frames.

    Args:
        features: Numbers, ``(n, width)``.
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
    everything, class_names = as_split(features, concepts, classes, groups, soft_labels)
    if concept_names is None:
        count = everything.concepts.shape[1]
        concept_names = getattr(concepts, "columns", [f"concept {n}" for n in range(count)])
    if splits is not None:
        if len(splits) != len(everything):
            raise InputError(f"{len(everything)} rows need as many splits, not {len(splits)}.")
        splits = [str(name).strip().lower() for name in splits]
        for name in set(splits):
            if name[:1].isdecimal():
                raise InputError("Name the splits, as np.array(['train', 'val', 'test'])[splits].")
            check_name("split", name, SPLIT_WORDS)
        splits = [SPLIT_WORDS[name] for name in splits]
    names = tuple(map(str, concept_names))
    check_name("split_by", split_by, ("content", "row"))
    facts: dict[str, Any] = {"concept_names": names, "class_names": class_names}
    facts["loaded_with"] = (("split_by", split_by),) if split_by == "row" else ()
    data = divided("arrays", everything, splits, range(len(everything)), split_by, **facts)
    if report:
        labels = everything.concepts
        print(f"{data}\n{int(labels.isnan().sum()):,} of {labels.numel():,} labels unknown")
    return data


def as_split(
    features: Any, concepts: Any, classes: Any, groups: Any = None, soft: bool = False
) -> tuple[Split, tuple[str, ...]]:
    """Checked tensors, with the classes numbered in order, and the classes' names."""
    inputs, answers = _features(features), None
    labels = as_matrix("concepts", concepts, (2, 3)).clone()
    if labels.ndim == 3:
        check_labels(labels, soft)
        answers, shares = Answers.of(hardened(labels)), labels.nanmean(2)
        labels = shares if soft else hardened(shares)
    values = classes.cpu().numpy() if isinstance(classes, Tensor) else classes
    if np.ndim(values) != 1:
        raise InputError(f"classes needs one entry a row, not shape {np.shape(values)}.")
    column = pd.Series(values)
    missing = column.astype(str).str.strip().str.lower().isin(NO_VALUE)
    numbers, names = pd.factorize(column.mask(missing) if missing.any() else column, sort=True)
    if (numbers < 0).any():
        raise InputError(f"Row {numbers.argmin()} has no class. Fill it in, or leave the row out.")
    if groups is not None and len(groups) != len(inputs):
        raise InputError(f"{len(inputs)} rows need as many groups, not {len(groups)}.")
    split = Split(
        inputs,
        labels,
        torch.tensor(numbers),
        soft_labels=soft,
        answers=answers,
        ids=np.arange(len(inputs)),
        groups=None if groups is None else np.array(groups, dtype=str),
    )
    return split, tuple(map(str, names))


def read_features(path: str | Path, wanted: list[str] | None = None) -> tuple[Tensor, list[str]]:
    """A ``.npy`` file's rows, or those of a ``.npz`` with ``features`` and ``image``, and names.

    Args:
        wanted: The images to give, by name or, if the file has no names, in its own order.
    """
    try:
        stored = np.load(as_path(path), allow_pickle=False)
        named = not isinstance(stored, np.ndarray)
        values = stored["features"] if named else stored
        names = stored["image"].astype(str).tolist() if named else wanted
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        pickled = "Object arr" in str(error)
        cause = "it holds Python objects, as a pandas column gives, which are not safe to load"
        raise InputError(
            f"Cannot read the features in {path} ({cause if pickled else error}). "
            "Save them with np.save, or with np.savez(file, features=..., image=list(names))."
        ) from error
    features = _features(values)
    names = names or [*map(str, range(len(features)))]
    if len(names) != len(features):
        raise InputError(f"{path} has {len(features):,} rows, for {len(names):,} images.")
    if not named or wanted is None:
        return features, names
    places = {name: place for place, name in enumerate(names)}
    if absent := [name for name in wanted if name not in places]:
        raise InputError(f"{path} lacks {len(absent):,} of the images, such as {absent[0]!r}.")
    return features[[places[name] for name in wanted]], wanted


def _features(values: Any) -> Tensor:
    features = as_matrix("features", values, (2,))
    if not features.sum(1).isfinite().all() and not features.isfinite().all():
        row, column = (~features.isfinite()).nonzero()[0].tolist()
        raise InputError(f"The feature in row {row}, column {column} is not finite. Fill it in.")
    return features


def as_matrix(name: str, values: Any, dimensions: tuple[int, ...]) -> Tensor:
    try:
        values = values.detach().cpu().float() if isinstance(values, Tensor) else values
        given = np.ma.asarray(values.to_numpy() if isinstance(values, pd.DataFrame) else values)
        if given.dtype == object:
            given = np.ma.array(np.where(pd.isna(given.data), np.nan, given.data), mask=given.mask)
        filled = np.ma.filled(given.astype(np.float32, copy=False), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be numbers ({error}). For words, use load_table.") from error
    if filled.ndim not in dimensions or not filled.size:
        raise InputError(f"{name} needs rows and columns, not shape {filled.shape}.")
    # Features are most of a large audit's memory, so they are copied only if they must be.
    return torch.from_numpy(np.require(filled, requirements=["C", "W"]))
