"""Tables for reading."""

from collections.abc import Sequence

import pandas as pd

from cpo_tutorial._support.errors import check_name
from cpo_tutorial.views.plates import Html
from cpo_tutorial.views.style import wording

SCORES = ("task_accuracy", "concept_auc", "concept_balanced_accuracy", "corrected_accuracy")


def table(frame: pd.DataFrame, digits: int = 3) -> Html:
    """A data frame with its columns in words."""
    named = any(name is not None for name in frame.index.names)
    shown = frame.reset_index() if named or frame.index.inferred_type == "string" else frame
    shown = shown.rename(columns=lambda name: "" if name == "index" else wording(name))
    shown = shown.rename_axis(columns=None).apply(_as_text, digits=digits, first=shown.columns[0])
    classes = f"cpo-table {'cpo-two-names' if _second_holds_names(shown) else ''}".strip()
    html = shown.to_html(index=False, border=0, classes=classes)
    return Html(f'<div style="overflow-x:auto">{html}</div>', shown.to_string(index=False))


def summary(
    runs: pd.DataFrame,
    scores: Sequence[str] = SCORES,
    *,
    by: str | Sequence[str] = "method",
    digits: int = 3,
) -> Html:
    """Each score's mean ± standard deviation over the seeds, and their number."""
    keys = [by] if isinstance(by, str) else list(by)
    for column in (*keys, *scores):
        check_name("column", column, map(str, runs.columns))
    groups = runs.groupby(keys, sort=False)

    def cell(values: pd.Series) -> str:
        return plus_minus(values.mean(), values.std(), digits)

    cells = groups[list(scores)].agg(cell)
    return table(cells.assign(seeds=groups[scores[0]].count()))


def paper_table(rows: pd.DataFrame, *, by: str | Sequence[str] = "method") -> Html:
    """Rows of ``recorded.paper_results()``, with a column for each metric."""
    keys = [by] if isinstance(by, str) else list(by)
    cells = rows.assign(cell=list(map(plus_minus, rows["mean"], rows["std"])))
    return table(cells.pivot_table("cell", keys, "metric", aggfunc="first", sort=False))


def beside_paper(
    runs: pd.DataFrame, rows: pd.DataFrame, *, by: Sequence[str] = ("method",)
) -> Html:
    """Our mean ± standard deviation, next to the paper's number for the same method."""
    keys, columns = list(by), {}
    for title, score, metric in [
        ("accuracy", "task_accuracy", "task_accuracy"),
        ("concepts", "concept_balanced_accuracy", "concept_auc_as_reported"),
    ]:
        ours = runs.groupby(keys, sort=False)[score].agg(["mean", "std"])
        theirs = rows[rows["metric"] == metric].set_index(keys).reindex(ours.index)
        for whose, part in [("ours", ours), ("the paper's", theirs)]:
            columns[f"{title}, {whose}"] = [*map(plus_minus, part["mean"], part["std"])]
    return table(pd.DataFrame(columns, ours.index))


def plus_minus(mean: float, spread: float, digits: int = 3) -> str:
    if pd.isna(mean):
        return ""
    return f"{mean:.{digits}f}" + ("" if pd.isna(spread) else f" ±\u00a0{spread:.{digits}f}")


def _second_holds_names(shown: pd.DataFrame) -> bool:
    return shown.shape[1] > 1 and all(cell[:1].isalpha() for cell in shown.iloc[:, 1])


def _as_text(column: pd.Series, digits: int, first: object) -> pd.Series:
    if pd.api.types.is_float_dtype(column):
        # A first column of settings, such as noise rates, reads best without padding zeros.
        short = column.name == first and ((column.round(2) - column).abs().fillna(0) < 1e-6).all()
        # Adding zero turns a rounded −0.000 into 0.000.
        text = column.map(lambda v: f"{v:g}" if short else f"{round(v, digits) + 0:.{digits}f}")
    elif pd.api.types.is_integer_dtype(column):
        text = column.map("{:,}".format)
    else:
        text = column.map(wording if column.name == "score" else str)
    return text.where(column.notna(), "")
