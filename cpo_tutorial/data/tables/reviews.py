"""The form of a review: a row for each answer, with its ``image``, ``concept`` and ``truth``."""

from pathlib import Path

import pandas as pd

from cpo_tutorial._support.text import key
from cpo_tutorial.data.tables.cells import Cells
from cpo_tutorial.data.tables.concepts import UNKNOWN, YES_NO
from cpo_tutorial.data.tables.formats import read_cells
from cpo_tutorial.data.tables.options import TableOptions
from cpo_tutorial.data.tables.roles import column_named

REVIEW_COLUMNS = ("image", "concept", "truth")
NONE = "(none)"
TRUTHS = YES_NO | {"1": 1, "0": 0, "1.0": 1, "0.0": 0, "1,0": 1, "0,0": 0}


def answered_rows(source: Path | pd.DataFrame, encoding: str | None) -> Cells:
    cells = read_cells(source, REVIEW_COLUMNS, TableOptions(encoding=encoding))
    names = {name: column_named(cells, name) for name in REVIEW_COLUMNS}
    if labels := [header for header in cells.columns if key(header) == "label"]:
        names["label"] = labels[0]
    filled = [n for n, text in enumerate(cells.columns[names["truth"]]) if key(text) not in UNKNOWN]
    return cells.take(filled, names)
