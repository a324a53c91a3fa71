"""The benchmark's standings, as numbers, as tables and as a figure."""

from html import escape
from typing import NamedTuple

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from cpo_tutorial.experiments.comparisons import Rule, paired
from cpo_tutorial.views.plates import Html
from cpo_tutorial.views.style import LOOKS, MATPLOTLIB, NEWCOMERS, WORDING

HEADS = {
    "task_accuracy": "task accuracy",
    "concept_auc": "concept ROC-AUC",
    "calibration_error": "calibration error",
    "corrected_accuracy": "accuracy, corrected",
}
TRACKS = {
    "cub_clean": "CUB, clean",
    "cub_flips_0.2": "CUB, 0.2 flips",
    "cub_flips_0.4": "CUB, 0.4 flips",
    "cub_groups_0.4": "CUB, 0.4 by group",
    "cub_crowd": "CUB, the crowd's answers",
    "wbcatt_clean": "WBCAtt, clean",
    "wbcatt_swaps_0.3": "WBCAtt, 0.3 of the words swapped",
    "cebab_one_rater": "CEBaB, one rater",
}
FLIP_RATES = {"cub_clean": 0.0, "cub_flips_0.2": 0.2, "cub_flips_0.4": 0.4}
NOTE = (
    "Means over the seeds, with 95% intervals. A lower calibration error is better. Bold marks "
    "the best score, and each that ties with it or is not clearly behind it."
)


class Cell(NamedTuple):
    mean: str
    reach: str
    leads: bool


def standings(best: pd.DataFrame) -> pd.DataFrame:
    """One track's mean and interval for each method and score, and whether it ``leads``.

    A method leads unless its paired difference from the best has the verdict "lower".
    """
    rule, runs, rows = Rule(), dict([*best.groupby("method", sort=False)]), []
    # One lucky seed must not set the mark for the others.
    repeated = best[best.groupby("method")["task_accuracy"].transform("count") > 1]
    for method, own in runs.items():
        row = {"track": own["track"].iloc[0], "method": method, "source": own["source"].iloc[0]}
        row["seeds"] = own["task_accuracy"].count()
        for score in HEADS:
            sign = -1 if score == "calibration_error" else 1
            leader = runs[(sign * repeated.groupby("method")[score].mean()).idxmax()]
            mean, low, high, _ = rule.interval(own[score])
            behind = rule.interval(sign * paired(own, leader, score))
            if behind.seeds < 2:  # With no interval, only the margin can tell.
                leads = sign * (mean - leader[score].mean()) > -rule.margin
            else:
                leads = rule.verdict(behind) != "lower"
            row |= {score: mean, f"{score}_low": low, f"{score}_high": high}
            row[f"{score}_leads"] = bool(leads)
        rows.append(row | {"error": own["error"].max()})
    return pd.DataFrame(rows)


def tables(found: pd.DataFrame) -> dict[str, dict[str, list[Cell]]]:
    """The standings as text, by track and method."""

    def cell(row: pd.Series, score: str) -> Cell:
        if pd.isna(row[score]):
            return Cell("–" if row["seeds"] else "failed", "", False)
        reach = f"{row[f'{score}_high'] - row[score]:.3f}".replace("nan", "")
        return Cell(f"{row[score]:.3f}", reach, row[f"{score}_leads"])

    def name(row: pd.Series) -> str:
        if row["seeds"] in (0, 5):
            return row["method"]
        return f"{row['method']} (seeds: {row['seeds']})"

    return {
        str(track): {name(row): [cell(row, s) for s in HEADS] for _, row in rows.iterrows()}
        for track, rows in found.groupby("track", sort=False)
    }


def leaderboard(best: pd.DataFrame, track: str) -> Html:
    """One track's table, for a notebook."""
    rows = tables(standings(best[best["track"] == track]))[track]
    cells = pd.DataFrame(rows.values(), pd.Index(rows, name="method"), [*HEADS.values()])

    def marked(cell: Cell) -> str:
        mean = f"<b>{cell.mean}</b>" if cell.leads else cell.mean
        return f"{mean} <small>±\u00a0{cell.reach}</small>" if cell.reach else mean

    shown = cells.map(marked).rename(index=escape).reset_index()
    html = shown.to_html(index=False, border=0, classes="cpo-table cpo-board", escape=False)
    return Html(html, cells.map(lambda cell: cell.mean).to_string())


def noise_figure(best: pd.DataFrame) -> Figure:
    """Each score against CUB's flip rate, like the paper's Fig. 5."""
    runs = best.assign(rate=best["track"].map(FLIP_RATES)).dropna(subset=["rate", "task_accuracy"])
    yours = [*runs["method"][runs["source"] != "recorded"].unique()]
    with mpl.rc_context(MATPLOTLIB):
        figure, lines = Figure((7, 6.2), layout="constrained"), {}
        for axes, score in zip(figure.subplots(2, 2).flat, HEADS, strict=True):
            for method, own in runs.groupby("method", sort=False):
                is_yours = method in yours
                look = NEWCOMERS[yours.index(method) % 3] if is_yours else LOOKS[str(method)]
                points = own.groupby("rate")[score].apply(Rule().interval)
                mean, _, high, _ = map(pd.Series, zip(*points, strict=True))
                lines[method] = axes.errorbar(
                    points.index,
                    mean,
                    (high - mean).fillna(0),
                    color=look.colour,
                    marker=look.marker,
                    linestyle="--" if look.dashed else "-",
                    linewidth=2.4 if is_yours else 1.1,
                    markersize=9 if is_yours else 4,
                    elinewidth=0.8,
                ).lines[0]
            axes.set(xlabel="flip rate", ylabel=WORDING[score], xticks=[*FLIP_RATES.values()])
        names = [f" {method}" for method in lines]  # Matplotlib hides a name that begins with _.
        figure.legend(lines.values(), names, loc="outside upper center", ncols=4, frameon=False)
    return figure
