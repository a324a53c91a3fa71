"""The book's drawings of ideas."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch, FancyBboxPatch

from cpo_tutorial.datasets.bird_drawing import draw_bird
from cpo_tutorial.datasets.birds import traits_of
from cpo_tutorial.views.plates import Plate
from cpo_tutorial.views.style import BLUE, FAINT, INK, LOOKS, MUTED

Point = tuple[float, float]


def bottleneck_diagram() -> Plate:
    """An image, its concepts and its class, with the loss that trains each arrow."""
    plate = Plate(
        "A bird's picture goes through a network to a short list of concept probabilities, "
        "and only those go on to the class. A concept loss acts on the list, and a task loss "
        "on the class."
    )
    with plate.panel(5.4, 2.25) as axes:
        _blank(axes, 12, 5)
        _bird(axes, "royal jay", 0, 1.5, 2.6)
        _box(axes, 4, 1.2, 4.3, 3.2)
        concepts = {"blue crown": 0.95, "crest": 0.9, "hooked beak": 0.1, "barred wing": 0.75}
        for row, (name, prob) in enumerate(concepts.items()):
            y = 3.9 - 0.73 * row
            axes.text(6.55, y, name, ha="right", va="center")
            axes.barh(y, [1.35, 1.35 * prob], 0.34, left=6.7, color=["white", INK])
        _box(axes, 9.7, 2.3, 2.2, 1)
        axes.text(10.8, 2.8, "royal jay", ha="center", va="center")
        for start, end, name in [(2.7, 3.9, "concept\npredictor"), (8.4, 9.6, "class\nhead")]:
            _arrow(axes, (start, 2.8), (end, 2.8))
            axes.text((start + end) / 2, 3.1, name, ha="center", fontsize=7.5, color=MUTED)
        for x, top, loss in [(1.3, "image x", ""), (6.15, "concepts c", "concept loss")]:
            axes.text(x, 4.6, top, ha="center", weight="bold")
            axes.text(x, 0.15, loss, ha="center")
        axes.text(10.8, 4.6, "class y", ha="center", weight="bold")
        axes.text(10.8, 0.15, "task loss", ha="center")
        _arrow(axes, (6.15, 0.55), (6.15, 1.15), MUTED)
        _arrow(axes, (10.8, 0.55), (10.8, 2.25), MUTED)
    return plate


def model_diagrams() -> Plate:
    """What lies between the features and the class, in each of the four models."""
    plate = Plate(
        "Four chains from features to class. In a CBM each concept is one probability. Coop-CBM "
        "adds a shortcut for training. In a CEM the probability mixes an on and an off vector. "
        "In ProbCBM each concept is a Gaussian that lies between an on and an off anchor."
    )
    middles = {
        "CBM": "one probability\nper concept",
        "Coop-CBM": "one probability\nper concept",
        "CEM": "“on” and “off”\nvectors, mixed by\nthe probability",
        "ProbCBM": "a Gaussian, near\nthe “on” or the\n“off” anchor",
    }
    for title, middle in middles.items():
        with plate.panel(3.6, 1.6) as axes:
            _blank(axes, 12, 5)
            axes.text(6, 4.3, title, ha="center", weight="bold")
            for left, width, text in [
                (0, 2.6, "features"),
                (3.5, 5.4, middle),
                (9.8, 2.2, "class"),
            ]:
                _box(axes, left, 1.5, width, 2.3)
                axes.text(left + width / 2, 2.65, text, ha="center", va="center", fontsize=9)
            _arrow(axes, (2.6, 2.65), (3.5, 2.65))
            _arrow(axes, (8.9, 2.65), (9.8, 2.65))
            if title == "Coop-CBM":
                axes.plot([1.3, 1.3, 10.9], [1.5, 0.8, 0.8], color=MUTED, lw=1, ls="--")
                _arrow(axes, (10.9, 0.8), (10.9, 1.5), MUTED)
                axes.text(6, 0.1, "a second head, in training only", ha="center", color=MUTED)
    return plate


def preference_diagram() -> Plate:
    """The four ways that a label and a draw can fall, and what each loss then does."""
    plate = Plate(
        "Four cards for a bird that has a red crown. BCE pushes towards the label in all four. "
        "CPO rests when its draw agrees with the label, right or wrong, and otherwise pushes "
        "as BCE does."
    )
    for label, draw in [(1, 0), (1, 1), (0, 0), (0, 1)]:
        with plate.panel(3.6, 2.1) as axes:
            _blank(axes, 12, 7)
            _box(axes, 0.1, 0.1, 11.8, 6.8, "#f5f5f5")
            verdict = "agrees" if draw == label else "disagrees"
            title = f"Label {'right' if label else 'wrong'}, draw {verdict}"
            axes.text(6, 6.05, title, ha="center", weight="bold")
            _bird(axes, "ruby finch", 0.5, 1, 4.1)
            axes.text(5, 4.8, "Is the crown red?", style="italic")
            axes.text(5, 3.9, f"label c: {'yes' if label else 'no'}")
            axes.text(5, 3.1, f"model's draw c′: {'yes' if draw else 'no'}")
            for y, loss, pushes in [(1.8, "BCE", True), (0.8, "CPO", draw != label)]:
                action = f"pushes to {'yes' if label else 'no'}" if pushes else "rests"
                axes.text(5, y, f"{loss} {action}", color=LOOKS[loss].colour, weight="bold")
    return plate


def graphical_models() -> Plate:
    """Where CPO and ProbCBM each put their posterior."""
    plate = Plate(
        "Two graphs. In the first, x points to c and c to y, both x and c point to o, and c is "
        "ringed. In the second, x points to an embedding e, e to c and c to y, and e is ringed."
    )
    graphs: dict[str, tuple[dict[str, Point], list[str], str]] = {
        "CPO: a posterior over concepts": (
            {"x": (2.5, 4.6), "c": (6, 4.6), "y": (9.5, 4.6), "o": (4.25, 1.6)},
            ["xc", "cy", "xo", "co"],
            "c",
        ),
        "ProbCBM: over an embedding": (
            {"x": (1.3, 4.6), "e": (4.5, 4.6), "c": (7.7, 4.6), "y": (10.7, 4.6)},
            ["xe", "ec", "cy"],
            "e",
        ),
    }
    for title, (nodes, edges, inferred) in graphs.items():
        with plate.panel(3.6, 2.1) as axes:
            _blank(axes, 12, 7)
            axes.text(6, 6.3, title, ha="center", weight="bold")
            for name, place in nodes.items():
                axes.add_patch(Circle(place, 0.75, fc=FAINT if name in "xo" else "white", ec=INK))
                axes.text(*place, name, ha="center", va="center", style="italic", fontsize=13)
            ring = BLUE if inferred == "c" else INK
            axes.add_patch(Circle(nodes[inferred], 1.02, fill=False, ec=ring, ls="--", lw=1.6))
            for edge in edges:
                _arrow(axes, nodes[edge[0]], nodes[edge[1]], gap=21)
    return plate


def _blank(axes: Axes, width: float, height: float) -> None:
    axes.set(xlim=(0, width), ylim=(0, height), aspect="equal")
    axes.set_axis_off()


def _bird(axes: Axes, species: str, left: float, bottom: float, side: float) -> None:
    drawing = draw_bird(traits_of(species), np.random.default_rng(3), size=224, leaves=False)
    axes.imshow(drawing.pixels, extent=(left, left + side, bottom, bottom + side), zorder=2)


def _box(axes: Axes, x: float, y: float, width: float, height: float, fill: str = FAINT) -> None:
    rounded = "round,pad=0,rounding_size=0.2"
    axes.add_patch(FancyBboxPatch((x, y), width, height, boxstyle=rounded, fc=fill, ec="none"))


def _arrow(axes: Axes, start: Point, end: Point, colour: str = INK, gap: float = 0) -> None:
    arrow = FancyArrowPatch(start, end, arrowstyle="-|>", shrinkA=gap, shrinkB=gap)
    arrow.set(color=colour, mutation_scale=11)
    axes.add_patch(arrow)
