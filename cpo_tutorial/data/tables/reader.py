"""A table of images, classes and concepts, read whole and checked."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.files import as_path
from cpo_tutorial.data.dataset import ConceptData, Inputs, Split, group_of
from cpo_tutorial.data.feature_files import read_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.sets import DATA_SETS
from cpo_tutorial.data.splitting import divided
from cpo_tutorial.data.tables.answers import read_answers
from cpo_tutorial.data.tables.cells import Cells
from cpo_tutorial.data.tables.concepts import ConceptColumn
from cpo_tutorial.data.tables.formats import SUFFIXES, read_cells
from cpo_tutorial.data.tables.options import TableOptions, table_options
from cpo_tutorial.data.tables.paths import find_images
from cpo_tutorial.data.tables.roles import column_named, find_roles, read_classes
from cpo_tutorial.data.tables.splits import read_groups, read_splits, repeating_ids, splits_in_paths


@dataclass(frozen=True, repr=False)
class LabelTable:
    """All of a table's images, in its own order.

    Attributes:
        cells: A row for each image. If it had several, the concepts' columns are not here.
        images: ``None`` if features stand in for files that are not there.
        everything: The rows as one split.
        splits: Each row's ``"train"``, ``"val"`` or ``"test"``, if the table says.
        notes: What was left out or assumed.
        loose_ids: A column that was left out, and whose ids tie images together.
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
    loose_ids: str

    @property
    def drawn(self) -> list[str]:
        return [name for name in ("val", "test") if name not in (self.splits or ())]

    def divided(self, split_by: str | None = None, **facts: Any) -> ConceptData:
        ids = self.loose_ids
        if ids and split_by != "row":
            if self.drawn:
                raise InputError(
                    f"{self.name}: several images share each {ids!r}, and a drawn split would "
                    f"part them. Add --group-column {ids!r} or, if they do not belong together, "
                    "delete the column."
                )
            if pd.Series(self.splits).groupby(self.cells.columns[ids]).nunique().max() > 1:
                notice(
                    f"Images that share a {ids!r} lie in different splits, which flatters scores."
                )
        facts |= {"concept_names": self.concept_names, "class_names": self.class_names}
        data = divided(self.name, self.everything, self.splits, self.cells.rows, split_by, **facts)
        if not ids:
            return data
        # As groups, the ids reach the report, which leads with any that cross the splits.
        group_of_image = pd.Series(self.cells.columns[ids], self.cells.columns[self.image_column])
        return data.map_splits(
            lambda split: replace(split, groups=group_of_image.reindex(split.ids).to_numpy(str))
        )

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
    report: bool = True,
    **options: Any,
) -> ConceptData:
    """Read a table as a data set to train on. Every column with no other role holds concepts.

    Args:
        source: A file, such as CSV, xlsx or Parquet, or a data frame, with a row for each image
            or for each answer. Or a folder with such a file for each split.
        root: The folder that image paths start from. The default is the table's own, or for
            a data frame the current one.
        report: Whether to print what was understood.
        options: The :ref:`settings <settings>` for a table, such as ``image_column``,
            ``class_column``, ``split_column``, ``ignore_columns`` and ``sheet``.
    """
    options = asdict(table_options(**options))
    table = read_table(source, root=root, **options)
    data = table.divided(options["split_by"], loaded_with=tuple(options.items()))
    if report:
        sizes = [f"{len(split):,} {name}" for name, split in data.splits.items()]
        drawn = " and ".join(table.drawn)
        how = f" ({drawn} drawn at random from each class)" if drawn else ""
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


def _understand(name: str, cells: Cells, folder: Path, how: TableOptions) -> LabelTable:
    image_column = column_named(cells, how.image_column)
    paths = _paths(cells, image_column, folder, how)
    images = pd.factorize(pd.Series(paths or cells.columns[image_column], dtype=object))[0]
    first = np.unique(images, return_index=True)[1]  # Each image's first row.
    roles, others = find_roles(cells, how, repeats=len(first) < len(images))
    classes, class_names = read_classes(cells, roles["class"])
    if len(class_names) < 2:
        raise cells.fault(0, roles["class"], "every row has this class. A model needs two or more.")
    splits = read_splits(cells, roles["split"], how.split_names) if "split" in roles else None
    if splits is None and how.split_by != "row":
        splits = splits_in_paths(cells, image_column)
    groups = read_groups(cells, roles["group"]) if "group" in roles else None
    loose = "" if groups else repeating_ids(cells, roles, others, images, classes)
    columns, answers = read_answers(cells, roles, others, images, how)
    if answers:
        of_image = {"class": classes.tolist(), "split": splits, "group": groups}
        _check_one_each(cells, roles, first[images], of_image)
        classes, splits = classes[first], splits and [splits[row] for row in first]
        groups = groups and [groups[row] for row in first]
        kept = [roles[role] for role in ("image", "class", "split", "group") if role in roles]
        kept += [loose] if loose else []
        cells = cells.take(first, {name: name for name in kept})

    files = ImageFiles(tuple(paths[row] for row in first if paths))
    labels = torch.cat([column.labels for column in columns], 1)
    rows: dict[str, Any] = {"ids": np.array(cells.columns[image_column], dtype=object)}
    rows |= {"answers": answers, "groups": groups and np.array(groups, dtype=str)}
    inputs: Inputs = files
    if how.features:
        stored = read_features(how.features, cells.columns[image_column], None, how.image_column)
        inputs, rows["feature_names"] = stored.values, stored.columns
    everything = Split(inputs, labels, classes, soft_labels=how.soft_labels, **rows)
    names = tuple(concept for column in columns for concept in column.concept_names), class_names
    found = files if paths else None
    notes = cells.notes + _oddities(columns, classes, class_names, how)
    return LabelTable(
        name, cells, image_column, columns, found, everything, *names, splits, notes, loose
    )


def _paths(cells: Cells, column: str, folder: Path, how: TableOptions) -> list[Path]:
    """Each row's file. With features, the files do not have to be there."""
    if "" in (texts := cells.columns[column]):
        raise cells.fault(texts.index(""), column, "there is no image. Fill it in.")
    try:
        return find_images(cells, column, folder)
    except InputError:
        if not how.features:
            raise
        return []


def _check_one_each(cells: Cells, roles: dict[str, str], first: np.ndarray, given: dict) -> None:
    """In the values ``given`` for each role, a row must agree with its image's ``first``."""
    for role, values in given.items():
        for row, earlier in enumerate(first.tolist() if values else ()):
            if values[row] != values[earlier]:
                problem = f"row {cells.rows[earlier]} gives this image another {role}. Keep one."
                raise cells.fault(row, roles[role], problem)


def _oddities(
    columns: list[ConceptColumn], classes: torch.Tensor, names: Sequence[str], how: TableOptions
) -> list[str]:
    notes = []
    if same := [c.header for c in columns if c.labels.nanmean().item() in (0, 1)]:
        advice = "" if how.blank_means == "no" else " If a blank means no, add --blank-means no."
        notes.append(f"Columns with one value only: {len(same)}, such as {same[0]!r}.{advice}")
    if lone := [names[n] for n in (classes.bincount() == 1).nonzero()[:, 0]]:
        notes.append(f"Classes with one row, perhaps misspelt: {len(lone)}, such as {lone[0]!r}.")
    return notes
