"""A curve takes one cell of a results table, as a JSON list. These pack and unfold them."""

import json
from collections.abc import Iterable

import pandas as pd

from cpo_tutorial.errors import InputError

ORDERS = ("uncertain", "random")
BY_EPOCH = "by_epoch_"


def packed(values: Iterable[float]) -> str:
    return json.dumps([round(value, 4) for value in values])


def packed_by_epoch(history: pd.DataFrame) -> dict[str, str]:
    numbers = history.select_dtypes(float)
    return {f"{BY_EPOCH}{name}": packed(values) for name, values in numbers.items()}


def epoch_curves(table: pd.DataFrame) -> pd.DataFrame:
    """Unfold a table of ``"epochs"`` or ``"memorisation"`` into a row for each run and epoch."""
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
