"""Tables of results on disk: a row for each run, with its settings and the format's version."""

import csv
import io
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial.errors import InputError, notice
from cpo_tutorial.files import FORMAT_VERSION, as_path, check_version, read_json, write_files
from cpo_tutorial.runs.folder import METRICS, SETTINGS
from cpo_tutorial.runs.settings import make_settings
from cpo_tutorial.tables.text import inert, plain


def check_replaceable(*paths: Path) -> None:
    """Refuse to put results where some other file is, such as the table of labels."""
    for path in paths:
        if path.exists() and b"format_version" not in path.read_bytes()[:32]:
            raise InputError(
                f"The results would replace {path}, which no sweep wrote. Choose another --out, "
                "or rename the experiment file."
            )


def write_results(rows: list[dict[Any, Any]], path: Path) -> pd.DataFrame:
    """Write and return a table. An earlier one with rows that this one lacks is kept beside it."""
    table = _versioned(rows)
    safe = table.map(lambda cell: inert(cell) if isinstance(cell, str) else cell)
    text = safe.to_csv(index=False, float_format="%.6g", lineterminator="\n")
    files = {path: text.encode()}
    if path.exists() and _loses_rows(path.read_bytes(), files[path]):
        names = (path.with_suffix(f".earlier-{number}.csv") for number in count(1))
        kept = next(name for name in names if not name.exists())
        write_files({kept: path.read_bytes()})
        notice(f"The earlier {path.name} is now {kept.name}.")
    write_files(files)
    return table


def read_results(path: str | Path) -> pd.DataFrame:
    """Read a table that a sweep wrote, or make one of the finished runs below a folder."""
    if (path := as_path(path)).is_dir():
        return _collect(path)
    try:
        table = pd.read_csv(path, dtype={"commit": str, "method": str}, skipinitialspace=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} ({str(error).strip()}). Run its sweep again to rewrite it."
        ) from error
    for version in set(table.get("format_version", [None])):
        check_version(version, path)
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(lambda cell: plain(cell) if isinstance(cell, str) else cell)
    return table


def _loses_rows(earlier: bytes, later: bytes) -> bool:
    """Whether the earlier table has a row that the later lacks. The later may have more columns."""
    old, new = (
        [*csv.DictReader(io.StringIO(each.decode(errors="replace")))] for each in (earlier, later)
    )
    kept = {tuple(row.get(name) for name in old[0]) for row in new} if old else set()
    return any(tuple(map(str, row.values())) not in kept for row in old)


def _collect(folder: Path) -> pd.DataFrame:
    rows = []
    for path in sorted(folder.rglob(METRICS)):
        settings = make_settings(**read_json(path.with_name(SETTINGS)))
        rows.append({"method": settings.method} | settings.as_row() | read_json(path))
    if not rows:
        raise InputError(f"{folder} holds no finished run. For a sweep, give its CSV file.")
    return _versioned(rows)


def _versioned(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([{"format_version": FORMAT_VERSION, **row} for row in rows])
