"""A table's concepts, from a column for each or a row for each answer, gathered by image."""

import re
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.data.answers import Answers, hardened
from cpo_tutorial.errors import InputError
from cpo_tutorial.tables.cells import PLACES, Cells, check_limit
from cpo_tutorial.tables.concepts import (
    ConceptColumn,
    check_minus_ones,
    read_concepts,
    usual_spellings,
)
from cpo_tutorial.tables.options import TableOptions
from cpo_tutorial.tables.text import key

CERTAINTY_LEVELS = 10
LOOKS_LIKE = {
    "rater": re.compile(r"(rater|worker|annotator|labell?er|reader|grader|reviewer)([ _-]?\w+)?"),
    "certainty": re.compile(r"(certainty|confidence)([ _-]?\w+)?"),
}


def rows_by_concept(cells: Cells, column: str) -> dict[str, list[int]]:
    """Of a long table."""
    spellings, rows = usual_spellings(cells.columns[column]), dict[str, list[int]]()
    names = {text: spellings[key(text)] for text in set(cells.columns[column])}
    for position, text in enumerate(cells.columns[column]):
        if not names[text]:
            raise cells.fault(
                position, column, "there is no concept. Fill it in, or delete the row."
            )
        rows.setdefault(names[text], []).append(position)
    check_limit("columns", len(rows))
    return rows


def read_columns(
    parts: dict[str, Cells], options: TableOptions, notes: list[str]
) -> list[ConceptColumn]:
    """Each concept's answers, from the cells that hold them. It adds to ``notes``."""
    columns, constant = [], []
    groups: dict[str, str] = {}
    seen: dict[str, str] = {}
    for name, cells in parts.items():
        column = read_concepts(cells, name, options)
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
            "If a blank means no, add --blank-means no."
        )
    if not columns:
        raise InputError("No column holds concepts. Add some, with 1 for yes and 0 for no.")
    if options.minus_one_means is None:
        notes += check_minus_ones({c.header: parts[c.header] for c in columns if not c.is_words})
    return columns


def gather(
    cells: Cells,
    columns: list[ConceptColumn],
    rows: dict[str, list[int]],
    images: Tensor,
    roles: dict[str, str],
) -> Answers:
    """The columns' answers, side by side under their images.

    Args:
        rows: The rows that each column was read from, and ``images`` each row's image number.
        roles: The columns, if any, for ``"rater"`` and ``"certainty"``.
    """
    blank = [""] * len(cells.rows)
    raters, names = _numbered(cells.columns.get(roles.get("rater", ""), blank))
    levels = _levels(cells, roles["certainty"]) if "certainty" in roles else 0 * raters
    own = [torch.tensor(rows[column.header]) for column in columns]
    turns = [pd.Series(0, images[each].numpy()).groupby(level=0).cumcount() for each in own]
    widths = [column.labels.shape[1] for column in columns]
    shape = int(images.max()) + 1, sum(widths), 1 + int(max(each.max() for each in turns))
    check_limit(PLACES, shape[0] * shape[1] * shape[2])
    empty = (torch.zeros(shape, dtype=torch.int32) for _ in range(2))
    whole = torch.full(shape, torch.nan), *empty
    blocks = zip(*(each.split(widths, 1) for each in whole), strict=True)
    for column, at, turn, block in zip(columns, own, turns, blocks, strict=True):
        values = hardened(column.labels), raters[at, None], levels[at, None]
        for part, value in zip(block, values, strict=True):
            part[images[at], :, torch.tensor(turn.to_numpy())] = value
    return Answers(whole[0], whole[1], whole[2], names if "rater" in roles else ())


def mean_labels(column: ConceptColumn, images: Tensor, count: int) -> Tensor:
    """The mean of each image's answers, which may themselves be soft."""
    empty, labels = torch.zeros(count, column.labels.shape[1]), column.labels
    total, known = (
        empty.index_add(0, images, v) for v in (labels.nan_to_num(), 1.0 - labels.isnan().float())
    )
    return total / known


def _numbered(texts: list[str]) -> tuple[Tensor, tuple[str, ...]]:
    spellings = usual_spellings(texts)
    places = {value: place for place, value in enumerate(spellings)}
    numbers = {text: places[key(text)] for text in set(texts)}
    names = tuple(name or "(not named)" for name in spellings.values())
    return torch.tensor([numbers[text] for text in texts], dtype=torch.int32), names


def _levels(cells: Cells, column: str) -> Tensor:
    """Words are levels as they stand. Many numbers are cut into quarters."""
    levels, names = _numbered(cells.columns[column])
    if len(names) <= CERTAINTY_LEVELS:
        return levels
    texts = pd.Series(cells.columns[column]).str.replace(",", ".").str.rstrip("% ")
    numbers = pd.to_numeric(texts, errors="coerce")
    if (odd := numbers.isna() & (texts != "")).any():
        problem = f"a certainty is a number, or one of at most {CERTAINTY_LEVELS} words."
        raise cells.fault(int(odd.argmax()), column, problem)
    return torch.tensor((numbers.rank(pct=True) * 4 + 0.999).fillna(0).to_numpy()).int()
