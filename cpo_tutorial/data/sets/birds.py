"""The toy birds: 24 invented species, drawn by code, so that the truth is known."""

import copy
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import PIL
import torch
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cpo_tutorial._support.errors import InputError, check_probability
from cpo_tutorial._support.files import cache_folder, digest, write_files
from cpo_tutorial.data.dataset import ConceptData, Split, group_of
from cpo_tutorial.data.sets import bird_drawing
from cpo_tutorial.data.sets.bird_drawing import PARTS
from cpo_tutorial.data.sets.folders import class_count

TRAITS = {
    "beak": ("cone", "needle", "hooked"),
    "crown colour": ("red", "yellow", "blue", "black"),
    "crown shape": ("smooth", "crested"),
    "wing colour": ("brown", "blue", "green", "black"),
    "wing pattern": ("plain", "barred", "spotted"),
    "belly": ("white", "yellow", "orange"),
    "tail": ("fan", "pointed", "forked"),
    "legs": ("short", "long"),
}
CONCEPT_NAMES = tuple(f"{trait}::{value}" for trait in TRAITS for value in TRAITS[trait])

# Six families of four look-alikes, so that small parts matter as well as colours.
SPECIES = {
    "ruby finch": "cone red smooth brown plain white fan short",
    "crested finch": "cone red crested brown plain white fan short",
    "barred finch": "cone red smooth brown barred white forked short",
    "marsh finch": "needle red smooth brown plain white fan long",
    "royal jay": "cone blue crested blue barred white pointed short",
    "fork-tailed jay": "cone blue crested blue barred white forked short",
    "hook-billed jay": "hooked blue crested blue spotted white pointed short",
    "hooded jay": "cone black smooth blue barred white pointed short",
    "golden parrot": "hooked yellow smooth green plain yellow pointed short",
    "pearl parrot": "hooked yellow smooth green spotted yellow pointed short",
    "fire parrot": "hooked red crested green plain yellow pointed short",
    "stilt parrot": "hooked yellow smooth green plain yellow fan long",
    "sand piper": "needle black smooth brown spotted yellow fan long",
    "stub piper": "cone black smooth brown spotted yellow fan long",
    "dwarf piper": "needle black smooth brown barred yellow fan short",
    "rust piper": "needle black smooth brown spotted orange forked long",
    "dusk swift": "needle blue smooth black plain orange forked short",
    "wading swift": "needle blue smooth black plain orange forked long",
    "plumed swift": "needle blue crested black plain orange pointed short",
    "river swift": "needle blue smooth blue spotted orange forked short",
    "sun shrike": "hooked yellow crested black barred orange fan long",
    "reed shrike": "needle yellow crested black barred orange fan long",
    "moss shrike": "hooked yellow crested green barred orange forked long",
    "snow shrike": "hooked yellow crested black spotted white fan long",
}

# A part is "not visible" (1) below a tenth, and "definitely" seen (4) from nine tenths.
CERTAINTY_STEPS = (0.1, 0.5, 0.9)


def toy_birds(
    *,
    sizes: tuple[int, int, int] = (1440, 360, 960),
    classes: int | None = None,
    individual: float = 0.0,
    seed: int = 0,
) -> ConceptData:
    """Draw the toy birds, 64 pixels square, with true labels, certainties and part masks.

    Args:
        sizes: The numbers of training, validation and test images.
        classes: Keep only the first so many species.
        individual: The chance that each of a bird's traits differs from its species'. At 0
            the concepts are a function of the class, as in the paper's benchmarks.
        seed: Chooses the birds.
    """
    check_probability("individual", individual)
    if len(sizes) != 3 or min(sizes) < 1:
        raise InputError(f"sizes needs three numbers of images, each from 1 up, not {sizes}.")
    species = tuple(SPECIES)[: class_count(classes, len(SPECIES))]
    train, val, test = (
        copy.deepcopy(_draw_split(count, species, individual, (seed, position)))
        for position, count in enumerate(sizes)
    )
    return ConceptData("birds", train, val, test, CONCEPT_NAMES, species, "true", 64)


def traits_of(species: str) -> dict[str, str]:
    return dict(zip(TRAITS, SPECIES[species].split(), strict=True))


def part_of(concept_name: str) -> int:
    """The number, in the masks, of the part that shows a concept."""
    return PARTS.index(group_of(concept_name).split()[0])


@lru_cache(maxsize=9)
def _draw_split(
    count: int, species: tuple[str, ...], individual: float, seed: tuple[int, int]
) -> Split:
    rng = np.random.default_rng(seed)
    classes = np.arange(count) % len(species)
    birds = [_individual(species[number], individual, rng) for number in classes]
    pixels, masks, visible = _drawings(birds, rng)
    labels = [[bird[t] == value for t in TRAITS for value in TRAITS[t]] for bird in birds]
    shown = visible[:, [part_of(name) for name in CONCEPT_NAMES]]
    return Split(
        inputs=torch.from_numpy(pixels).permute(0, 3, 1, 2),
        concepts=torch.tensor(labels),
        classes=torch.from_numpy(classes),
        certainty=torch.from_numpy(1 + np.digitize(shown, CERTAINTY_STEPS)),
        masks=torch.from_numpy(masks),
    )


def _drawings(birds: list[dict[str, str]], rng: np.random.Generator) -> list[np.ndarray]:
    """The fields of ``draw_bird``, stacked. They take seconds to draw, so they are cached."""
    how = Path(bird_drawing.__file__).read_text(encoding="utf-8"), PIL.__version__, np.__version__
    key = digest(how, birds, rng.bit_generator.state)
    path = cache_folder() / "toy_birds" / f"{key}.safetensors"
    with suppress(OSError, SafetensorError):
        return [array for _, array in sorted(load(path.read_bytes()).items())]
    drawings = [bird_drawing.draw_bird(traits, rng) for traits in birds]
    stacked = [np.stack(column) for column in zip(*drawings, strict=True)]
    with suppress(OSError):  # The toy birds must not need a disk to write to.
        write_files({path: save({str(place): array for place, array in enumerate(stacked)})})
    return stacked


def _individual(species: str, individual: float, rng: np.random.Generator) -> dict[str, str]:
    traits = traits_of(species)
    for trait, usual in traits.items():
        if rng.random() < individual:
            traits[trait] = str(rng.choice([v for v in TRAITS[trait] if v != usual]))
    return traits
