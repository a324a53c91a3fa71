"""A table's concepts, from a column for each or a row for each answer, gathered by image."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.text import key, whole
from cpo_tutorial.data.answers import Answers, hardened
from cpo_tutorial.data.tables.cells import PLACES, Cells, Values, check_limit
from cpo_tutorial.data.tables.concepts import NO_VALUE, ConceptColumn, read_columns
from cpo_tutorial.data.tables.options import TableOptions

CERTAINTY_LEVELS = 10


def read_answers(
    cells: Cells, roles: dict[str, str], others: list[str], images: np.ndarray, how: TableOptions
) -> tuple[list[ConceptColumn], Answers | None]:
    """The concepts, with a label for each image, and the answers behind those if any are known.

    Args:
        roles: As ``find_roles`` gives them, with the ``others``.
        images: Each row's image number.
    """
    concepts, concept_names = _numbered(cells, roles.get("concept"))
    raters, rater_names = _numbered(cells, roles.get("rater"))
    rows = pd.DataFrame({"image": images, "concept": concepts, "rater": raters})
    _check_repeats(cells, roles, rows, rater_names)
    if "concept" in roles:
        parts = _long_parts(cells, roles["concept"], rows, concept_names, how)
        texts = [Values(cells.take(at, {n: roles["label"]}), n) for n, at in parts.items()]
        cells.notes.extend(f"A long table has no use for {name!r}." for name in others)
    else:
        parts = dict.fromkeys(others, np.arange(len(rows)))
        texts = [Values(cells, name) for name in others]
    columns = read_columns(texts, how, cells.notes, long="concept" in roles)
    if not roles.keys() & {"concept", "rater", "certainty"}:
        return columns, None

    rows["turn"] = rows.groupby(["image", "concept"]).cumcount()
    rows["certainty"] = _levels(cells, roles.get("certainty"))
    # With raters, a row that is not there cannot say who would have answered no.
    absent_is_no = how.blank_means == "no" and not rater_names
    given = _side_by_side(columns, rows, parts, absent_is_no)
    shares = given.shares.split([column.labels.shape[1] for column in columns], 1)
    columns = [
        replace(column, labels=share if how.soft_labels else _majority(share, column.is_words))
        for column, share in zip(columns, shares, strict=True)
    ]
    by = f", by {len(rater_names):,} raters" if rater_names else ""
    rule = "their mean" if how.soft_labels else "their majority, and a tie is unknown"
    cells.notes.append(f"{len(rows):,} rows of answers{by}. An image's label is {rule}.")
    labels = hardened(given.labels) if how.soft_labels else given.labels
    names = tuple(name or "(not named)" for name in rater_names)
    return columns, given._replace(labels=labels, rater_names=names)


def _numbered(cells: Cells, name: str | None) -> tuple[list[int], list[str]]:
    """Each row's place among a column's values, and those. With no column, all are at 0."""
    if name is None:
        return [0] * len(cells.rows), []
    column = Values(cells, name, lambda text: "" if key(text) in NO_VALUE else whole(text))
    return column.places(column.spellings), [*column.spellings.values()]


def _check_repeats(
    cells: Cells, roles: dict[str, str], rows: pd.DataFrame, raters: list[str]
) -> None:
    """A rater has one voice. With no names, repeats count only if they can be other people's."""
    if not (repeated := rows.duplicated()).any():
        return
    named = repeated & rows["rater"].isin([n for n, name in enumerate(raters) if name])
    again = int((named if named.any() else repeated).argmax())
    first = cells.rows[int((rows == rows.iloc[again]).all(axis=1).argmax())]
    if named.any():
        rater = raters[rows["rater"].iloc[again]]
        problem = f"{rater!r} answered this in row {first} too. Keep one answer of each rater."
        if "concept" not in roles:
            problem += " If each row is one answer, name its columns 'concept' and 'label'."
        raise cells.fault(again, roles["rater"], problem)
    if "concept" not in roles:
        raise cells.fault(
            again,
            roles["image"],
            f"{cells.columns[roles['image']][again]!r} is the image of row {first} too. Keep one "
            "row for it, or one for each rater, with --rater-column. If each row is one answer, "
            "name its columns 'concept' and 'label'.",
        )
    said = {role: _numbered(cells, roles.get(role))[0] for role in ("label", "certainty", "split")}
    alike = rows.assign(**said).value_counts()
    if len(alike) == (~repeated).sum() or np.gcd.reduce(alike.to_numpy()) > 1:
        raise cells.fault(
            again,
            roles["label"],
            f"row {first} answers this too, and the repeats look like copies, as in a table that "
            "was exported twice. Remove them or, if they are other people's, add a rater column.",
        )


