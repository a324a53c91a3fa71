"""A figure as HTML: panels that sit side by side on a desk, and stack on a phone."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from html import escape
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image

from cpo_tutorial.views.style import INK, MATPLOTLIB, MUTED, Look

CARD = f"background:#fff;color:{INK};border-radius:8px;padding:8px;margin:0;font-size:14px"
ROW = "display:flex;flex-wrap:wrap;justify-content:center"
MARKERS = {"o": "●", "s": "■", "D": "◆", "^": "▲", "v": "▼", "*": "★", "P": "✚", "X": "✖"}
PIXELS_PER_INCH = 92


@dataclass(repr=False)
class Plate:
    """Matplotlib panels under one legend. ``figures`` can be changed or saved as usual."""

    alt: str
    figures: list[Figure] = field(default_factory=list)
    legend: dict[Any, Look] = field(default_factory=dict)
    note: str = ""

    @contextmanager
    def panel(self, width: float = 3.6, height: float = 2.75) -> Iterator[Axes]:
        with mpl.rc_context(MATPLOTLIB):
            self.figures.append(
                Figure((width, height), layout=ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.08))
            )
            yield self.figures[-1].add_subplot()

    @property
    def axes(self) -> list[Axes]:
        return [figure.axes[0] for figure in self.figures]

    def __repr__(self) -> str:
        return f"Figure: {self.alt}"

    def _repr_html_(self) -> str:
        keys = "".join(legend_key(str(name), look) for name, look in self.legend.items())
        alts = [self.alt, *(f"Panel {n} of the same figure." for n in range(2, len(self.axes) + 1))]
        panels = "".join(map(_panel_html, self.figures, alts))
        note = f'<div style="text-align:center;color:{MUTED}">{escape(self.note)}</div>'
        return (
            f'<div class="cpo-figure" style="{CARD}"><div style="{ROW}">{keys}</div>'
            f'<div style="{ROW}">{panels}</div>{note if self.note else ""}</div>'
        )


@dataclass(repr=False)
class Html:
    """Ready HTML, with plain text for wherever that cannot be shown."""

    html: str
    text: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def data_url(image: Image.Image, kind: str = "png", **options: Any) -> str:
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _panel_html(figure: Figure, alt: str) -> str:
    buffer = io.BytesIO()
    with mpl.rc_context(MATPLOTLIB):
        figure.savefig(buffer, format="png", dpi=2 * PIXELS_PER_INCH)
    image = Image.open(buffer).convert("RGB")
    # A palette makes a chart a third of the size, but would band a picture. Median cut keeps
    # the colours of large areas, where other methods change a faint band's hue.
    if not any(axes.images for axes in figure.axes):
        image = image.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)
    width = round(figure.get_figwidth() * PIXELS_PER_INCH)
    return (
        f'<img class="dark-light" alt="{escape(alt)}" width="{width}" '
        f'style="max-width:100%;height:auto" src="{data_url(image, optimize=True)}">'
    )


def legend_key(name: str, look: Look) -> str:
    line = "╌" if look.dashed else "━"
    return (
        f'<span style="margin:2px 9px;white-space:nowrap"><span style="color:{look.colour}">'
        f"{line}{MARKERS[look.marker]}{line}</span> {escape(name)}</span>"
    )
