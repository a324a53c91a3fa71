"""A table of images, classes and concepts, read whole and checked."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.data.answers import hardened
from cpo_tutorial.data.arrays import NO_VALUE, read_features
from cpo_tutorial.data.dataset import ConceptData, Split, group_of
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.splitting import SPLIT_WORDS, divide, unseen_in_training
from cpo_tutorial.datasets import DATA_SETS
from cpo_tutorial.errors import InputError, check_name
from cpo_tutorial.files import as_path
from cpo_tutorial.tables.answers import (
    LOOKS_LIKE,
    gather,
    mean_labels,
    read_columns,
    rows_by_concept,
)
from cpo_tutorial.tables.cells import Cells
from cpo_tutorial.tables.concepts import (
    SHEET_ERROR,
    ConceptColumn,
    several_answers,
    usual_spellings,
)
from cpo_tutorial.tables.formats import SUFFIXES, read_cells
from cpo_tutorial.tables.options import TableOptions, table_options
from cpo_tutorial.tables.paths import find_images
from cpo_tutorial.tables.text import key, tidy

ROW_NUMBERS = re.compile(r"column 1|unnamed: \d+(\.\d+)?")


@dataclass(frozen=True, repr=False)
class LabelTable:
    """All of a table's images, in its own order.

    Attributes:
        cells: A row for each image. If it had several, the concepts' columns are not here.
        images: ``None`` if features stand in for files that are not there.
        everything: The rows as one split.
        splits: Each row's ``"train"``, ``"val"`` or ``"test"``, if the table says.
        notes: What was left out or assumed.
    """

    name: str
    cells: Cells
    image_column: str
    columns: list[ConceptColumn]
    images: ImageFiles | None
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
    is_folder = str(name) not in ("", *DATA_SETS) and as_path(name).is_dir()
    return is_folder or Path(name).suffix.lower() in SUFFIXES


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
    **options: Any,
) -> ConceptData:
    """Read a table as a data set to train on. Every column not named here holds concepts.

    Args:
        source: A CSV, TSV or xlsx file, or a data frame, with a row for each image or for each
            answer. Or a folder with such a file for each split.
        root: The folder that image paths start from. The default is the table's own, or for
            a data frame the current one.
        split_column: The default is ``split``, if there is one.
        ignore_columns: Columns that are not concepts, such as ids and notes.
        sheet: Needed only if a workbook has a table on several sheets.
        report: Whether to print what was understood.
        options: ``rater_column``, ``certainty_column``, ``split_names``, ``blank_means``,
            ``minus_one_means``, ``soft_labels``, ``encoding`` and ``features``, as on the
            command line.
    """
    options |= dict(image_column=image_column, class_column=class_column, split_column=split_column)
    options = asdict(table_options(ignore_columns=ignore_columns, sheet=sheet, **options))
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
    source: str | Path | pd.DataFrame, *, root: str | Path | None = None, **options: Any
) -> LabelTable:
    """All the rows, whatever their splits. The arguments are those of ``load_table``."""
    how = table_options(**options)
    given = source if isinstance(source, pd.DataFrame) else as_path(source)
    name = given.absolute().name if isinstance(given, Path) else "table"
    try:
        cells = read_cells(given, (how.image_column, how.class_column), how)
        return _understand(name, cells, images_folder(given, root), how)
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def images_folder(table: Path | pd.DataFrame, root: str | Path | None) -> Path:
    if root or isinstance(table, pd.DataFrame):
        return as_path(root or "")
    return table if table.is_dir() else table.parent


def column_named(cells: Cells, wanted: str) -> str:
    names = {key(name): name for name in cells.columns}
    check_name("column", key(wanted), names)
    return names[key(wanted)]


def _understand(name: str, cells: Cells, folder: Path, how: TableOptions) -> LabelTable:
    image_column, notes = column_named(cells, how.image_column), cells.notes
    texts = cells.columns[image_column]
    paths: list[Path] = []
    with suppress(*[InputError] * bool(how.features)):
        paths = find_images(cells, image_column, folder)
    if not all(texts):
        raise cells.fault(texts.index(""), image_column, "there is no image. Fill it in.")
    images = torch.tensor(pd.factorize(pd.Series(paths or texts, dtype=object))[0])
    first = pd.Series(images.numpy()).drop_duplicates().index.tolist()
    roles, others = _roles(cells, how, repeats=len(first) < len(texts))
    classes, class_names = _classes(cells, roles["class"])
    splits = _splits(cells, roles["split"], how.split_names) if "split" in roles else None

    once = torch.tensor(first)[images].tolist()
    if len(first) < len(texts) and not roles.keys() & {"concept", "rater"}:
        again = next(row for row, earlier in enumerate(once) if row != earlier)
        problem = f"{texts[again]!r} is the image of row {cells.rows[once[again]]} too. Keep one"
        remedy = "row for it or, if several people labelled it, name theirs with --rater-column."
        raise cells.fault(again, image_column, f"{problem} {remedy}")
    for role, values in ("class", classes.tolist()), ("split", splits or []):
        for row, (value, earlier) in enumerate(zip(values, once, strict=False)):
            if value != values[earlier]:
                problem = f"row {cells.rows[earlier]} gives this image another {role}. Keep one."
                raise cells.fault(row, roles[role], problem)

    if "concept" in roles:
        rows = rows_by_concept(cells, roles["concept"])
        rows = {n: each for n, each in rows.items() if key(n) not in map(key, how.ignore_columns)}
        parts = {n: cells.take(each, {n: roles["label"]}) for n, each in rows.items()}
        notes += [f"A long table has no use for: {', '.join(others)}."] * bool(others)
    else:
        rows, parts = {n: range(len(texts)) for n in others}, dict.fromkeys(others, cells)
    columns, answers = read_columns(parts, how, notes), None
    if roles.keys() & {"concept", "rater", "certainty"}:
        answers = gather(cells, columns, rows, images, roles)
        means = [mean_labels(c, images[rows[c.header]], len(first)) for c in columns]
        if how.blank_means == "no" and "rater" not in roles:  # An absent row is a blank too.
            asked = [torch.isin(torch.arange(len(first)), images[rows[c.header]]) for c in columns]
            means = [
                mean.where(there[:, None], 0) for mean, there in zip(means, asked, strict=True)
            ]
            answers = None if answers.labels.shape[2] == 1 else answers
        means = means if how.soft_labels else [*map(hardened, means)]
        columns = [replace(c, labels=mean) for c, mean in zip(columns, means, strict=True)]
        raters = len(answers.rater_names) if answers else 0
        rule = "the share of yeses" if how.soft_labels else "the majority, and a tie is unknown"
        by = f", by {raters:,} raters" * bool(raters)
        notes.append(f"{len(texts):,} rows of answers{by}. An image's label is {rule}.")
        kept = [roles[role] for role in ("image", "class", "split") if role in roles]
        cells = cells.take(first, dict(zip(kept, kept, strict=True)))

    classes, splits = classes[first], splits and [splits[row] for row in first]
    files = ImageFiles(tuple(paths[row] for row in first)) if paths else None
    inputs = (
        files
        if files and not how.features
        else read_features(how.features or "", cells.columns[image_column])[0]
    )
    labels = torch.cat([column.labels for column in columns], 1)
    everything = Split(inputs, labels, classes, soft_labels=how.soft_labels, answers=answers)
    names = tuple(concept for column in columns for concept in column.concept_names)
    if lone := [class_names[n] for n in (classes.bincount() == 1).nonzero()[:, 0]]:
        notes.append(f"Classes with one row, perhaps misspelt: {len(lone)}, such as {lone[0]!r}.")
    return LabelTable(
        name, cells, image_column, columns, files, everything, names, class_names, splits, notes
    )


def _roles(cells: Cells, how: TableOptions, repeats: bool) -> tuple[dict[str, str], list[str]]:
    """The column that has each role, and the columns that are left."""
    stated = {r: getattr(how, f"{r}_column") for r in ("image", "class", "split", *LOOKS_LIKE)}
    roles = {role: column_named(cells, name) for role, name in stated.items() if name}
    free = {key(name): name for name in cells.columns if name not in roles.values()}
    concepts = {*map(key, cells.columns[free["concept"]])} if "concept" in free else set()
    skipped = [
        column_named(cells, name) for name in how.ignore_columns if key(name) not in concepts
    ]
    cells.notes.extend(
        [f"Ignored, as asked: {', '.join(how.ignore_columns)}."] * bool(how.ignore_columns)
    )
    for name in cells.columns:
        numbers = ROW_NUMBERS.fullmatch(key(name)) and {*cells.columns[name]}
        if numbers and all(map(str.isdecimal, numbers)) and len(numbers) > 2:
            skipped.append(name)
            cells.notes.append(f"{name!r} holds row numbers, and is left out.")
    free = {same: name for same, name in free.items() if name not in skipped}
    # With a row for each image, columns of these names have always been concepts.
    long = {"concept", "label"} <= free.keys() and (repeats or len(concepts) == 1)
    usual = ["split", *["concept", "label"] * long, *[*LOOKS_LIKE] * (long or repeats)]
    roles |= {role: free.pop(role) for role in usual if role in free and role not in roles}
    cells.notes.extend(
        f"{name!r} is {'not used' if long else 'read as concepts'}. If it is the {role} of the "
        f"labels, add --{role}-column {name!r}."
        for role, pattern in LOOKS_LIKE.items()
        for same, name in free.items()
        if role not in roles and pattern.fullmatch(same)
    )
    return roles, [*free.values()]


def _classes(cells: Cells, column: str) -> tuple[Tensor, tuple[str, ...]]:
    written = set(cells.columns[column])

    def whole(text: str) -> str:
        """1.0 is 1. Three zeros may be thousands."""
        match = re.fullmatch(r"(-?\d+)([.,]0+)", text)
        if not match or match[2] == ",000" or (match[2] == ".000" and match[1] in written):
            return text
        return match[1]

    texts = [whole(text) for text in cells.columns[column]]
    spellings, keys = usual_spellings(texts), [*map(key, texts)]
    for position, value in enumerate(keys):
        if value in NO_VALUE or SHEET_ERROR.fullmatch(value):
            raise cells.fault(position, column, "there is no class. Fill it in, or delete the row.")
    if several := several_answers(spellings):
        problem = f"{spellings[several]!r} is several classes. A model learns one for each image."
        raise cells.fault(keys.index(several), column, problem)
    if len(spellings) < 2:
        raise cells.fault(0, column, "every row has this class. A model needs two or more.")
    if merged := sorted({tidy(text) for text in set(texts)} - {*spellings.values()}):
        example = f"{merged[0]!r} is read as {spellings[key(merged[0])]!r}"
        cells.notes.append(f"Classes that differ in letter case alone are merged: {example}.")
    order = sorted(spellings, key=lambda v: (not v.isdecimal(), len(v) * v.isdecimal(), v))
    number = {value: position for position, value in enumerate(order)}
    return torch.tensor([number[value] for value in keys]), tuple(spellings[v] for v in order)


def _splits(cells: Cells, column: str, names: tuple[str, ...]) -> list[str] | None:
    meant = ("train", "val", "test") if len(names) == 3 else ("train", "test")
    words = SPLIT_WORDS | dict(zip(map(key, names), meant, strict=False))
    texts = cells.columns[column]
    found = {
        text: words.get(key(text)) or words.get(text.removesuffix(".0")) for text in set(texts)
    }
    for position, text in enumerate(texts if any(texts) else ()):
        if not found[text]:
            remedy = "Write train, val or test, or say which is which, as in --split-names 0 1 2."
            raise cells.fault(position, column, f"{text!r} is no split. {remedy}")
    return [found[text] or "" for text in texts] if any(texts) else None
