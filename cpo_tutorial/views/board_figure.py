"""Each of the benchmark's scores against CUB's flip rate, like the paper's Fig. 5."""

import io
import re
from collections.abc import Sequence
from html import escape
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cpo_tutorial.experiments.comparisons import Rule
from cpo_tutorial.views.board import HEADS
from cpo_tutorial.views.plates import CARD, ROW, legend_key
from cpo_tutorial.views.style import LOOKS, MATPLOTLIB, NEWCOMERS, WORDING, Look

FLIP_RATES = {"cub_clean": 0.0, "cub_flips_0.2": 0.2, "cub_flips_0.4": 0.4}
USUALLY_SHOWN = ("CBM-BCE + RandInt", "CBM-CPO", "Class vote", "Posterior")
CHIP = (
    "display:flex;align-items:center;margin:2px 0;padding-left:8px;"
    "border:1px solid #ccc;border-radius:14px"
)


def noise_figure(runs: pd.DataFrame, shown: Sequence[str]) -> Figure:
    """For a paper. It has the reader's own methods, and the recorded ones that are ``shown``."""
    looks = {m: look for m, look in _looks(runs).items() if m in shown or look in NEWCOMERS}
    with mpl.rc_context(MATPLOTLIB):
        figure = Figure((7, 5.6), layout="constrained")
        panels = zip(figure.subplots(2, 2).flat, HEADS, strict=True)
        lines = [_draw(axes, runs, score, looks) for axes, score in panels]
        names = [f" {method}" for method in looks]  # Matplotlib hides a name that begins with _.
        figure.legend(lines[0], names, loc="outside upper center", ncols=4, frameon=False)
    return figure


def choosable_figure(runs: pd.DataFrame, shown: Sequence[str] = USUALLY_SHOWN) -> str:
    """HTML with a checkbox for each method. CSS hides the lines, so it needs no script."""
    looks, boxes, rules = _looks(runs), "", ""
    for number, (method, look) in enumerate(looks.items()):
        checked = " checked" * (method in shown or look in NEWCOMERS)
        box = f'<input type="checkbox" value="{number}"{checked}>'
        boxes += f'<label style="{CHIP}">{box}{legend_key(method, look)}</label>'
        rules += f'.cpo-noise:has([value="{number}"]:not(:checked)) [data-method="{number}"],'
    panels = "".join(_as_svg(runs, score, looks) for score in HEADS)
    return (
        f"<style>{rules[:-1]}{{display:none}}"
        ".cpo-noise svg{width:330px;max-width:100%;height:auto}</style>"
        f'<div class="cpo-figure cpo-noise" style="{CARD}">'
        f'<div style="{ROW};column-gap:4px">{boxes}</div><div style="{ROW}">{panels}</div></div>'
    )


def _looks(runs: pd.DataFrame) -> dict[str, Look]:
    drawn = runs[runs["track"].isin(FLIP_RATES)].dropna(subset="task_accuracy")
    yours = drawn["method"][drawn["source"] != "recorded"].unique()
    known = {method: LOOKS[method] for method in drawn["method"].unique() if method not in yours}
    return known | {method: NEWCOMERS[n % len(NEWCOMERS)] for n, method in enumerate(yours)}


def _draw(axes: Axes, runs: pd.DataFrame, score: str, looks: dict[str, Look]) -> list[Any]:
    lines = []
    for number, (method, look) in enumerate(looks.items()):
        own, is_yours = runs[runs["method"] == method], look in NEWCOMERS
        points = own[score].groupby(own["track"].map(FLIP_RATES)).apply(Rule().interval)
        mean, _, high, _ = map(pd.Series, zip(*points, strict=True))
        drawn = axes.errorbar(
            points.index,
            mean,
            (high - mean).fillna(0),
            color=look.colour,
            marker=look.marker,
            linestyle="--" if look.dashed else "-",
            linewidth=2.4 if is_yours else 1.5,
            markersize=9 if is_yours else 4.5,
            elinewidth=0.8,
        )
        for part in drawn.get_children():
            part.set_gid(f"method-{number}")
        lines.append(drawn.lines[0])
    axes.set(xlabel="flip rate", ylabel=WORDING[score], xticks=[*FLIP_RATES.values()])
    return lines


def _as_svg(runs: pd.DataFrame, score: str, looks: dict[str, Look]) -> str:
    with mpl.rc_context(MATPLOTLIB | {"svg.fonttype": "none", "font.size": 10.5}):
        figure = Figure((3.5, 2.7), layout="constrained")
        _draw(figure.add_subplot(), runs, score, looks)
        figure.savefig(text := io.StringIO(), format="svg")
    svg = text.getvalue().partition("<svg")[2]
    svg = re.sub(r"<metadata>.*</metadata>|<style.*?</style>| xmlns\S*\"", "", svg, flags=re.DOTALL)
    label = escape(f"{WORDING[score]} against the flip rate. The tables have the numbers.")
    return f'<svg role="img" aria-label="{label}"' + svg.replace('id="method-', 'data-method="')
