"""Tables of results on disk: a row for each run, with its settings and the format's version."""

import csv
import io
import json
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.files import (
    FORMAT_VERSION,
    as_path,
    check_version,
    write_files,
)
from cpo_tutorial._support.text import inert_table, plain
from cpo_tutorial.running.settings import as_cells, method_of
from cpo_tutorial.storage.runs import METRICS, stored_run
from cpo_tutorial.storage.settings import PROBE

ORDERS = ("uncertain", "random")
BY_EPOCH = "by_epoch_"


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
    text = inert_table(table).to_csv(index=False, float_format="%.6g", lineterminator="\n")
    files = {path: text.encode("utf-8-sig")}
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
        [*csv.DictReader(io.StringIO(each.decode("utf-8-sig", "replace")))]
        for each in (earlier, later)
    )
    said = {name for row in old for name, cell in row.items() if cell} - {"format_version"}
    kept = {tuple(row.get(name) for name in said) for row in new}
    return any(tuple(str(row.get(name)) for name in said) not in kept for row in old)


def _collect(folder: Path) -> pd.DataFrame:
    rows = []
    for path in sorted(folder.rglob(METRICS)):
        settings, metrics = stored_run(path.parent)
        del settings["given"]
        metrics.pop(PROBE, None)
        rows.append({"method": method_of(settings)} | as_cells(settings) | metrics)
    if not rows:
        raise InputError(f"{folder} holds no finished run. For a sweep, give its CSV file.")
    return _versioned(rows)


def _versioned(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([{"format_version": FORMAT_VERSION, **row} for row in rows])


def packed(values: Iterable[float]) -> str:
    """A curve takes one cell, as a JSON list."""
    return json.dumps([round(value, 4) for value in values])


def packed_by_epoch(history: pd.DataFrame) -> dict[str, str]:
    numbers = history.select_dtypes(float)
    return {f"{BY_EPOCH}{name}": packed(values) for name, values in numbers.items()}


def epoch_curves(table: pd.DataFrame) -> pd.DataFrame:
    """Unfold a table's curves by epoch into a row for each run and epoch."""
    lists = [name for name in table.columns if name.startswith(BY_EPOCH)]
    if not lists:
        raise InputError('The table has no curves by epoch. Sweep with measure = "epochs".')
    runs = table.dropna(subset=lists).reset_index(drop=True)
    runs[lists] = runs[lists].map(json.loads)
    names = {name: name.removeprefix(BY_EPOCH) for name in lists}
    rows = runs.drop(columns=[*names.values()], errors="ignore").explode(lists)
    rows = rows.astype(dict.fromkeys(lists, float)).rename(columns=names)
    return rows.assign(epoch=rows.groupby(level=0).cumcount() + 1).reset_index(drop=True)


def intervention_curves(table: pd.DataFrame) -> pd.DataFrame:
    """Unfold a table of scores into a row for each run, ``order`` and number ``corrected``."""
    columns = [f"curve_{order}" for order in ORDERS]
    if not set(columns) <= set(table.columns):
        raise InputError('The table has no intervention curves. Sweep with measure = "scores".')
    rest = table.drop(columns=[*columns, "task_accuracy"]).to_dict("records")
    rows = [
        {**run, "order": order, "corrected": corrected, "task_accuracy": accuracy}
        for order, column in zip(ORDERS, columns, strict=True)
        for run, curve in zip(rest, table[column], strict=True)
        if isinstance(curve, str)
        for corrected, accuracy in enumerate(json.loads(curve))
    ]
    return pd.DataFrame(rows)
