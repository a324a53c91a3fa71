"""The audit of a user's table, and the files that it writes."""

import csv
import io
import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.audit.evidence import evidence_inputs
from cpo_tutorial.audit.labels import Audit, audit_split
from cpo_tutorial.audit.page import audit_page
from cpo_tutorial.errors import InputError
from cpo_tutorial.files import as_json, as_path, check_writable, claimed, write_files
from cpo_tutorial.models.backbones import PHOTO_BACKBONE
from cpo_tutorial.tables.reader import LabelTable, read_table
from cpo_tutorial.tables.text import inert

FILES = ("suspects.csv", "repaired.csv", "audit.html", "audit.json")


@dataclass(frozen=True, repr=False)
class TableAudit(Audit):
    """An audit of a table, in the order of its rows.

    Attributes:
        suspects: A row for each known label, most suspect first, with the columns ``image``,
            ``concept``, ``label`` and ``p_wrong``.
    """

    suspects: pd.DataFrame


def audit_table(
    source: str | Path | pd.DataFrame,
    out: str | Path | None = None,
    *,
    backbone: str = PHOTO_BACKBONE,
    image_size: int | None = None,
    precision: str = "auto",
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
    **options: Any,
) -> TableAudit:
    """Audit every row of a table. The table itself is never changed.

    Args:
        source: A CSV, TSV or xlsx file, or a data frame.
        out: A folder for ``suspects.csv``, ``repaired.csv``, ``audit.html`` and ``audit.json``.
        backbone: A timm model, whose frozen features describe the images. Or ``"cnn"``, to
            train small networks instead, which needs no download.
        image_size: In pixels. The default is the backbone's.
        precision: Of the features. ``"bfloat16"`` is faster on processors that have it.
        overwrite: Whether to replace an earlier audit in ``out``.
        report: Whether to print what was understood of the table.
        options: ``root``, the columns and ``sheet``, as in ``load_table``.
    """
    if out is not None:
        _check_folder(as_path(out), source, overwrite)
    table = read_table(source, **options)
    if report:
        print(table, flush=True)
    inputs = evidence_inputs(table.images, backbone, image_size, progress, precision)
    found = audit_split(replace(table.everything, inputs=inputs), progress)
    mended: dict[str, Any] = {
        "repaired": _one_word_each(table, found),
        "suspects": _suspects(table, found),
    }
    audit = TableAudit(**vars(found) | mended)
    if out is not None:
        with claimed(as_path(out)):
            _check_folder(as_path(out), source, overwrite)  # Another may have ended meanwhile.
            _write(as_path(out), table, audit, backbone)
    return audit


def _one_word_each(table: LabelTable, audit: Audit) -> Tensor:
    """A cell of words holds one, so its repair is the likeliest of them."""
    widths = [column.labels.shape[1] for column in table.columns]
    p_yes = torch.where(audit.labels == 1, 1 - audit.p_wrong, audit.p_wrong).split(widths, 1)
    parts = list(audit.repaired.split(widths, 1))
    for number, column in enumerate(table.columns):
        if column.is_words:
            best = torch.eye(widths[number])[p_yes[number].nan_to_num().argmax(1)]
            parts[number] = best.where(~column.labels.isnan(), torch.nan)
    return torch.cat(parts, 1)


def _suspects(table: LabelTable, audit: Audit) -> pd.DataFrame:
    rows, concepts = audit.ranking()
    return pd.DataFrame(
        {
            "image": pd.Categorical.from_codes(
                rows, pd.Index(table.cells.columns[table.image_column])
            ),
            "concept": pd.Categorical.from_codes(concepts, pd.Index(table.concept_names)),
            "label": audit.labels.numpy()[rows, concepts].astype("int8"),
            "p_wrong": audit.p_wrong.numpy()[rows, concepts],
        }
    )


def _repaired_columns(table: LabelTable, audit: Audit, out: Path) -> dict[str, list[str]]:
    """The user's own cells, apart from the repairs, and from paths that must lead from ``out``."""
    columns = {name: list(cells) for name, cells in table.cells.columns.items()}
    start = out.resolve()
    columns[table.image_column] = [
        Path(os.path.relpath(path, start) if path.anchor == start.anchor else path).as_posix()
        for path in table.images.paths
    ]
    widths = [column.labels.shape[1] for column in table.columns]
    for column, labels in zip(table.columns, audit.repaired.split(widths, 1), strict=True):
        if column.is_words and not labels.nansum(0).all():
            # A word is gone, and what is left might no longer read as the same group.
            del columns[column.header]
            for name, values in zip(column.concept_names, labels.T.tolist(), strict=True):
                columns[name] = [{0: "0", 1: "1"}.get(value, "") for value in values]
            continue
        answers = labels.argmax(1) if column.is_words else labels[:, 0]
        for row in (labels == 1 - column.labels).any(1).nonzero()[:, 0].tolist():
            columns[column.header][row] = column.spellings[int(answers[row])]
    return columns


def _write(out: Path, table: LabelTable, audit: TableAudit, backbone: str) -> None:
    suspects = audit.suspects.copy()
    for name in ("image", "concept"):
        suspects[name] = suspects[name].cat.rename_categories(inert)
    columns, repaired = _repaired_columns(table, audit, out), io.StringIO()
    safe, rows = lru_cache(maxsize=4096)(inert), [columns, *zip(*columns.values(), strict=True)]
    csv.writer(repaired).writerows(map(safe, row) for row in rows)
    rates = {"flip_rate": audit.flip_rate, "disagreement": audit.disagreement}
    counts = {"known_labels": len(suspects), "changed_labels": int(audit.changed.sum())}
    ranked = io.BytesIO()
    suspects.to_csv(ranked, index=False, float_format="%.12g", lineterminator="\n")
    contents = (
        ranked.getvalue(),
        repaired.getvalue().encode(),
        audit_page(table, audit).encode(),
        as_json(rates | counts | {"backbone": backbone}),
    )
    write_files({out / name: content for name, content in zip(FILES, contents, strict=True)})


def _check_folder(out: Path, source: str | Path | pd.DataFrame, overwrite: bool) -> None:
    earlier = [out / name for name in FILES if (out / name).exists()]
    table = None if isinstance(source, pd.DataFrame) else as_path(source)
    if table and table.exists() and any(map(table.samefile, earlier)):
        raise InputError(
            f"The audit would write over its own table, {table}. Choose another --out."
        )
    if earlier and not overwrite:
        raise InputError(
            f"{out} already holds {earlier[0].name}. Choose another folder, or replace it with "
            "--overwrite (overwrite=True in Python)."
        )
    check_writable(out)
