"""The files that a table's audit writes."""

import csv
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch

from cpo_tutorial._support.errors import notice
from cpo_tutorial._support.files import as_json, csv_parts, digest, tensor_digest, write_files
from cpo_tutorial._support.text import inert
from cpo_tutorial.audit.findings import Audit
from cpo_tutorial.audit.questions import by_column, holds_answers, questions, ruled_out
from cpo_tutorial.audit.review import Review
from cpo_tutorial.data.decoding import open_rgb
from cpo_tutorial.data.tables.concepts import ConceptColumn
from cpo_tutorial.data.tables.reader import LabelTable
from cpo_tutorial.data.tables.reviews import NONE
from cpo_tutorial.reports.pages import render, thumbnail

FILES = ("suspects.csv", "repaired.csv", "review.csv", "audit.html", "audit.json")
#: The most earlier answers that get a card. All of them are in the file that the page saves.
CORRECTABLE = 1000


class Origin(NamedTuple):
    """What an audit was made of.

    Attributes:
        identity: What the browser knows the table by. It must outlive an edit.
        reviewed_at: When the review was saved, so that the page can tell which answer is newer.
    """

    backbone: str
    identity: str
    reviewed_at: float


def write_audit(
    out: Path,
    table: LabelTable,
    written: list[ConceptColumn],
    audit: Any,
    review: Review,
    origin: Origin,
) -> None:
    """Write all five files of a ``TableAudit``.

    Args:
        written: The columns as the user wrote them. The table may have joined some.
    """
    suspects, worst, checks, done = questions(table, audit, review)
    asked, ranked = worst + checks, audit.suspects
    names = table.cells.columns[table.image_column]
    answered: list[tuple[str, ...]] = [
        (names[q.row], q.concept, q.given, q.choices[q.truth]) for q in done
    ]
    for row, concept in ruled_out(audit, review.truth):
        answered.append((names[row], table.concept_names[concept], "", "0"))
    answered += [each.cells for each in review.set_aside]
    open_ = [(names[q.row], q.concept, q.given, "") for q in asked]
    values = _value_counts(table, audit)
    page = render(
        "audit.html",
        "review.js",
        title=f"Audit of {table.name}",
        table=table,
        audit=audit,
        suspects=suspects,
        checks=checks,
        asked=asked,
        answered=[[*map(inert, row)] for row in answered],
        names=names,
        values=values,
        picture=cache(lambda row: table.images and thumbnail(open_rgb(table.images.paths[row]))),
        inert=inert,
        done=done[:CORRECTABLE],
        origin=origin,
        labels=digest(names, table.concept_names, tensor_digest(audit.labels)),
    )
    summary = {name: getattr(audit, name) for name in ("flip_rate", "disagreement", "rate_range")}
    summary |= {"known_labels": len(ranked), "changed_labels": audit.changed_cells}
    summary |= {"backbone": origin.backbone, "grounds": audit.grounds, "settled": audit.settled}
    summary["values"] = values
    summary["changes"] = audit.changes.to_dict("records")
    summary["doubted_classes"] = audit.classes.to_dict("records")
    for name in ("columns", "concepts", "raters"):
        rates = getattr(audit, name)
        summary[name] = rates.astype(object).where(rates.notna(), None).to_dict("index")
    columns = _repaired_columns(replace(table, columns=written), audit, out)
    contents: tuple[Iterable[bytes] | bytes, ...] = (
        _in_parts(ranked),
        _as_csv(list(columns), zip(*columns.values(), strict=True)),
        _as_csv(["image", "concept", "label", "truth"], answered + open_),
        page,
        as_json(summary),
    )
    files = {out / name: content for name, content in zip(FILES, contents, strict=True)}
    sheet = out / "review.csv"
    if holds_answers(sheet):
        notice(f"{sheet} holds answers or notes, so it is kept. The page has the next questions.")
        del files[sheet]
    write_files(files)


def _value_counts(table: LabelTable, audit: Audit) -> dict[str, dict[str, list[int]]]:
    """For each column and value, how many cells have it before the repair and after."""
    layout = audit.layout
    counts = torch.stack(
        [
            layout.values(x).nansum(1)
            for x in (table.everything.hardened().concepts, audit.repaired)
        ],
        1,
    )
    return {
        column.name: dict(
            zip(
                (*column.spellings, NONE) if column.is_words else ("yes", "no"),
                counts[values].long().tolist(),
                strict=False,
            )
        )
        for column, values in zip(table.columns, layout.members, strict=True)
    }


def _repaired_columns(table: LabelTable, audit: Audit, out: Path) -> dict[str, list[str]]:
    """The user's own cells, apart from the repairs, and from paths that must lead from ``out``."""
    columns, start = {name: [*cells] for name, cells in table.cells.columns.items()}, out.resolve()
    if table.images and table.everything.holds_images:  # Features go by the names as written.
        columns[table.image_column] = [
            Path(os.path.relpath(path, start) if path.anchor == start.anchor else path).as_posix()
            for path in table.images.paths
        ]
    given, repaired = by_column(table, audit.labels), by_column(table, audit.repaired)
    for column, before, labels in zip(table.columns, given, repaired, strict=True):
        if column.is_words and not labels.nansum(0).all():
            # A review took a word's last cell. The rest might no longer read as the same group.
            columns.pop(column.header, None)
            for name, values in zip(column.concept_names, labels.T.tolist(), strict=True):
                columns[name] = [{0: "0", 1: "1"}.get(value, "") for value in values]
            continue
        differs = (labels != before).any(1) | (column.header not in columns)
        cells = columns.setdefault(column.header, [""] * len(labels))
        answers = (labels.argmax(1) if column.is_words else labels[:, 0]).tolist()
        refuted = labels.isnan().any(1) & column.labels.isfinite().all(1) & column.is_words
        for row in refuted.nonzero()[:, 0].tolist():
            cells[row] = "?"
        for row in (differs & labels.isfinite().all(1)).nonzero()[:, 0].tolist():
            has_none = column.is_words and not labels[row].any()
            cells[row] = "" if has_none else column.spellings[int(answers[row])]
    return columns


def _as_csv(header: Sequence[str], rows: Iterable[Sequence[str]]) -> bytes:
    text, safe = io.StringIO(), lru_cache(maxsize=4096)(inert)
    csv.writer(text).writerow(map(safe, header))
    csv.writer(text).writerows(map(safe, row) for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _in_parts(ranked: pd.DataFrame) -> Iterator[bytes]:
    safe = ranked.copy(deep=False)
    for name in ("image", "concept"):
        safe[name] = safe[name].cat.rename_categories(inert)
    return csv_parts(safe, "%.12g")
