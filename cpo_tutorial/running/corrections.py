"""An expert's corrections, which mean the same however they are written."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from os.path import realpath
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial._support.files import as_path
from cpo_tutorial._support.text import as_text, key
from cpo_tutorial.data.dataset import group_of
from cpo_tutorial.data.tables.reviews import NONE, TRUTHS, answered_rows
from cpo_tutorial.models import ConceptModel

Corrections = Mapping[str, Any] | str | Path | pd.DataFrame | None


class Column(NamedTuple):
    """A question with one answer: a yes or no, or one of several words.

    Attributes:
        concepts: Their numbers.
        answers: One for each of the concepts, and then any that means none of them.
    """

    name: str
    concepts: list[int]
    answers: list[str]

    def labels(self, answer: int) -> Tensor:
        return (torch.arange(len(self.concepts)) == answer).float()

    def settled(self, known: Tensor) -> Tensor:
        """With what follows: one word rules out the rest, and the last that is left is true."""
        known = known.nan_to_num().where((known == 1).any(1, keepdim=True), known)
        is_last = (known == 0).sum(1, keepdim=True) == len(self.answers) - 1
        return known.nan_to_num(1).where(is_last, known)


def columns_of(model: ConceptModel) -> list[Column]:
    """A model learns which words exclude one another when it is calibrated."""
    names, fitted = model.architecture.concept_names, model.calibration
    members: dict[int, list[int]] = {}
    for concept, choice in enumerate(fitted.choices if fitted else range(len(names))):
        members.setdefault(choice, []).append(concept)
    columns = []
    for choice, concepts in members.items():
        name, answers = names[concepts[0]], ["yes", "no"]
        if len(concepts) > 1:
            words = [names[each].partition("::")[2] for each in concepts]
            name, answers = group_of(name), words + [NONE] * fitted.optional[choice]
        columns.append(Column(name, concepts, answers))
    return columns


class Answer(NamedTuple):
    """``rows`` are the inputs that it is about, and ``place`` says where it was written."""

    rows: list[int] | slice
    concept: str
    truth: Any
    place: str = ""


class Images:
    """Finds an input by its name, by its file, or by the end of its path."""

    def __init__(self, names: list[str], files: Sequence[Any]) -> None:
        self.names, self.files = names, files

    @cached_property
    def rows(self) -> dict[str, list[int]]:
        same: dict[str, list[int]] = {}
        named = {}
        for row, (name, file) in enumerate(zip(self.names, self.files or self.names, strict=True)):
            named[name] = same.setdefault(realpath(file) if isinstance(file, Path) else name, [])
            named[name].append(row)
        return same | named

    @cached_property
    def endings(self) -> dict[tuple[str, ...], set[str]]:
        found: dict[tuple[str, ...], set[str]] = {}
        for name in self.names:
            parts = PureWindowsPath(key(name)).parts
            for start in range(len(parts)):
                found.setdefault(parts[start:], set()).add(name)
        return found

    def find(self, name: str, folder: Path) -> list[int]:
        with suppress(ValueError):  # It could be no file's name.
            for each in (name, realpath(folder / name), realpath(name)):
                if each in self.rows:
                    return self.rows[each]
        alike = sorted(self.endings.get(PureWindowsPath(key(name)).parts, ()))
        if len({self.rows[each][0] for each in alike}) > 1:
            raise InputError(f"{name!r} could be {alike[0]} or {alike[-1]}. Give more of its path.")
        return self.rows[alike[0]] if alike else []


def as_labels(
    given: Corrections, model: ConceptModel, images: Images, encoding: str | None = None
) -> Tensor:
    """``(inputs, concepts)``, with NaN wherever the model's own answer stands."""
    names = model.architecture.concept_names
    known, presumed = torch.full((2, len(images.names), len(names)), torch.nan)
    if given is None:
        return known
    if not isinstance(given, Mapping | str | PathLike | pd.DataFrame):
        raise InputError('Give corrections by name, as in {"crest": 1}. predict takes a tensor.')
    meanings = Meanings(names)
    answers = (
        _named(given, images) if isinstance(given, Mapping) else _read(given, images, encoding)
    )
    for rows, concept, truth, place in answers:
        try:
            number, value, others = meanings(concept, truth)
            if number is not None and (known[rows, number] == 1 - value).any():
                raise InputError(f"Another correction of {concept!r} says otherwise. Keep one.")
        except InputError as error:
            raise InputError(f"{place}{error}") from error
        if number is not None:
            known[rows, number] = value
        for other in others:
            presumed[rows, other] = 0
    known = known.where(known.isfinite(), presumed)
    for column in columns_of(model):
        part = known[:, column.concepts]
        clash = ((part == 1).sum(1) > 1) | ((part == 0).sum(1) == len(column.answers))
        if clash.any():
            raise InputError(
                f"The corrections give {images.names[int(clash.nonzero()[0])]} several words for "
                f"{column.name!r}, or rule out all of them. It has exactly one."
            )
        known[:, column.concepts] = column.settled(part)
    return known


