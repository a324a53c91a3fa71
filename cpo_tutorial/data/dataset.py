"""The one data set type: images or features, with concept labels and classes."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cpo_tutorial._support.devices import has_room, send
from cpo_tutorial._support.errors import InputError, check_labels, check_name, check_same_shape
from cpo_tutorial._support.files import digest, tensor_digest
from cpo_tutorial.data.answers import Answers, hardened
from cpo_tutorial.data.augmentation import jitter, random_crops
from cpo_tutorial.data.copies import row_hashes
from cpo_tutorial.data.crops import Strip
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.matrices import as_features, column_order

Inputs = Tensor | ImageFiles
ROW_BY_ROW = (
    *("inputs", "concepts", "classes", "certainty", "masks"),
    *("answers", "ids", "groups", "reviewed"),
)


class Origin(NamedTuple):
    """Where cached features came from."""

    #: The features cannot identify their images: their last digits differ between machines.
    identity: str
    images: Inputs
    #: The frozen network's name, image size and output.
    network: tuple[str, int, str]


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    classes: Tensor
    #: Each image's row in its split, on the host.
    rows: Tensor | None = None


class Names(NamedTuple):
    concepts: tuple[str, ...]
    classes: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """The training, validation or test part of a data set.

    Attributes:
        inputs: uint8 images ``(n, 3, height, width)``, features ``(n, width)``, or files
            that are read when they are indexed.
        concepts: Concept labels, each 0, 1 or NaN, ``(n, concepts)``.
        classes: Class numbers from 0, ``(n,)``.
        certainty: How sure each label is, from 1 to 4, ``(n, concepts)``, where known.
        masks: For drawn images, the part that each pixel shows, ``(n, height, width)``.
        origin: For cached features, the images that they came from.
        names: Of the concepts and classes. A data set gives its own to its splits, and a model
            that numbers them in another way is matched to them by name.
        soft_labels: Whether labels may lie between 0 and 1. Training then takes them as they
            are, and scores take them rounded.
        answers: Where raters or certainties are known, the answers behind each label.
        ids: What the user calls each row, such as its image's name in a table.
        groups: For each row, the patient or the like whose rows belong together, where known.
        feature_names: Of the columns of features, if they have names. A model stores them.
        reviewed: An expert's answers, and NaN elsewhere, ``(n, concepts)``. A repair trusts them.
    """

    inputs: Inputs
    concepts: Tensor
    classes: Tensor
    certainty: Tensor | None = None
    masks: Tensor | None = None
    origin: Origin | None = None
    names: Names | None = None
    soft_labels: bool = False
    answers: Answers | None = None
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    feature_names: tuple[str, ...] = ()
    reviewed: Tensor | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.inputs, ImageFiles) and not _is_ready(self.inputs):
            found = as_features(self.inputs)
            object.__setattr__(self, "feature_names", self.feature_names or found.columns)
            object.__setattr__(self, "inputs", found.values)
        rows = len(self.inputs)
        if self.concepts.ndim != 2 or (len(self.concepts), *self.classes.shape) != (rows,) * 2:
            raise InputError(
                f"{rows} inputs need concepts ({rows}, k) and classes ({rows},), but got "
                f"{tuple(self.concepts.shape)} and {tuple(self.classes.shape)}."
            )
        if self.classes.is_floating_point():
            raise InputError("Classes must be whole numbers. Convert them with .long().")
        check_labels(self.concepts, self.soft_labels)
        if self.reviewed is not None:
            check_same_shape(concepts=self.concepts, reviewed=self.reviewed)
            check_labels(self.reviewed)
        object.__setattr__(self, "concepts", self.concepts.float().cpu())
        object.__setattr__(self, "classes", self.classes.long().cpu())
        if self.names and len(self.names.concepts) != self.concepts.shape[1]:
            object.__setattr__(self, "names", None)  # A copy was given other columns.

    def __len__(self) -> int:
        return len(self.classes)

    def __repr__(self) -> str:
        return f"Split({len(self)} images, {self.concepts.shape[1]} concepts)"

    @property
    def holds_images(self) -> bool:
        """Whether the inputs are images, and not features."""
        return (self.inputs.ndim, self.inputs.dtype) == (4, torch.uint8)

    @property
    def images(self) -> Inputs:
        """The inputs or, for cached features, the images that gave them."""
        return self.origin.images if self.origin else self.inputs

    def hashes(self) -> list[str]:
        """Of each image's bytes, to know it again whatever its name or row."""
        if isinstance(images := self.images, ImageFiles):
            return images.hashes()
        return row_hashes(images)

    def identity(self) -> list[object]:
        """Changes when an image or a label does, but not when the folder moves."""
        parts = (
            self.concepts,
            self.classes,
            self.certainty,
            *(self.answers or ())[:3],
            self.reviewed,
        )
        labels = [each for each in parts if isinstance(each, Tensor)]
        images = self.origin.identity if self.origin else inputs_identity(self.inputs)
        return [tensor_digest(*labels), images]

    def take(self, rows: Tensor | slice) -> "Split":
        """The chosen rows, as a new split."""
        if origin := self.origin:
            chosen = torch.arange(len(self))[rows].tolist()
            identity = digest(origin.identity, chosen)
            origin = Origin(identity, _take(origin.images, rows), origin.network)
        parts = {name: getattr(self, name) for name in ROW_BY_ROW}
        taken = {name: _take(part, rows) for name, part in parts.items() if part is not None}
        return self._with(**taken, origin=origin)

    def _with(self, **parts: Any) -> "Split":
        """Like ``replace``, for parts that need no new check. Checking large features is slow."""
        changed = copy(self)
        vars(changed).update(parts)
        return changed

    def on(self, device: torch.device) -> "Split":
        """With its inputs on a GPU, if that has room. Otherwise each batch is sent in its turn."""
        if isinstance(self.inputs, ImageFiles):
            return replace(self, inputs=self.inputs.on(device))
        fits = has_room(device, self.inputs.nbytes)
        return replace(self, inputs=self.inputs.to(device)) if fits else self

    def batches(
        self,
        size: int,
        device: torch.device,
        random: dict[str, torch.Generator],
        crop_to: int | None = None,
        gentle: bool = False,
        rotation: float = 0.0,
    ) -> Iterator[Batch]:
        """One epoch. With ``crop_to`` the images are augmented. Nothing here waits for a GPU."""
        order = torch.randperm(len(self), generator=random["batches"])
        parts = (order, self.concepts.index_select(0, order), self.classes[order])
        # Batches of nearly equal size: a last batch of one would break batch normalisation.
        count = math.ceil(len(self) / size)
        for rows, labels, classes in zip(*(p.tensor_split(count) for p in parts), strict=True):
            if crop_to:
                images, lots = self._to_crop(rows, device, gentle), random["augmentation"]
                inputs = jitter(random_crops(images, crop_to, lots, gentle), lots, rotation)
            else:
                inputs = self._inputs(rows, device)
            yield Batch(inputs, send(labels, device), send(classes, device), rows)

    def _inputs(self, rows: Tensor, device: torch.device) -> Tensor:
        if isinstance(self.inputs, ImageFiles):
            return send(self.inputs[rows], device)
        rows = send(rows, self.inputs.device)
        is_table = self.inputs.ndim == 2  # index_select is faster, but loses an image's layout.
        return send(self.inputs.index_select(0, rows) if is_table else self.inputs[rows], device)

    def _to_crop(self, rows: Tensor, device: torch.device, gentle: bool) -> Strip:
        """Gentle crops are cut from the square that the model is tested on."""
        if gentle or isinstance(self.inputs, Tensor):
            return Strip.of(self._inputs(rows, device))
        pixels, places = self.inputs.uncropped(rows)
        return Strip(send(pixels, device), places)

    def with_features(self, names: tuple[str, ...]) -> "Split":
        """With its columns of features matched to these names, where both sides have names."""
        if not isinstance(inputs := self.inputs, Tensor) or names == self.feature_names:
            return self
        order = column_order(self.feature_names, names, inputs.shape[1])
        return replace(self, inputs=inputs[:, order] if order else inputs, feature_names=names)

    def relabelled(self, labels: Tensor) -> "Split":
        """With other labels, for which the answers behind the old ones do not speak."""
        same = torch.equal(labels.nan_to_num(-1), self.concepts.nan_to_num(-1))
        return self if same else replace(self, concepts=labels, answers=None)

    @property
    def has_labels(self) -> Tensor:
        """Which rows have a known concept label, and so can be corrected."""
        return self.concepts.isfinite().any(1)

    def hardened(self) -> "Split":
        """With soft labels rounded. One of exactly a half is unknown."""
        if not self.soft_labels:
            return self
        return replace(self, concepts=hardened(self.concepts), soft_labels=False)


