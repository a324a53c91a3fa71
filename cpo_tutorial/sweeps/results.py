"""Tables of results on disk: a row for each run, with its settings and the format's version."""

import warnings
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial.errors import InputError, Notice
from cpo_tutorial.files import FORMAT_VERSION, atomic, check_version, read_json
from cpo_tutorial.runs.folder import METRICS, read_settings


def write_results(rows: list[dict[str, Any]], path: Path) -> pd.DataFrame:
    """Write and return a table. An earlier one with rows that this one lacks is kept beside it."""
    table = _versioned(rows)
    text = table.to_csv(index=False, float_format="%.6g", lineterminator="\n")
    earlier = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    if not set(earlier.splitlines()) <= set(text.splitlines()):
        names = (path.with_suffix(f".earlier-{number}.csv") for number in count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        warnings.warn(f"The earlier {path.name} is now {kept.name}.", Notice, stacklevel=3)
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return table


def read_results(path: str | Path) -> pd.DataFrame:
    """Read a table that a sweep wrote, or make one of the finished runs below a folder."""
    if Path(path).is_dir():
        return _collect(Path(path))
    try:
        table = pd.read_csv(path, dtype={"commit": str, "method": str}, skipinitialspace=True)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path} ({str(error).strip()}). Run its sweep again to rewrite it."
        ) from error
    for version in set(table.get("format_version", [None])):
        check_version(version, Path(path))
    return table


def _collect(folder: Path) -> pd.DataFrame:
    rows = []
    for path in sorted(folder.rglob(METRICS)):
        settings = read_settings(path.parent)
        rows.append({"method": settings.method} | settings.as_row() | read_json(path))
    if not rows:
        raise InputError(f"{folder} holds no finished run. For a sweep, give its CSV file.")
    return _versioned(rows)


def _versioned(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([{"format_version": FORMAT_VERSION, **row} for row in rows])
