"""The parts from which the chapters draw their diagrams."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from cpo_tutorial.datasets.bird_drawing import draw_bird
from cpo_tutorial.datasets.birds import traits_of
from cpo_tutorial.views.style import FAINT, INK

Point = tuple[float, float]


def blank(axes: Axes, width: float, height: float) -> None:
    axes.set(xlim=(0, width), ylim=(0, height), aspect="equal")
    axes.set_axis_off()


def bird(axes: Axes, species: str, left: float, bottom: float, side: float) -> None:
    drawing = draw_bird(traits_of(species), np.random.default_rng(3), size=224, leaves=False)
    axes.imshow(drawing.pixels, extent=(left, left + side, bottom, bottom + side), zorder=2)


def box(axes: Axes, x: float, y: float, width: float, height: float, fill: str = FAINT) -> None:
    rounded = "round,pad=0,rounding_size=0.2"
    axes.add_patch(FancyBboxPatch((x, y), width, height, boxstyle=rounded, fc=fill, ec="none"))


def arrow(axes: Axes, start: Point, end: Point, colour: str = INK, gap: float = 0) -> None:
    arrow = FancyArrowPatch(start, end, arrowstyle="-|>", shrinkA=gap, shrinkB=gap)
    arrow.set(color=colour, mutation_scale=11)
    axes.add_patch(arrow)
