"""Draws one toy bird, and a map of which part each pixel shows.

Shapes are written for a bird that faces right, with the origin in its body, y pointing down
and the image about 2 units wide. A random pose then places them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

Points = NDArray[np.float64]
Colour = tuple[int, int, int]

PARTS = ("background", "body", "beak", "crown", "wing", "belly", "tail", "legs", "leaf")
COLOURS: dict[str, Colour] = {
    "red": (214, 48, 49),
    "yellow": (250, 206, 50),
    "blue": (52, 112, 208),
    "black": (40, 40, 48),
    "brown": (140, 86, 48),
    "green": (26, 148, 112),
    "white": (250, 248, 240),
    "orange": (242, 130, 48),
}
SKIES = ((176, 214, 240), (204, 226, 238), (246, 222, 196), (200, 226, 200), (214, 206, 234))
OVERSAMPLING = 3
HEAD = (0.33, -0.34)


class Drawing(NamedTuple):
    pixels: NDArray[np.uint8]  # (size, size, 3)
    parts: NDArray[np.uint8]  # (size, size), positions in PARTS
    visible: NDArray[np.float64]  # for each of PARTS, the share that no leaf covers


def draw_bird(
    traits: Mapping[str, str], rng: np.random.Generator, size: int = 64, leaves: bool = True
) -> Drawing:
    """A bird with the given traits, in a random pose, light and setting."""
    canvas = _Canvas(size, rng)
    plumage = _vary((158, 146, 134), rng, 16)
    feet = _legs(canvas, traits["legs"], rng)
    _tail(canvas, traits["tail"], _shade(plumage, 0.55), rng)
    _body(canvas, plumage, _vary(COLOURS[traits["belly"]], rng))
    _wing(canvas, _vary(COLOURS[traits["wing colour"]], rng), traits["wing pattern"])
    _crown(canvas, _vary(COLOURS[traits["crown colour"]], rng), traits["crown shape"])
    _face(canvas, traits["beak"])
    whole = canvas.areas()
    if leaves:
        _leaves(canvas, feet, rng)
    light = rng.uniform(0.85, 1.08) * rng.uniform(0.96, 1.04, 3)
    pixels = np.asarray(canvas.image.reduce(OVERSAMPLING)) * light
    visible = canvas.areas() / whole.clip(min=1)
    return Drawing(pixels.clip(0, 255).astype(np.uint8), np.array(canvas.parts), visible)


class _Canvas:
    """Paints each shape twice: in colour on a large image, and by part on a small one."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.image = _background(size * OVERSAMPLING, rng)
        self.parts = Image.new("L", (size, size))
        self._colour_pen = ImageDraw.Draw(self.image)
        self._part_pen = ImageDraw.Draw(self.parts)
        facing = np.diag([rng.choice([-1, 1]), 1])
        scale = rng.uniform(0.43, 0.52) * size
        self._matrix = _rotation(rng.uniform(-0.2, 0.2)) @ facing * scale
        self._origin = size * (np.array([0.5, 0.48]) + rng.uniform(-0.04, 0.04, 2))

    def fill(self, shape: Points, colour: Colour, part: str) -> None:
        placed = shape @ self._matrix + self._origin
        self._colour_pen.polygon((placed * OVERSAMPLING).ravel().tolist(), fill=colour)
        self._part_pen.polygon(placed.ravel().tolist(), fill=PARTS.index(part))

    def areas(self) -> NDArray[np.intp]:
        return np.bincount(np.asarray(self.parts).ravel(), minlength=len(PARTS))


def _background(size: int, rng: np.random.Generator) -> Image.Image:
    sky = np.array(SKIES[rng.integers(len(SKIES))])
    towards_ground = np.linspace(0, rng.uniform(0.3, 0.9), 4)[:, None, None]
    patches = sky + towards_ground * ((186, 212, 160) - sky) + rng.normal(0, 9, (4, 4, 1))
    coarse = Image.fromarray(patches.clip(0, 255).astype(np.uint8))
    return coarse.resize((size, size), Image.Resampling.BILINEAR)


def _legs(canvas: _Canvas, length: str, rng: np.random.Generator) -> float:
    feet = {"short": 0.52, "long": 0.78}[length] + rng.uniform(-0.03, 0.03)
    branch = _stroke((-1.6, feet + 0.09), (1.6, feet + 0.03), 0.09)
    canvas.fill(branch, _vary((150, 118, 88), rng), "background")
    for x in (-0.06, 0.13):
        knee = (x - 0.05, (0.3 + feet) / 2)
        for bone in [((x, 0.25), knee), (knee, (x, feet)), ((x - 0.05, feet), (x + 0.1, feet))]:
            canvas.fill(_stroke(*bone, 0.04), (72, 52, 48), "legs")
    return feet


def _tail(canvas: _Canvas, shape: str, colour: Colour, rng: np.random.Generator) -> None:
    tips = {
        "fan": _ellipse((0, 0), 0.43, 0.43, arc=(0.62, -0.62)),
        "pointed": np.array([(0.3, 0.08), (0.66, 0), (0.3, -0.08)]),
        "forked": np.array([(0.58, 0.23), (0.27, 0), (0.58, -0.23)]),
    }[shape]
    outline = np.vstack([[(-0.1, -0.07), (-0.1, 0.07)], tips])
    angle = np.pi - 0.15 + rng.uniform(-0.2, 0.2)
    canvas.fill(outline @ _rotation(angle) + (-0.33, 0.13), colour, "tail")