@dataclass(frozen=True, eq=False, repr=False)
class ConceptData:
    """A data set in three splits.

    Attributes:
        concept_names: Concepts named ``group::value`` form groups. Any other is alone in its.
        label_source: Where the concept labels came from. Every result repeats it.
        image_size: The side, in pixels, that the images are meant to be used at, if any.
            Such images are taken to be framed already, and are not cropped.
        loaded_with: Options of the loader, for a run to keep among its settings.
    """

    name: str
    train: Split
    val: Split
    test: Split
    concept_names: tuple[str, ...]
    class_names: tuple[str, ...]
    label_source: str = "given"
    image_size: int | None = None
    loaded_with: tuple[tuple[str, Any], ...] = ()
    #: Gives a drawn data set as another ``split_by`` would. A changed copy has none.
    redrawn: "Callable[[str], ConceptData] | None" = field(default=None, init=False)

    def __post_init__(self) -> None:
        names = Names(tuple(self.concept_names), tuple(self.class_names))
        for name, split in self.splits.items():
            if len(split) == 0:
                raise InputError(f"The {name} split of {self.name} is empty. Use more images.")
            if split.concepts.shape[1] != len(self.concept_names):
                raise InputError(
                    f"The {name} split has {split.concepts.shape[1]} concepts, but there are "
                    f"{len(self.concept_names)} concept names. Give one name for each."
                )
            if split.classes.min() < 0 or split.classes.max() >= len(self.class_names):
                raise InputError(
                    f"The {name} split has a class outside 0 to {len(self.class_names) - 1}. "
                    "Number the classes from 0, in the order of class_names."
                )
            if split.feature_names != self.train.feature_names:
                split = split.with_features(self.train.feature_names)
                object.__setattr__(self, name, split)
            if split.names != names:
                object.__setattr__(self, name, split._with(names=names))

    def __repr__(self) -> str:
        return (
            f"{self.name}: {len(self.class_names)} classes, {len(self.concept_names)} concepts "
            f"in {len(self.group_names)} groups, labels: {self.label_source}\n"
            f"{len(self.train)} training, {len(self.val)} validation "
            f"and {len(self.test)} test images"
        )

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def group_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(group_of, self.concept_names)))

    @property
    def groups(self) -> Tensor:
        """The group number of each concept, ``(concepts,)``."""
        return group_numbers(self.concept_names)

    def identity(self) -> str:
        return digest(self.concept_names, [split.identity() for split in self.splits.values()])

    def map_splits(self, change: Callable[[Split], Split]) -> "ConceptData":
        return replace(self, train=change(self.train), val=change(self.val), test=change(self.test))

    def without_groups(self, hidden: Iterable[str]) -> "ConceptData":
        """The same images and classes, with no concepts for the named groups."""
        hidden = tuple(hidden)
        for group in hidden:
            check_name("concept group", group, self.group_names)
        kept = [i for i, name in enumerate(self.concept_names) if group_of(name) not in hidden]
        if not kept:
            raise InputError("Every concept group is hidden. Leave at least one.")

        def narrow(split: Split) -> Split:
            parts = {name: getattr(split, name) for name in ("concepts", "certainty", "reviewed")}
            columns = {name: part[:, kept] for name, part in parts.items() if part is not None}
            answers = split.answers and split.answers.take((slice(None), kept))
            return replace(split, **columns, answers=answers)

        train, val, test = map(narrow, self.splits.values())
        names = tuple(self.concept_names[i] for i in kept)
        return replace(self, train=train, val=val, test=test, concept_names=names)


def _is_ready(inputs: Any) -> bool:
    """Features are checked whenever a split is made, unless that would wait for a GPU."""
    if not isinstance(inputs, Tensor) or inputs.layout != torch.strided or inputs.requires_grad:
        return False
    return inputs.ndim != 2 or not inputs.is_cpu or bool(inputs.sum(1).isfinite().all())


def _take(part: Any, rows: Tensor | slice) -> Any:
    if isinstance(part, np.ndarray):
        return part[torch.arange(len(part))[rows].numpy()]
    return part[rows] if isinstance(part, Tensor) else part.take(rows)


def inputs_identity(inputs: Inputs) -> str:
    return inputs.identity() if isinstance(inputs, ImageFiles) else tensor_digest(inputs)


def group_of(concept_name: str) -> str:
    return concept_name.partition("::")[0]


def group_numbers(concept_names: Sequence[str]) -> Tensor:
    numbers: dict[str, int] = {}
    return torch.tensor([numbers.setdefault(group_of(n), len(numbers)) for n in concept_names])