def _long_parts(
    cells: Cells, column: str, rows: pd.DataFrame, names: list[str], how: TableOptions
) -> dict[str, np.ndarray]:
    """The rows of each concept, in the order in which the concepts first appear."""
    check_limit("columns", len(names))
    taken = how.image_column, how.class_column, how.split_column or "split", how.group_column
    ignored, found = {*map(key, how.ignore_columns)}, rows.groupby("concept").indices
    parts = {names[number]: np.asarray(found[number]) for number in rows["concept"].unique()}
    if "" in parts:
        raise cells.fault(parts[""][0], column, "there is no concept. Fill it in, or delete it.")
    parts = {name: at for name, at in parts.items() if key(name) not in ignored}
    for name, at in parts.items():
        if key(name) in map(key, filter(None, taken)):
            raise cells.fault(
                at[0], column, f"{name!r} is a column's name too. Rename the concept."
            )
    return parts


def _side_by_side(
    columns: list[ConceptColumn],
    rows: pd.DataFrame,
    parts: dict[str, np.ndarray],
    absent_is_no: bool,
) -> Answers:
    """Each column was read from the ``rows`` that ``parts`` gives for it."""
    widths = [column.labels.shape[1] for column in columns]
    shape = int(rows["image"].max()) + 1, sum(widths), int(rows["turn"].max()) + 1
    check_limit(PLACES, shape[0] * shape[1] * shape[2])
    labels, raters = torch.full(shape, torch.nan), torch.zeros(shape, dtype=torch.int32)
    levels = raters.clone()
    if absent_is_no:
        labels[..., 0] = 0
    numbers = torch.tensor(rows[["image", "turn", "rater", "certainty"]].to_numpy("int32"))
    for column, own in zip(columns, torch.arange(shape[1]).split(widths), strict=True):
        image, turn, rater, level = numbers[parts[column.header]].T[..., None]
        at = image, own, turn
        labels[at], raters[at], levels[at] = column.labels, rater, level
    return Answers(labels, raters, levels)


def _majority(shares: Tensor, is_words: bool) -> Tensor:
    """If no word has a majority, and neither has the blank, all that were given are unknown."""
    if not is_words:
        return hardened(shares)
    most = shares.amax(1, keepdim=True).maximum(1 - shares.sum(1, keepdim=True))
    return shares.round().where((most > 0.5001) | (shares == 0), torch.nan)


def _levels(cells: Cells, name: str | None) -> np.ndarray:
    """A few values are levels as they stand. Many numbers are cut into quarters, from 1."""
    places, values = _numbered(cells, name)
    if name is None or len(values) <= CERTAINTY_LEVELS:
        return np.array(places)
    texts = pd.Series(values).str.replace(",", ".").str.rstrip("% ")
    numbers = pd.to_numeric(texts, errors="coerce")
    if (odd := numbers.isna() & (texts != "")).any():
        problem = f"a certainty is a number, or one of at most {CERTAINTY_LEVELS} words."
        raise cells.fault(places.index(int(odd.argmax())), name, problem)
    return np.ceil(4 * numbers.iloc[places].rank(pct=True).fillna(0).to_numpy())