class Meanings:
    """What an answer says: a concept's number, its value, and the words that it passes over."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names, self.groups = names, dict[str, list[int]]()
        exact = {name: number for number, name in enumerate(names)}
        self.numbers = {key(name): number for name, number in exact.items()} | exact
        for number, name in enumerate(names):
            if "::" in name:
                self.groups.setdefault(key(group_of(name)), []).append(number)

    def __call__(self, concept: str, truth: Any) -> tuple[int | None, float, list[int]]:
        said = key(as_text(truth.item() if getattr(truth, "ndim", None) == 0 else truth))
        if group := self.groups.get(key(concept)):
            word = self.numbers.get(key(f"{group_of(self.names[group[0]])}::{said}"))
            if word is not None or said in (NONE, "none"):
                return word, 1.0, group
            if key(concept) not in self.numbers:
                check_name("concept", f"{concept}::{truth}", self.names)
        if key(concept) not in self.numbers:
            check_name("concept", concept, self.names)
        if said not in TRUTHS:
            raise InputError(
                f"The correction of {concept!r} must be 0 or 1, or no or yes, not {truth!r}."
            )
        return self.numbers.get(concept, self.numbers[key(concept)]), float(TRUTHS[said]), []


def _named(given: Mapping[str, Any], images: Images) -> Iterator[Answer]:
    for concept, truths in given.items():
        if not isinstance(truths, Mapping):
            yield Answer(slice(None), str(concept), truths)
            continue
        for image, truth in truths.items():
            if not (rows := images.find(str(image), Path())):
                check_name("image", str(image), images.names[:1000])
            yield Answer(rows, str(concept), truth)


def _read(given: Any, images: Images, encoding: str | None) -> list[Answer]:
    source = given if isinstance(given, pd.DataFrame) else as_path(given)
    title = f"The corrections {source}" if isinstance(source, Path) else "The corrections"
    folder = source.parent if isinstance(source, Path) else Path()
    try:
        cells = answered_rows(source, encoding)
        rows = [images.find(name, folder) for name in cells.columns["image"]]
    except InputError as error:
        raise InputError(f"{title}: {error}") from error
    if not rows:
        raise InputError(f"{title} answer nothing. Fill in the column 'truth'.")
    others = [name for name, found in zip(cells.columns["image"], rows, strict=True) if not found]
    if others:
        if not any(rows):
            raise InputError(f"{title} name none of these images. They begin with {others[0]!r}.")
        notice(f"Corrections of other images are left out: {len(others):,}, such as {others[0]!r}.")
    places = (f"{title}, row {number}: " for number in cells.rows)
    answers = map(Answer, rows, cells.columns["concept"], cells.columns["truth"], places)
    return [each for each in answers if each.rows]