def _body(canvas: _Canvas, plumage: Colour, belly: Colour) -> None:
    for grow, colour in [(0.02, _shade(plumage, 0.55)), (0, plumage)]:
        canvas.fill(_ellipse((0, 0.03), 0.46 + grow, 0.32 + grow, -0.4), colour, "body")
        canvas.fill(_ellipse(HEAD, 0.23 + grow, 0.22 + grow), colour, "body")
    underside = _ellipse((0, 0.03), 0.46, 0.32, -0.4, arc=(0.1, 2.6))
    canvas.fill(np.vstack([underside, [(0.1, -0.02), (0.3, -0.11)]]), belly, "belly")


def _wing(canvas: _Canvas, colour: Colour, pattern: str) -> None:
    def place(shape: Points) -> Points:
        return shape @ _rotation(-0.36) + (-0.14, -0.03)

    outline = _ellipse((0, 0), 0.37, 0.21)
    outline[:, 1] *= 0.85 + outline[:, 0]
    canvas.fill(place(outline), colour, "wing")
    bars = [(-0.12, 0.13), (0.03, 0.17), (0.18, 0.17)]
    spots = [(-0.18, 0), (-0.01, -0.08), (-0.01, 0.08), (0.19, -0.08), (0.19, 0.08)]
    marks = {
        "plain": [],
        "barred": [_stroke((x, -half), (x, half), 0.045) for x, half in bars],
        "spotted": [_ellipse(spot, 0.04, 0.04) for spot in spots],
    }[pattern]
    for mark in marks:
        canvas.fill(place(mark), (250, 246, 232), "wing")


def _crown(canvas: _Canvas, colour: Colour, shape: str) -> None:
    canvas.fill(_ellipse(HEAD, 0.25, 0.24, arc=(-3.3, -0.6)), colour, "crown")
    if shape == "crested":
        tuft = [(0.14, -0.19), (-0.06, -0.46), (-0.07, -0.3), (-0.25, -0.39), (-0.19, -0.22)]
        canvas.fill(np.array([*tuft, (-0.36, -0.22), (-0.22, -0.04)]) + HEAD, colour, "crown")


def _face(canvas: _Canvas, beak: str) -> None:
    outline = {
        "cone": [(0, -0.09), (0.22, 0.01), (-0.01, 0.1)],
        "needle": [(0, -0.035), (0.42, 0.01), (0.42, 0.025), (0, 0.05)],
        "hooked": [
            *[(0, -0.1), (0.14, -0.1), (0.24, -0.03), (0.27, 0.08), (0.22, 0.21)],
            *[(0.17, 0.08), (0.1, 0.06), (-0.01, 0.09)],
        ],
    }[beak]
    canvas.fill(np.array(outline) + HEAD + (0.19, 0.02), (84, 58, 40), "beak")
    canvas.fill(_ellipse((0.41, -0.33), 0.062, 0.062), COLOURS["white"], "body")
    canvas.fill(_ellipse((0.415, -0.33), 0.038, 0.038), (16, 16, 20), "body")


def _leaves(canvas: _Canvas, feet: float, rng: np.random.Generator) -> None:
    perches = [(0.66, -0.3), (0.26, -0.56), (-0.14, -0.03), (0.2, 0.18), (-0.7, 0.2)]
    perches.append((0.03, feet - 0.14))
    along = np.linspace(-1, 1, 13)
    edge = np.stack([along, 0.52 * (1 - along**2) * (1 - 0.25 * along)], axis=1)
    blade = np.vstack([edge, edge[::-1] * (1, -1)])
    for _ in range(rng.choice(4, p=(0.3, 0.35, 0.25, 0.1))):
        centre = perches[rng.integers(len(perches))] + rng.normal(0, 0.07, 2)
        turn = _rotation(rng.uniform(0, 2 * np.pi)) * rng.uniform(0.3, 0.46)
        green = _vary((112, 168, 66), rng, 16)
        canvas.fill(blade @ turn + centre, green, "leaf")
        rib = _stroke((-1.25, 0), (0.75, 0), 0.04)
        canvas.fill(rib @ turn + centre, _shade(green, 0.75), "leaf")


def _ellipse(
    centre: Sequence[float],
    width: float,
    height: float,
    angle: float = 0.0,
    arc: tuple[float, float] = (0, 2 * np.pi),
) -> Points:
    turn = arc[0] + (arc[1] - arc[0]) * np.arange(33) / 32
    outline = np.array([width * np.cos(turn), height * np.sin(turn)]).T
    return outline @ _rotation(angle) + centre


def _stroke(start: Sequence[float], end: Sequence[float], width: float) -> Points:
    a, b = np.array(start), np.array(end)
    across = (b - a)[::-1] * (1, -1) * width / 2 / np.hypot(*(b - a))
    return np.array([a + across, b + across, b - across, a - across])


def _rotation(angle: float) -> Points:
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _vary(colour: Colour, rng: np.random.Generator, spread: float = 12) -> Colour:
    shift = rng.uniform(-spread, spread) + rng.uniform(-spread, spread, 3) / 2
    red, green, blue = (colour + shift).clip(0, 255).astype(int).tolist()
    return red, green, blue


def _shade(colour: Colour, factor: float) -> Colour:
    red, green, blue = (int(channel * factor) for channel in colour)
    return red, green, blue
