"""The labels that a run trains on: noised, and perhaps repaired."""

from dataclasses import replace
from pathlib import Path

from cpo_tutorial.audit.labels import kept_repair
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.errors import InputError, check_name
from cpo_tutorial.noise import flip_by_certainty, flip_labels, swap_within_groups
from cpo_tutorial.randomness import stream
from cpo_tutorial.runs.settings import NOISE_KINDS, Settings


def add_noise(
    data: ConceptData,
    rate: float = 0.0,
    *,
    kind: str = "uniform",
    seed: int = 0,
    validation: bool = True,
) -> ConceptData:
    """A copy of a data set with wrong concept labels. The test split is never changed.

    Args:
        rate: The chance that a label flips, or that a group's answer moves.
        kind: ``"uniform"``, ``"group"``, or ``"certainty"``, which ignores ``rate``.
        seed: The same seed makes the same labels wrong, whatever is trained on them.
        validation: Whether the validation split is noised along with the training split.
    """
    check_name("kind of noise", kind, NOISE_KINDS)

    def noised(split: Split, name: str) -> Split:
        generator = stream(seed, f"{name} noise")
        if kind == "uniform":
            labels = flip_labels(split.concepts, rate, generator=generator)
        elif kind == "group":
            labels = swap_within_groups(split.concepts, data.groups, rate, generator=generator)
        elif split.certainty is not None:
            labels = flip_by_certainty(split.concepts, split.certainty, generator=generator)
        else:
            raise InputError(
                f"Noise by certainty needs certainties, and {data.name} with the labels "
                f"{data.label_source!r} has none. The toy birds and CUB's 'vote' and 'raw' do."
            )
        return replace(split, concepts=labels)

    val = noised(data.val, "val") if validation else data.val
    return replace(data, train=noised(data.train, "train"), val=val)


def with_noise(data: ConceptData, settings: Settings, folder: Path | None = None) -> ConceptData:
    """Noise and then repair, as far as the settings ask. A repair is kept in ``folder``."""
    noisy = add_noise(
        data,
        settings.noise,
        kind=settings.noise_kind,
        seed=settings.seed,
        validation=settings.noisy_validation,
    )
    return kept_repair(noisy, settings.audit_backbone, folder) if settings.repair else noisy
