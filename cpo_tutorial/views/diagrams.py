"""The parts from which the chapters draw their diagrams."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from PIL import Image
from torch import Tensor

from cpo_tutorial.data.sets.bird_drawing import draw_bird
from cpo_tutorial.data.sets.birds import SPECIES, TRAITS, traits_of
from cpo_tutorial.views.style import FAINT, INK

Point = tuple[float, float]


def blank(axes: Axes, width: float, height: float) -> None:
    axes.set(xlim=(0, width), ylim=(0, height), aspect="equal")
    axes.set_axis_off()


def bird(axes: Axes, species: str, left: float, bottom: float, side: float) -> None:
    drawing = draw_bird(traits_of(species), np.random.default_rng(3), size=224, leaves=False)
    axes.imshow(drawing.pixels, extent=(left, left + side, bottom, bottom + side), zorder=2)


def sharp_birds(rows: Tensor) -> list[Image.Image]:
    """Rows of ``toy_birds().test``, drawn again at 512 pixels from the same random numbers."""
    rng, wanted = np.random.default_rng((0, 2)), rows.tolist()
    rng.random(960 * len(TRAITS))  # The split first tosses a coin for each trait of each bird.
    drawn = [
        draw_bird(traits_of(species), rng, size=512 if row in wanted else 1).pixels
        for row, species in zip(range(max(wanted) + 1), cycle(SPECIES))
    ]
    return [Image.fromarray(drawn[row]) for row in wanted]


def box(axes: Axes, x: float, y: float, width: float, height: float, fill: str = FAINT) -> None:
    rounded = "round,pad=0,rounding_size=0.2"
    axes.add_patch(FancyBboxPatch((x, y), width, height, boxstyle=rounded, fc=fill, ec="none"))


def arrow(axes: Axes, start: Point, end: Point, colour: str = INK, gap: float = 0) -> None:
    arrow = FancyArrowPatch(start, end, arrowstyle="-|>", shrinkA=gap, shrinkB=gap)
    arrow.set(color=colour, mutation_scale=11)
    axes.add_patch(arrow)
