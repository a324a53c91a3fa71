"""Plotly curves with sliders that need no kernel: every position is in the figure."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from cpo_tutorial._support.errors import InputError
from cpo_tutorial.views.charts import as_array
from cpo_tutorial.views.style import FAINT, INK, MUTED, looks, wording

SLIDER_HEIGHT = 88


class Slider(NamedTuple):
    name: str
    values: Sequence[float]
    start: float


class Points(NamedTuple):
    x: list[float]
    y: list[float]


@dataclass(repr=False)
class SliderFigure:
    figure: go.Figure

    def _ipython_display_(self) -> None:
        # The "notebook" renderer would copy all of plotly.js into the notebook.
        renderer = "colab" if "google.colab" in sys.modules else "plotly_mimetype"
        self.figure.show(renderer=renderer, config={"displayModeBar": False, "responsive": True})


def sliders(
    x: Any,
    curves: Callable[..., Mapping[str, Any]],
    first: Slider,
    second: Slider | None = None,
    *,
    xlabel: str,
    ylabel: str,
    alt: str,
) -> SliderFigure:
    """Named curves over ``x``, which change as the reader moves one or two sliders.

    Args:
        curves: Takes the sliders' values. For each name it gives the heights at ``x``, one
            height for a level line, or a tuple ``(x, y)`` for a dot.
        alt: What the figure shows, for a reader who cannot see it.
    """
    controls = [first, second] if second else [first]
    for slider in controls:
        if slider.start not in slider.values:
            raise InputError(f"The slider {slider.name!r} has no value {slider.start} to start at.")
    drawn = {
        at: {name: _points(x, y) for name, y in curves(*at).items()}
        for at in product(*(slider.values for slider in controls))
    }
    # Plotly's sliders cannot read one another. So there is a set of curves for each value of the
    # second, which chooses the set that is visible, and the first swaps the numbers in all.
    start = tuple(slider.start for slider in controls)
    styles = looks(drawn[start])
    traces = list(product([(v,) for v in second.values] if second else [()], styles))

    everything = [points for named in drawn.values() for points in named.values()]
    figure = go.Figure(layout=_layout(everything, xlabel, ylabel, alt, len(controls)))
    for rest, name in traces:
        look, points = styles[name], drawn[first.start, *rest][name]
        figure.add_scatter(
            **points._asdict(),
            name=escape(name, quote=False),
            visible=rest == start[1:],
            mode="lines" if len(points.x) > 1 else "markers",
            marker={"size": 11, "color": look.colour},
            line={"color": look.colour, "width": 2.5, "dash": "dash" if look.dashed else "solid"},
        )

    has_dots = any(len(points.x) == 1 for points in everything)
    swaps = []
    for value in first.values:
        xs, ys = zip(*(drawn[value, *rest][name] for rest, name in traces), strict=True)
        swaps.append({"x": xs, "y": ys} if has_dots else {"y": ys})
    shown = [_slider(first, swaps, row=0)]
    if second:
        choices = [{"visible": [rest == (v,) for rest, _ in traces]} for v in second.values]
        shown.append(_slider(second, choices, row=1))
    return SliderFigure(figure.update_layout(sliders=shown))


def _points(x: Any, y: Any) -> Points:
    pair = np.broadcast_arrays(*map(as_array, y if isinstance(y, tuple) else (x, y)))
    return Points(*(each.round(4).tolist() for each in pair))


def _slider(slider: Slider, changes: list[Any], row: int) -> dict[str, Any]:
    return {
        "active": list(slider.values).index(slider.start),
        "currentvalue": {"prefix": f"{escape(wording(slider.name))} = "},
        "pad": {"t": 52 + SLIDER_HEIGHT * row},
        "steps": [
            {"label": f"{value:g}", "method": "restyle", "args": [change]}
            for value, change in zip(slider.values, changes, strict=True)
        ],
    }


def _layout(
    curves: list[Points], xlabel: str, ylabel: str, alt: str, sliders: int
) -> dict[str, Any]:
    def axis(label: str, values: list[float], margin: float) -> dict[str, Any]:
        low, high = min(values), max(values)
        room = margin * (high - low)
        return {
            "title": {"text": escape(wording(label), quote=False), "standoff": 8},
            "range": [round(low - room, 4), round(high + room, 4)],
            "gridcolor": FAINT,
            "zerolinecolor": MUTED,
            "fixedrange": True,
        }

    return {
        "template": {},
        "meta": {"alt": alt},
        "height": 282 + SLIDER_HEIGHT * sliders,
        "margin": {"l": 58, "r": 16, "t": 40, "b": SLIDER_HEIGHT * sliders - 28},
        "font": {"color": INK, "size": 13},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "legend": {"orientation": "h", "y": 1.02, "yanchor": "bottom", "itemclick": False}
        | {"itemdoubleclick": False},
        "hovermode": "x",
        "xaxis": axis(xlabel, [x for curve in curves for x in curve.x], 0.01),
        "yaxis": axis(ylabel, [y for curve in curves for y in curve.y], 0.05),
    }
