"""The labels that a run trains on: noised, and perhaps repaired."""

from dataclasses import replace

from safetensors.torch import load, save

from cpo_tutorial.audit import repair
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.errors import InputError, check_name
from cpo_tutorial.files import FORMAT_VERSION, write_files
from cpo_tutorial.noise import flip_by_certainty, flip_labels, swap_within_groups
from cpo_tutorial.randomness import stream
from cpo_tutorial.runs.settings import NOISE_KINDS, Settings
from cpo_tutorial.training.checkpoint import Checkpoint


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


def with_noise(
    data: ConceptData, settings: Settings, checkpoint: Checkpoint | None = None
) -> ConceptData:
    """Noise and then repair, as far as the settings ask."""
    kind, validation = settings.noise_kind, settings.noisy_validation
    data = add_noise(data, settings.noise, kind=kind, seed=settings.seed, validation=validation)
    if not settings.repair:
        return data
    # On a GPU a repair would not come out the same twice, so it is kept with the run.
    path = checkpoint and checkpoint.folder / f"repaired-{data.identity()}.safetensors"
    if path and path.exists():
        labels = load(path.read_bytes())
        train, val = (replace(data.splits[n], concepts=labels[n]) for n in ("train", "val"))
        return replace(data, train=train, val=val)
    data, _ = repair(data, backbone=settings.audit_backbone, progress=False)
    if path:
        labels = {"train": data.train.concepts.clone(), "val": data.val.concepts.clone()}
        write_files({path: save(labels, {"format_version": str(FORMAT_VERSION)})})
    return data
