"""The labels that a run trains on: noised, and perhaps repaired."""

from dataclasses import replace

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_labels, check_same_shape
from cpo_tutorial._support.files import digest, tensor_digest
from cpo_tutorial._support.own_code import OWN, code_of, title_of
from cpo_tutorial._support.randomness import seeded, stream
from cpo_tutorial.audit.data_sets import repair, with_labels
from cpo_tutorial.data.answers import hardened
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.noise import flip_by_certainty, flip_labels, swap_within_groups
from cpo_tutorial.running.settings import Settings, check_noise
from cpo_tutorial.storage.runs import RunFolder

#: The latest repairs, up to so many labels. Runs that differ only in their method or λ share one.
_LATEST: dict[str, dict[str, Tensor]] = {}
KEPT_LABELS = 2**25


def add_noise(
    data: ConceptData,
    rate: float = 0.0,
    *,
    kind: str = "uniform",
    seed: int = 0,
    validation: bool = True,
    on_zeros: float = 0.0,
) -> ConceptData:
    """A copy of a data set with wrong concept labels. The test split is never changed.

    Args:
        rate: The chance that a label flips, or that a group's answer moves.
        kind: ``"uniform"``, ``"group"``, ``"certainty"``, which ignores ``rate``, or
            ``"one_sided"``, in which ``rate`` applies to the 1s alone.
        seed: The same seed makes the same labels wrong, whatever is trained on them.
        validation: Whether the validation split is noised along with the training split.
        on_zeros: For ``"one_sided"``, the chance that a 0 flips as well.
    """
    check_noise(kind, on_zeros)

    def noised(split: Split, name: str) -> Split:
        generator, given = stream(seed, f"{name} noise"), split.hardened().concepts
        if kind.startswith(OWN):
            labels = code_of(kind)(split.concepts.clone(), generator)
            check_same_shape(labels=given, noised=labels)
            check_labels(labels, split.soft_labels)
            return split.relabelled(labels.float().where(~split.concepts.isnan(), torch.nan))
        if kind in ("uniform", "one_sided"):
            other = on_zeros if kind == "one_sided" else None
            labels = flip_labels(given, rate, generator=generator, on_zeros=other)
        elif kind == "group":
            labels = swap_within_groups(given, data.groups, rate, generator=generator)
        elif split.certainty is not None:
            labels = flip_by_certainty(given, split.certainty, generator=generator)
        else:
            raise InputError(
                f"Noise by certainty needs certainties, and {data.name} with the labels "
                f"{data.label_source!r} has none. The toy birds and CUB's 'vote' and 'raw' do."
            )
        flipped = labels == 1 - given  # A soft label of 0.8 then becomes 0.2, and stays soft.
        return split.relabelled((1 - split.concepts).where(flipped, split.concepts))

    val = noised(data.val, "val") if validation else data.val
    return replace(data, train=noised(data.train, "train"), val=val)


def with_noise(data: ConceptData, settings: Settings) -> ConceptData:
    return add_noise(
        data,
        settings.noise,
        kind=settings.noise_kind,
        seed=settings.seed,
        validation=settings.noisy_validation,
        on_zeros=settings.noise_on_zeros,
    )


def with_repair(
    data: ConceptData, settings: Settings, folder: RunFolder | None = None
) -> ConceptData:
    """With the training and validation labels inferred, if the settings ask for that."""
    repaired = _by_the_method(data, settings, folder)
    if not settings.repair_validation:
        return repaired
    inferred = _repaired(data, settings.audit_backbone, soft=True, bounded=True)
    return replace(repaired, val=with_labels(data, **inferred, soft=True).val.hardened())


def _by_the_method(data: ConceptData, settings: Settings, folder: RunFolder | None) -> ConceptData:
    if not settings.repair:
        return replace(data, train=_as_reviewed(data.train), val=_as_reviewed(data.val))
    if settings.repair_kind.startswith(OWN):
        return _cleaned(data, settings)
    if settings.repair_kind == "vote":
        return _voted(data, settings.soft_repair)
    # On a GPU a repair would not come out the same twice, so it is kept with the run.
    labels = folder.kept_repair(data.identity()) if folder else None
    is_of_another_run = labels and not settings.soft_repair and _is_soft(labels["train"], data)
    if labels is None or is_of_another_run:
        how = settings.audit_backbone, settings.soft_repair, settings.bounded_repair
        labels = _repaired(data, *how)
        if folder:
            folder.keep_repair(data.identity(), labels)
    return with_labels(data, labels["train"], labels["val"], settings.soft_repair)


def _as_reviewed(split: Split) -> Split:
    if split.reviewed is None:
        return split
    return split.relabelled(split.concepts.where(split.reviewed.isnan(), split.reviewed))


def _voted(data: ConceptData, soft: bool) -> ConceptData:
    """Each image gets its class's commonest labels or, with ``soft``, its shares of yes."""
    train, val = _as_reviewed(data.train), _as_reviewed(data.val)
    labels, classes = (
        torch.cat([train.concepts, val.concepts]),
        torch.cat([train.classes, val.classes]),
    )
    shares = torch.stack([labels[classes == n].nanmean(0) for n in range(len(data.class_names))])
    votes = shares if soft else hardened(shares)
    return with_labels(data, votes[train.classes], votes[val.classes], soft)


def _cleaned(data: ConceptData, settings: Settings) -> ConceptData:
    """By the reader's own function. It gets copies of the labels, and a blank test split."""
    train, val = (
        replace(split, concepts=split.concepts.clone(), classes=split.classes.clone())
        for split in (data.train, data.val)
    )
    first = train.take(torch.tensor([0]))
    blank = replace(
        first, concepts=torch.full_like(first.concepts, torch.nan), answers=None, reviewed=None
    )
    with seeded(settings.seed, "repair"):
        cleaned = code_of(settings.repair_kind)(replace(data, train=train, val=val, test=blank))
    if not isinstance(cleaned, ConceptData) or cleaned.train.names != data.train.names:
        raise InputError(
            f"Your repair {title_of(settings.repair_kind)} must return a data set with the same "
            "concepts and classes, as dataclasses.replace(data, train=...) gives."
        )
    return replace(data, train=cleaned.train, val=cleaned.val)


def _is_soft(labels: Tensor, data: ConceptData) -> bool:
    return bool(labels.frac().nan_to_num().any()) and not data.train.soft_labels


def _repaired(data: ConceptData, backbone: str, soft: bool, bounded: bool) -> dict[str, Tensor]:
    groups = [None if s.groups is None else s.groups.tolist() for s in (data.train, data.val)]
    first = data.train.inputs[:1]  # The same images may be seen at another size or precision.
    labelled = data.concept_names, data.train.identity(), data.val.identity()
    key = digest(labelled, groups, tensor_digest(first), backbone, soft, bounded)
    if key not in _LATEST:
        mended, _ = repair(data, backbone=backbone, soft=soft, bounded=bounded, progress=False)
        while sum(each["train"].numel() for each in _LATEST.values()) > KEPT_LABELS:
            del _LATEST[next(iter(_LATEST))]
        _LATEST[key] = {name: mended.splits[name].concepts for name in ("train", "val")}
    return {name: labels.clone() for name, labels in _LATEST[key].items()}
