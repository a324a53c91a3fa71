"""A table of images, classes and concepts, read whole and checked."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.data.dataset import ConceptData, Split, group_of
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.splitting import SPLIT_WORDS, divide, unseen_in_training
from cpo_tutorial.errors import InputError, check_name
from cpo_tutorial.files import as_path
from cpo_tutorial.tables.cells import Cells
from cpo_tutorial.tables.concepts import (
    UNKNOWN,
    ConceptColumn,
    read_concepts,
    usual_spellings,
)
from cpo_tutorial.tables.formats import read_cells
from cpo_tutorial.tables.paths import find_images
from cpo_tutorial.tables.text import key

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls")
TABLE_OPTIONS = ("image_column", "class_column", "split_column", "ignore_columns", "sheet")


@dataclass(frozen=True, repr=False)
class LabelTable:
    """All of a table's rows, in its own order.

    Attributes:
        everything: The rows as one split.
        splits: Each row's ``"train"``, ``"val"`` or ``"test"``, if the table says.
        notes: What was left out or assumed.
    """

    name: str
    cells: Cells
    image_column: str
    columns: list[ConceptColumn]
    images: ImageFiles
    everything: Split
    concept_names: tuple[str, ...]
    class_names: tuple[str, ...]
    splits: list[str] | None
    notes: list[str]

    def __repr__(self) -> str:
        groups, labels = {*map(group_of, self.concept_names)}, self.everything.concepts
        summary = (
            f"{self.name}: {len(labels):,} rows, {len(self.class_names)} classes, "
            f"{len(self.concept_names)} concepts in {len(groups)} groups, "
            f"{int(labels.isnan().sum()):,} of {labels.numel():,} labels unknown"
        )
        return "\n".join([summary, *self.notes])


def is_table(name: str | Path) -> bool:
    return Path(name).suffix.lower() in SUFFIXES


def load_table(
    source: str | Path | pd.DataFrame,
    *,
    root: str | Path | None = None,
    image_column: str = "image",
    class_column: str = "class",
    split_column: str | None = None,
    ignore_columns: Sequence[str] = (),
    sheet: str | None = None,
    report: bool = True,
) -> ConceptData:
    """Read a table as a data set to train on. Every column not named here holds concepts.

    Args:
        source: A CSV, TSV or xlsx file, or a data frame, with a row for each image.
        root: The folder that image paths start from. The default is the table's own, or for
            a data frame the current one.
        split_column: The default is ``split``, if there is one.
        ignore_columns: Columns that are not concepts, such as ids and notes.
        sheet: Needed only if a workbook has a table on several sheets.
        report: Whether to print what was understood.
    """
    ignored = [ignore_columns] if isinstance(ignore_columns, str) else ignore_columns
    given = image_column, class_column, split_column, tuple(ignored), sheet
    options: dict[str, Any] = dict(zip(TABLE_OPTIONS, given, strict=True))
    table = read_table(source, root=root, **options)
    unseen = unseen_in_training(table.everything.classes, table.splits)
    if unseen is not None:
        name = table.class_names[table.everything.classes[unseen]]
        raise table.cells.fault(
            unseen,
            class_column,
            f"the class {name!r} is in no training row, so it cannot be learned. Check its "
            "spelling, move some of its rows to 'train', or delete them.",
        )
    splits, names = divide(table.everything, table.splits), (table.concept_names, table.class_names)
    data = ConceptData(table.name, *splits, *names, loaded_with=tuple(options.items()))
    if report:
        sizes = [f"{len(split):,} {name}" for name, split in data.splits.items()]
        drawn = [name for name in ("val", "test") if name not in (table.splits or ())]
        how = f" ({' and '.join(drawn)} drawn at random from each class)" if drawn else ""
        print(f"{table}\nSplits: {', '.join(sizes)}{how}")
    return data


def read_table(
    source: str | Path | pd.DataFrame,
    *,
    root: str | Path | None = None,
    image_column: str = "image",
    class_column: str = "class",
    split_column: str | None = None,
    ignore_columns: Sequence[str] = (),
    sheet: str | None = None,
) -> LabelTable:
    """All the rows, whatever their splits. The arguments are those of ``load_table``."""
    given = source if isinstance(source, pd.DataFrame) else as_path(source)
    name, beside = (given.name, given.parent) if isinstance(given, Path) else ("table", Path())
    folder = as_path(root or beside)
    ignored = [ignore_columns] if isinstance(ignore_columns, str) else ignore_columns
    try:
        cells = read_cells(given, (image_column, class_column), sheet)
        roles = [_column(cells, wanted) for wanted in (image_column, class_column)]
        if split_column or "split" in {*map(key, cells.columns)} - {*map(key, ignored)}:
            roles.append(_column(cells, split_column or "split"))
        skipped = [_column(cells, wanted) for wanted in ignored]
        classes, class_names = _classes(cells, roles[1])
        splits = _splits(cells, roles[2]) if roles[2:] else None
        columns, notes = _concepts(cells, [c for c in cells.columns if c not in roles + skipped])
        images = ImageFiles(find_images(cells, roles[0], folder))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    everything = Split(images, torch.cat([column.labels for column in columns], 1), classes)
    names = tuple(concept for column in columns for concept in column.concept_names)
    asked = [f"Ignored, as asked: {', '.join(skipped)}."] if skipped else []
    notes = cells.notes + asked + notes
    if lone := [class_names[n] for n in (classes.bincount() == 1).nonzero()[:, 0]]:
        notes.append(f"Classes with one row, perhaps misspelt: {len(lone)}, such as {lone[0]!r}.")
    return LabelTable(
        name, cells, roles[0], columns, images, everything, names, class_names, splits, notes
    )


def _column(cells: Cells, wanted: str) -> str:
    names = {key(name): name for name in cells.columns}
    check_name("column", key(wanted), names)
    return names[key(wanted)]


def _classes(cells: Cells, column: str) -> tuple[Tensor, tuple[str, ...]]:
    texts = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", text) for text in cells.columns[column]]
    spellings = usual_spellings(texts)
    keys = [*map(key, texts)]
    for position, value in enumerate(keys):
        if value in UNKNOWN - {"unknown"}:
            raise cells.fault(position, column, "there is no class. Fill it in, or delete the row.")
    if len(spellings) < 2:
        raise cells.fault(0, column, "every row has this class. A model needs two or more.")
    order = sorted(spellings, key=lambda v: (not v.isdecimal(), len(v) * v.isdecimal(), v))
    number = {value: position for position, value in enumerate(order)}
    return torch.tensor([number[value] for value in keys]), tuple(spellings[v] for v in order)


def _splits(cells: Cells, column: str) -> list[str] | None:
    texts = cells.columns[column]
    for position, text in enumerate(texts if any(texts) else ()):
        if key(text) not in SPLIT_WORDS:
            raise cells.fault(position, column, f"{text!r} is no split. Write train, val or test.")
    return [SPLIT_WORDS[key(text)] for text in texts] if any(texts) else None


def _concepts(cells: Cells, names: list[str]) -> tuple[list[ConceptColumn], list[str]]:
    columns, notes, constant = [], [], []
    groups: dict[str, str] = {}
    seen: dict[str, str] = {}
    for name in names:
        column = read_concepts(cells, name)
        if column is None:
            notes.append(f"{name!r} has no known label, and is left out.")
            continue
        group, *value = (part.strip() for part in name.split("::", 1))
        group = groups.setdefault(key(group), group)
        columns.append(column := replace(column, name="::".join([group, *value])))
        for concept in column.concept_names:
            if seen.setdefault(key(concept), name) != name:
                other = seen[key(concept)]
                raise InputError(f"Columns {other!r} and {name!r} both give {concept!r}. Keep one.")
        if column.is_words:
            counts = [*zip(column.spellings, column.labels.nansum(0).tolist(), strict=True)]
            notes.append(f"{name!r} is a group: {', '.join(f'{w} ({n:.0f})' for w, n in counts)}.")
            if lone := [word for word, count in counts if count == 1]:
                notes.append(f"In {name!r}, one row only has {lone[0]!r}. Is it misspelt?")
        elif column.labels.nanmean().item() in (0, 1):
            constant.append(name)
    if constant:
        notes.append(
            f"Columns with one value only: {len(constant)}, such as {constant[0]!r}. "
            "A blank means unknown, not no."
        )
    if not columns:
        raise InputError("No column holds concepts. Add some, with 1 for yes and 0 for no.")
    if minus := sum(c.spellings[0].startswith(("-", "−", "–")) for c in columns if not c.is_words):
        notes.append(f"-1 is read as no, in {minus} of the columns.")
    return columns, notes
