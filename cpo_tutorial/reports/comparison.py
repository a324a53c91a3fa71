"""A comparison of losses, as a verdict in words and as a page."""

from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial import views
from cpo_tutorial._support.files import write_files
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.losses import loss_named
from cpo_tutorial.reports.pages import render

PAGE = "comparison.html"


def write_comparison(
    out: Path,
    differences: pd.DataFrame,
    runs: pd.DataFrame,
    best: pd.DataFrame,
    grids: dict[str, list[float]],
    settings: Any,
    data: ConceptData,
) -> str:
    """Write the page, and return its verdict.

    Args:
        best: Of the ``runs``, those that validation chose.
        grids: The values of λ that each loss tried.
    """
    facts: dict[str, Any] = {
        "found": differences,
        "best": best[best["fold"] == 0],
        "grids": grids,
        "methods": list(runs["method"].unique()),
        "titles": [loss_named(loss).title for loss in grids],
        "failed": int((runs["error"] != "").sum()),
        "settings": settings,
        "data": data,
        "views": views,
    }
    verdict = render("comparison.txt", **facts).decode().strip()
    write_files({out / PAGE: render(PAGE, text=verdict, **facts)})
    return verdict
