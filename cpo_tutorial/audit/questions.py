"""A table's cells as questions for a person, and the table of their answers."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.text import key
from cpo_tutorial.audit.findings import SUSPECT, Audit
from cpo_tutorial.audit.review import Review, SetAside
from cpo_tutorial.data.tables.cells import Cells
from cpo_tutorial.data.tables.concepts import ConceptColumn
from cpo_tutorial.data.tables.formats import read_cells
from cpo_tutorial.data.tables.options import TableOptions
from cpo_tutorial.data.tables.paths import find_images
from cpo_tutorial.data.tables.reader import LabelTable
from cpo_tutorial.data.tables.reviews import NONE, REVIEW_COLUMNS, TRUTHS, answered_rows

SHOWN = 200


class Question(NamedTuple):
    """One cell. ``label`` and ``truth`` are places in ``choices``.

    Until the cell is reviewed, ``truth`` is the likeliest answer other than the label. An
    unknown label is -1.
    """

    row: int
    concept: str
    choices: tuple[str, ...]
    label: int
    truth: int
    p_wrong: float

    @property
    def given(self) -> str:
        return self.choices[self.label] if self.label >= 0 else ""


def by_column(table: LabelTable, values: Tensor) -> tuple[Tensor, ...]:
    """Views of ``(rows, concepts)``, one for each of the table's columns."""
    return values.split([column.labels.shape[1] for column in table.columns], 1)


def questions(table: LabelTable, audit: Audit, review: Review) -> list[list[Question]]:
    """The suspects to show, those to answer, the spot checks, and the cells that are answered."""
    layout, reviewed, doubt = audit.layout, review.truth, audit.open_doubt
    done = ~layout.any_of(reviewed.isnan()).flatten()
    offered = [*map(_choices, table.columns, layout.optional.tolist())]

    def question(place: int) -> Question:
        row, number = divmod(place, len(table.columns))
        column, words = table.columns[number], layout.members[number]
        words = words[words < reviewed.shape[1]]

        def by_choice(of_words: Tensor, whole: float) -> Tensor:
            none = whole - of_words.sum(0, keepdim=True)
            parts = (of_words, none) if column.is_words else (none, of_words)
            return torch.cat(parts)[: len(offered[number])]

        labels = audit.labels[row, words]
        if done[place] and review.seen is not None and review.seen[row, words].isfinite().all():
            labels = review.seen[row, words]  # The next audit must know what was mended.
        given, p_wrong = labels.nan_to_num(), audit.doubt[row, number].item()
        label = int(by_choice(given, 1).argmax())
        other = by_choice(audit.p_wrong[row, words] * (1 - given), p_wrong)
        other[label] = -1
        truth = by_choice(reviewed[row, words], 1) if done[place] else other
        label = -1 if labels.isnan().any() else label
        return Question(row, column.name, offered[number], label, int(truth.argmax()), p_wrong)

    suspects = int((doubt > SUSPECT).sum())
    worst = doubt.nan_to_num().topk(min(suspects, SHOWN)).indices
    kinds = worst, *audit.questions(), done.nonzero()[:, 0]
    return [[*map(question, places.tolist())] for places in kinds]


def ruled_out(audit: Audit, reviewed: Tensor) -> list[list[int]]:
    """The row and the concept of each word that a review denied, and named no other for."""
    unsettled = audit.layout.any_of(reviewed.isnan())[:, audit.layout.of_concept]
    return ((reviewed == 0) & unsettled).nonzero().tolist()


def _choices(column: ConceptColumn, optional: bool) -> tuple[str, ...]:
    return (*column.spellings, *[NONE] * optional) if column.is_words else ("0", "1")


def read_reviews(
    sources: list[Path | pd.DataFrame], table: LabelTable, folder: Path, encoding: str | None
) -> Review:
    truth, seen = torch.full((2, *table.everything.concepts.shape), torch.nan)
    set_aside: dict[tuple[str, ...], SetAside] = {}
    for source in sources:
        try:
            cells = answered_rows(source, encoding)
            for each in _enter(cells, table, folder, truth, seen):
                set_aside[each.cells[:2]] = each
        except InputError as error:
            name = "" if isinstance(source, pd.DataFrame) else f" {source}"
            raise InputError(f"The review{name}: {error}") from error
    if set_aside:
        gone = f"{table.name} has no row for {next(iter(set_aside))[0]!r}"
        if truth.isnan().all():
            raise InputError(f"The review is of another table: {gone}, or for any of its images.")
        notice(f"Answers that are set aside: {len(set_aside):,}. For instance, {gone}.")
    return Review(truth, seen if seen.isfinite().any() else None, tuple(set_aside.values()))


def _enter(
    cells: Cells, table: LabelTable, folder: Path, truth: Tensor, seen: Tensor
) -> Iterator[SetAside]:
    """Write one review into ``truth`` and ``seen``, and yield the answers that have no row."""
    known = table.images.paths if table.images else table.cells.columns[table.image_column]
    rows = {normalize("NFC", str(image)): row for row, image in enumerate(known)}
    names = cells.columns["image"]
    images = find_images(cells, "image", folder, strict=False) if table.images else names
    labels = cells.columns.get("label", [""] * len(names))
    parts = zip(table.columns, by_column(table, truth), by_column(table, seen), strict=True)
    targets = {
        key(name): (column, truths, earlier, choices)
        for column, truths, earlier in parts
        for name, choices in _meanings(column)
    }
    for position, image in enumerate(normalize("NFC", str(each)) for each in images):
        concept, answer = (cells.columns[name][position] for name in ("concept", "truth"))
        if key(concept) not in targets:
            raise cells.fault(position, "concept", f"{table.name} has no concept {concept!r}.")
        column, truths, earlier, choices = targets[key(concept)]
        if key(answer) not in choices:
            allowed = "1 or 0" if "1" in choices else f"one of {[*choices][2:] or [*choices]}"
            raise cells.fault(position, "truth", f"{answer!r} is no answer. Write {allowed}.")
        value, label = choices[key(answer)], choices.get(key(labels[position]))
        if image not in rows:
            was_wrong = math.nan if label is None else float((label == 1 - value).any())
            said = names[position], concept, labels[position], answer
            yield SetAside(said, column.name, was_wrong)
            continue
        cell = truths[rows[image]]
        if (cell == 1 - value).any():
            raise cells.fault(position, "truth", "an earlier answer says otherwise. Keep one.")
        cell.copy_(value.where(value.isfinite(), cell))
        # If two reviews saw two labels, the table was mended in between. The wrong one counts.
        if label is not None and (earlier[rows[image]].isnan().any() or not label.equal(value)):
            earlier[rows[image]] = label


def _meanings(column: ConceptColumn) -> Iterator[tuple[str, dict[str, Tensor]]]:
    """The names that a review can ask about, and what each answer says of the column's labels."""
    words = torch.eye(len(column.concept_names))
    for name, word in zip(column.concept_names, words, strict=True):
        not_it = (1 - word).where(word == 1, torch.nan)
        yield name, {text: word if yes else not_it for text, yes in TRUTHS.items()}
    if column.is_words:
        spelt = dict(zip(map(key, column.spellings), words, strict=True))
        yield column.name, dict.fromkeys([NONE, "none"], 0 * words[0]) | spelt


def holds_answers(review: Path) -> bool:
    try:
        cells = read_cells(review, REVIEW_COLUMNS, TableOptions())
    except InputError:
        return review.exists()
    ours = ("image", "concept", "label")
    return bool(cells.notes) or any(
        any(texts) for name, texts in cells.columns.items() if name not in ours
    )
