"""A table's cells as questions for a person, and the table of their answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial.audit.labels import Audit
from cpo_tutorial.audit.review import SUSPECT, choose
from cpo_tutorial.data.tables.concepts import UNKNOWN, YES_NO, ConceptColumn
from cpo_tutorial.data.tables.formats import read_cells
from cpo_tutorial.data.tables.options import TableOptions
from cpo_tutorial.data.tables.paths import find_images
from cpo_tutorial.data.tables.reader import LabelTable, column_named
from cpo_tutorial.data.tables.text import key

REVIEW_COLUMNS = ("image", "concept", "truth")
SHOWN = 200
TRUTHS = YES_NO | {"1": 1, "0": 0, "1.0": 1, "0.0": 0, "1,0": 1, "0,0": 0}


class Question(NamedTuple):
    """One cell. ``label`` and ``truth`` are places in ``choices``.

    Until the cell is reviewed, ``truth`` is the likeliest answer other than the label.
    """

    row: int
    concept: str
    choices: tuple[str, ...]
    label: int
    truth: int
    p_wrong: float


def by_column(table: LabelTable, values: Tensor) -> tuple[Tensor, ...]:
    """Views of ``(rows, concepts)``, one for each of the table's columns."""
    return values.split([column.labels.shape[1] for column in table.columns], 1)


def questions(table: LabelTable, audit: Audit, reviewed: Tensor) -> list[list[Question]]:
    """The worst suspects, the cells to review, and those that have been."""
    doubts, truths = (by_column(table, each) for each in (audit.p_wrong, reviewed))
    labels = by_column(table, audit.labels)
    # A cell of words is as doubtful as the word that it holds.
    doubt = torch.stack(
        [p.gather(1, c.argmax(1, keepdim=True))[:, 0] for p, c in zip(doubts, labels, strict=True)],
        dim=1,
    ).flatten()
    done = torch.stack([each.isfinite().all(1) for each in truths], 1).flatten()
    doubt[done] = torch.nan

    def question(place: int) -> Question:
        row, number = divmod(place, len(table.columns))
        column, given = table.columns[number], labels[number][row].nan_to_num()
        label = int(given.argmax() if column.is_words else given)
        other = doubts[number][row] - given if column.is_words else 1 - given
        other = truths[number][row] if done[place] else other
        truth = int(other.argmax() if column.is_words else other)
        choices = column.spellings if column.is_words else ("0", "1")
        return Question(row, column.name, choices, label, truth, doubt[place].item())

    suspects = int((doubt > SUSPECT).sum())
    worst = doubt.nan_to_num().topk(min(suspects, SHOWN)).indices
    kinds = worst, choose(doubt, suspects), done.nonzero()[:, 0]
    return [[*map(question, places.tolist())] for places in kinds]


def read_review(
    source: Path | pd.DataFrame,
    table: LabelTable,
    folder: Path,
    encoding: str | None,
    truth: Tensor,
) -> None:
    """Write into ``truth``, which has the shape of the table's labels, what the review says."""
    cells = read_cells(source, REVIEW_COLUMNS, TableOptions(encoding=encoding))
    names = {name: column_named(cells, name) for name in REVIEW_COLUMNS}
    filled = [n for n, text in enumerate(cells.columns[names["truth"]]) if key(text) not in UNKNOWN]
    cells = cells.take(filled, names)
    known = table.images.paths if table.images else table.cells.columns[table.image_column]
    rows = {image: row for row, image in enumerate(known)}
    images = find_images(cells, "image", folder) if table.images else cells.columns["image"]

    targets = {
        key(name): (part, choices)
        for column, part in zip(table.columns, by_column(table, truth), strict=True)
        for name, choices in _meanings(column)
    }
    for position, image in enumerate(images):
        concept, answer = (cells.columns[name][position] for name in ("concept", "truth"))
        if image not in rows:
            raise cells.fault(position, "image", f"{table.name} has no such image.")
        if key(concept) not in targets:
            raise cells.fault(position, "concept", f"{table.name} has no concept {concept!r}.")
        part, choices = targets[key(concept)]
        if key(answer) not in choices:
            allowed = "1 or 0" if "1" in choices else f"one of {[*choices]}"
            raise cells.fault(position, "truth", f"{answer!r} is no answer. Write {allowed}.")
        cell, value = part[rows[image]], choices[key(answer)]
        if (cell == 1 - value).any():
            raise cells.fault(position, "truth", "an earlier answer says otherwise. Keep one.")
        cell.copy_(value.where(value.isfinite(), cell))


def _meanings(column: ConceptColumn) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """The names that a review can ask about, and what each answer says of the column's labels."""
    words = torch.eye(len(column.concept_names))
    for name, word in zip(column.concept_names, words, strict=True):
        not_it = (1 - word).where(word == 1, torch.nan)
        yield name, {text: word if yes else not_it for text, yes in TRUTHS.items()}
    if column.is_words:
        yield column.name, dict(zip(map(key, column.spellings), words, strict=True))


def holds_answers(review: Path) -> bool:
    try:
        cells = read_cells(review, REVIEW_COLUMNS, TableOptions())
    except InputError:
        return review.exists()
    ours = ("image", "concept", "label")
    return bool(cells.notes) or any(
        any(texts) for name, texts in cells.columns.items() if name not in ours
    )
