"""Charts of tidy tables. Rows that share a point are seeds: the chart shows mean and spread."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial.experiments.comparisons import Rule
from cpo_tutorial.metrics import reliability
from cpo_tutorial.views.plates import Plate
from cpo_tutorial.views.style import FAINT, INK, MUTED, Look, looks, wording


def lines(
    table: pd.DataFrame,
    x: str,
    y: str | Sequence[str],
    *,
    alt: str,
    by: str | None = "method",
    panels: str | None = None,
    level: float | None = None,
    intervals: bool = False,
    **axis: Any,
) -> Plate:
    """A line for each value of ``by``, and a panel for each ``y`` and value of ``panels``.

    Args:
        alt: What the figure shows, for a reader who cannot see it.
        level: Where to draw a horizontal line for reference.
        intervals: Whether bands are 95% intervals of the mean, not standard deviations.
        axis: Passed to Matplotlib's ``Axes.set``, such as ``ylim`` or ``yscale``.
    """
    columns = _check_columns(table, y, x, by, panels)
    series = table[by] if by else pd.Series("", index=table.index)
    styles: dict[Any, Look] = looks(series) if by else {"": Look(INK)}
    plate = Plate(alt, legend=styles if by else {})
    parts = _panels(table.assign(_series=series), panels)
    reach: Any = (lambda v: Rule().interval(v).high - v.mean()) if intervals else "std"
    size = (4.8, 3.0) if len(parts) * len(columns) == 1 else ()
    for column in columns:
        for title, part in parts:
            with plate.panel(*size) as axes:
                for name, rows in part.groupby("_series", sort=False):
                    _line(axes, rows.groupby(x)[column].agg(["mean", reach]), styles[name])
                if level is not None:
                    axes.axhline(level, color=MUTED, linewidth=0.9)
                if pd.api.types.is_integer_dtype(table[x]):
                    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
                axes.set(**{"xlabel": wording(x), "ylabel": wording(column), "title": title} | axis)
                if axis.get("xscale") == "log":  # Its own labels need maths, which is turned off.
                    axes.set_xticks(ticks := table[x].unique(), [f"{each:g}" for each in ticks])
        _share_y(plate.axes[-len(parts) :])
    plate.note = _seeds_note(table, [x, by, panels], intervals)
    return plate


def curves(x: Any, heights: Mapping[str, Any], *, alt: str, **options: Any) -> Plate:
    """Named curves over one ``x``, from tensors or arrays. The options are those of ``lines``."""
    parts = [
        pd.DataFrame({"x": as_array(x), "y": as_array(y), "method": name})
        for name, y in heights.items()
    ]
    return lines(pd.concat(parts), "x", "y", alt=alt, **options)


def as_array(values: Any) -> np.ndarray:
    return np.asarray(values.tolist() if isinstance(values, Tensor) else values, float).ravel()


def _line(axes: Axes, points: pd.DataFrame, look: Look) -> None:
    mean, spread = points.iloc[:, 0], points.iloc[:, 1]
    # A long curve still gets a few markers, for a reader who cannot tell the colours apart.
    step = 1 if len(points) <= 12 else len(points) // 4
    first = len(axes.lines) * (step // 3 + 1) % step
    dashes = "--" if look.dashed else "-"
    axes.plot(
        mean, color=look.colour, linestyle=dashes, marker=look.marker, markevery=(first, step)
    )
    if spread.notna().any():
        low, high = mean - spread, mean + spread
        axes.fill_between(points.index, low, high, color=look.colour, alpha=0.15, linewidth=0)


def _panels(table: pd.DataFrame, column: str | None) -> list[tuple[str, pd.DataFrame]]:
    if column is None:
        return [("", table)]
    return [
        (
            value if isinstance(value, str) else f"{wording(column)} {value:g}",
            table[table[column] == value],
        )
        for value in table[column].unique()
    ]


def _share_y(panels: list[Axes]) -> None:
    lows, highs = zip(*(axes.get_ylim() for axes in panels), strict=True)
    # Each panel's own margin was made for its own range, which may be far narrower.
    extra = 0.03 * (max(highs) - min(lows)) if len({*lows, *highs}) > 2 else 0
    for axes in panels:
        axes.set_ylim(min(lows) - extra, max(highs) + extra)


def _seeds_note(table: pd.DataFrame, keys: list[str | None], intervals: bool) -> str:
    counts = sorted(set(table.value_counts([key for key in keys if key])))
    if counts == [1]:
        return ""
    seeds = " or ".join(map(str, counts))
    bands = "are 95% intervals" if intervals else "span one standard deviation each way"
    return f"Means of {seeds} seeds. Bands {bands}."


def _check_columns(table: pd.DataFrame, shown: str | Sequence[str], *keys: str | None) -> list[str]:
    columns = [shown] if isinstance(shown, str) else list(shown)
    if table.empty:
        raise InputError("The table has no rows to draw. Check what it was filtered by.")
    for column in [*columns, *filter(None, keys)]:
        check_name("column", column, map(str, table.columns))
    return columns


def reliability_diagram(
    panels: Mapping[str, Mapping[str, Tensor]], labels: Tensor, *, alt: str, event: str = "present"
) -> Plate:
    """Observed against stated probability, beside the diagonal.

    Args:
        panels: For each panel's title, probabilities by the name of what gave them.
        event: What a label of 1 means.
    """
    x, y = "stated probability", f"share that were {event}"
    parts = []
    for title, named in panels.items():
        points = {"calibrated": ([0.0, 1.0], [0.0, 1.0])}
        for name, probs in named.items():
            stated, observed, _ = reliability(probs, labels)
            points[name] = (stated.tolist(), observed.tolist())
        parts += [
            pd.DataFrame({x: xs, y: ys, "method": name, "panel": title}).dropna()
            for name, (xs, ys) in points.items()
        ]
    return lines(pd.concat(parts), x, y, panels="panel", alt=alt)


def differences(
    found: pd.DataFrame, *, alt: str, rows: str = "method", by: str = "noise", margin: float = 0.01
) -> Plate:
    """Rows of ``compare``: a panel for each score, and in it a line for each value of ``rows``.

    Args:
        by: A column whose values are drawn one under another, within each line.
        margin: Half the width of the band in which a difference is a tie.
    """
    names = list(dict.fromkeys(found[rows]))
    kinds = found[by].map(lambda v: v if isinstance(v, str) else f"{wording(by)} {v:g}")
    plate = Plate(alt, legend=looks(kinds))
    step = 0.7 / len(plate.legend)
    height = 0.75 + len(names) * (0.1 + 0.11 * len(plate.legend))
    for score, part in found.assign(kind=kinds).groupby("score", sort=False):
        with plate.panel(3.8, height) as axes:
            axes.axvspan(-margin, margin, color=FAINT, linewidth=0)
            axes.axvline(0, color=MUTED, linewidth=0.9)
            for place, (kind, look) in enumerate(plate.legend.items()):
                each = part[part["kind"] == kind]
                y = np.array([*map(names.index, each[rows])]) + step * (place + 0.5) - 0.35
                axes.hlines(y, each["low"], each["high"], look.colour, linewidth=1.4)
                axes.plot(each["difference"], y, look.marker, color=look.colour, markersize=4)
            axes.set_yticks(range(len(names)), names)
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.grid(False, axis="y")
            axes.set(title=wording(score), xlabel="difference", ylim=(len(names) - 0.5, -0.5))
    seeds = " or ".join(map(str, sorted(set(found["seeds"]))))
    plate.note = f"Means of {seeds} paired seeds, with their intervals. The grey band is a tie."
    return plate
