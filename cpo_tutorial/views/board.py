"""The benchmark's standings, as numbers and as tables."""

from html import escape
from typing import NamedTuple

import pandas as pd

from cpo_tutorial.experiments.comparisons import Rule, paired
from cpo_tutorial.views.plates import Html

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
    "cub_machine": "CUB, a machine's labels",
    "cub_machine_expert": "CUB, a machine's labels and 96 images from an expert",
    "wbcatt_clean": "WBCAtt, clean",
    "wbcatt_swaps_0.3": "WBCAtt, 0.3 of the words swapped",
    "cebab_one_rater": "CEBaB, one rater",
}
METHODS = {
    "CBM-BCE": "A plain concept bottleneck model with binary cross-entropy, and no RandInt.",
    "CBM-BCE + RandInt": "The same, with a class head that sees some of the labels in training.",
    "CBM-CPO": "The paper's method: a CBM with the CPO loss and RandInt.",
    "CEM-BCE": "The concept embedding model, whose class head reads a vector for each concept.",
    "CEM-CPO": "The same with the CPO loss.",
    "Coop-CBM": "A CBM whose features also predict the class in training. It has no RandInt.",
    "ProbCBM": "Each concept is a Gaussian. It takes 4 draws a step, where its authors took 50.",
    "Label smoothing": "BCE that aims at a probability of 0.95.",
    "Focal": "BCE that lets go of the labels that it already fits.",
    "GCE": "Generalised cross-entropy, which lets go of unlikely labels. Its exponent is 0.2.",
    "Forward correction": "BCE that allows for flips, at an assumed rate of 0.02.",
    "Class vote": "Each image gets its class's commonest labels, and CPO trains on those.",
    "Posterior": "Our own method. It infers each label's truth from the class, the image and any "
    "expert's answers, and CPO trains on those probabilities.",
    "No concepts": "An ordinary classifier, which shows what accuracy the features allow.",
}
OURS = "Posterior"
#: By the verdict on a method's paired difference from the best. Any other is behind, and unmarked.
MARKS = {"tie": "tied", "unclear": "unclear", "higher": "tied"}
SIGNS = {"tied": "=", "unclear": "?"}
NOTE = (
    "Means over the seeds, with 95% intervals, sorted by concept ROC-AUC. A lower calibration "
    "error is better. The best score is bold. One that is shown to lie within 0.01 of it has =, "
    "one that the seeds cannot tell from it has ?, and the rest are behind."
)


class Cell(NamedTuple):
    mean: str
    reach: str
    mark: str = "behind"

    @property
    def sign(self) -> str:
        return SIGNS.get(self.mark, "")


def standings(runs: pd.DataFrame) -> pd.DataFrame:
    """One track's mean and interval for each method and score, with the best concepts first.

    A score's ``mark`` is best, tied, unclear or behind. It ``leads`` unless it is behind.
    """
    rule, methods, rows = Rule(), dict([*runs.groupby("method", sort=False)]), []
    # One lucky seed must not set the mark for the others.
    repeated = runs[runs.groupby("method")["task_accuracy"].transform("count") > 1]
    for method, own in methods.items():
        row = {"track": own["track"].iloc[0], "method": method, "source": own["source"].iloc[0]}
        row["seeds"] = own["task_accuracy"].count()
        for score in HEADS:
            sign = -1 if score == "calibration_error" else 1
            best = (sign * repeated.groupby("method")[score].mean()).idxmax()
            mean, low, high, _ = rule.interval(own[score])
            behind = rule.interval(sign * paired(own, methods[best], score))
            mark = "best" if method == best else MARKS.get(rule.verdict(behind), "behind")
            # With no interval, only the margin can tell.
            if behind.seeds < 2 and not sign * (mean - methods[best][score].mean()) > -rule.margin:
                mark = "behind"
            row |= {score: mean, f"{score}_low": low, f"{score}_high": high}
            row |= {f"{score}_leads": mark != "behind", f"{score}_mark": mark}
        rows.append(row | {"error": own["error"].max()})
    found = pd.DataFrame(rows).sort_values("concept_auc", ascending=False, kind="stable")
    return found.reset_index(drop=True)


def tables(found: pd.DataFrame) -> dict[str, dict[str, list[Cell]]]:
    """The standings as text, by track and method."""

    def cell(row: pd.Series, score: str) -> Cell:
        if pd.isna(row[score]):
            return Cell("–" if row["seeds"] else "failed", "")
        reach = f"{row[f'{score}_high'] - row[score]:.3f}".replace("nan", "")
        return Cell(f"{row[score]:.3f}", reach, row[f"{score}_mark"])

    def name(row: pd.Series) -> str:
        if row["seeds"] in (0, 5):
            return row["method"] + " (this book's)" * (row["method"] == OURS)
        return f"{row['method']} (seeds: {row['seeds']})"

    return {
        str(track): {name(row): [cell(row, s) for s in HEADS] for _, row in rows.iterrows()}
        for track, rows in found.groupby("track", sort=False)
    }


def leaderboard(runs: pd.DataFrame, track: str) -> Html:
    """One track's table, for a notebook."""
    rows = tables(standings(runs[runs["track"] == track]))[track]
    cells = pd.DataFrame(rows.values(), pd.Index(rows, name="method"), [*HEADS.values()])

    def marked(cell: Cell) -> str:
        mean = f"<b>{cell.mean}</b>" if cell.mark == "best" else cell.mean
        if cell.sign:
            mean = f'<b title="{cell.mark}">{cell.sign}</b>\u00a0{mean}'
        return f"{mean} <small>±\u00a0{cell.reach}</small>" if cell.reach else mean

    shown = cells.map(marked).rename(index=escape).reset_index()
    html = shown.to_html(index=False, border=0, classes="cpo-table cpo-board", escape=False)
    return Html(html, cells.map(lambda cell: cell.mean).to_string())
