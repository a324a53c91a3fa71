"""From settings to the tensors that a model trains on: load, and prepare."""

import inspect
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from cpo_tutorial.data.dataset import ConceptData, Origin, Split, inputs_identity
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import CENTRE_CROP, ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.datasets import DATA_SETS
from cpo_tutorial.devices import best_device
from cpo_tutorial.errors import InputError, check_name, notice
from cpo_tutorial.models.backbones import (
    GIVEN_FEATURES,
    POOLED,
    SMALL_CNN,
    TRUNK,
    frozen_network,
    timm_config,
)
from cpo_tutorial.runs.settings import Settings, make_settings
from cpo_tutorial.tables.reader import TABLE_OPTIONS, is_table, load_table

Data = str | Path | pd.DataFrame | ConceptData

LOADER_SETTINGS = ("classes", "labels", "individual")
#: The settings that ``load_data`` and ``prepare_inputs`` read.
DATA_SETTINGS = (
    *("data", *LOADER_SETTINGS, "hidden_groups"),
    *("backbone", "finetune", "last_stage", "image_size", "augment"),
)


@dataclass
class Source:
    """A data set that several runs share. Each form of it is made once, when first needed."""

    settings: Settings
    root: Path | None = None
    download: bool = False
    progress: bool = False

    @cached_property
    def loaded(self) -> ConceptData:
        return load_data(self.settings, self.root, self.download)

    @cached_property
    def prepared(self) -> ConceptData:
        return prepare_inputs(self.loaded, self.settings, self.progress)

    @cached_property
    def identity(self) -> str:
        """Changes when an image or a label does, but not when the folder moves."""
        return self.loaded.identity()


def settle(
    data: Data,
    given: dict[str, Any],
    root: str | Path | None = None,
    download: bool = False,
    progress: bool = False,
) -> tuple[Settings, ConceptData]:
    """The full settings, and the data as the model will see it, before any noise."""
    if misplaced := [name for name in TABLE_OPTIONS if name in given]:
        raise InputError(
            f"{misplaced[0]} is for reading a table: run(load_table(table, {misplaced[0]}=...))."
        )
    if isinstance(data, pd.DataFrame):
        data = load_table(data, root=root)
    if isinstance(data, str | Path):
        settings = make_settings(data=data, **given)
        data = load_data(settings, root, download)
    else:
        if late := [name for name in LOADER_SETTINGS if name in given]:
            raise InputError(
                f"{late[0]} is an option of the named data sets' loaders, and {data.name} is "
                "loaded already. Give it to the loader or, for a table, edit the table."
            )
        inputs = data.train.inputs
        if not isinstance(inputs, ImageFiles) and not given.get("finetune"):
            given = {"backbone": GIVEN_FEATURES if inputs.ndim == 2 else SMALL_CNN} | given
        settings = make_settings(data=data.name, **given)
    if unused := settings.unused_options():
        notice(f"{unused[0]} has no effect, since the loss {settings.loss!r} has no such option.")
    return settings, prepare_inputs(data, settings, progress)


def load_data(
    settings: Settings, root: str | Path | None = None, download: bool = False
) -> ConceptData:
    def own_table(root: str | Path | None = None) -> ConceptData:
        return load_table(settings.data, root=root)

    if not is_table(settings.data):
        check_name("data set", settings.data, [*DATA_SETS, "TABLE.csv"])
    loader = DATA_SETS.get(settings.data, own_table)
    options = {name: getattr(settings, name) for name in LOADER_SETTINGS}
    options |= {"root": root, "download": download or None}
    options = {name: value for name, value in options.items() if value is not None}
    if unknown := sorted(options.keys() - inspect.signature(loader).parameters):
        raise InputError(
            f"The data set {settings.data!r} takes no {unknown[0]}. Leave that out, or choose "
            "another data set."
        )
    return loader(**options)


def prepare_inputs(
    data: ConceptData, settings: Settings, progress: bool, as_pixels: bool = False
) -> ConceptData:
    """Turn image files into cached features or pixels, at the size that the model sees."""
    if settings.hidden_groups:
        data = data.without_groups(settings.hidden_groups)
    has_features = isinstance(data.train.inputs, Tensor) and data.train.inputs.ndim == 2
    if has_features != (settings.backbone == GIVEN_FEATURES):
        held = "features, not images" if has_features else "images, not features"
        raise InputError(f"{data.name} holds {held}. Leave the backbone out, or choose another.")
    if has_features:
        return data
    size = _image_size(data, settings)

    def prepare(split: Split) -> Split:
        augmented = settings.augment and split is data.train
        if isinstance(split.inputs, ImageFiles):
            keep = CENTRE_CROP if data.image_size is None else 1.0
            split = replace(split, inputs=replace(split.inputs, size=size, keep=keep))
        if (settings.frozen or settings.last_stage) and not as_pixels:
            return _as_features(split, settings, size, progress)
        if isinstance(split.inputs, ImageFiles):
            return replace(split, inputs=cached_pixels(split.inputs, progress, whole=augmented))
        return split

    return replace(data.map_splits(prepare), image_size=size)


def _as_features(split: Split, settings: Settings, size: int, progress: bool) -> Split:
    network = frozen_network(settings.backbone, size, TRUNK if settings.last_stage else POOLED)
    features = cached_features(split.inputs, network, best_device(), progress)
    origin = Origin(inputs_identity(split.inputs), split.centre_crop)
    return replace(split, inputs=features, origin=origin)


def _image_size(data: ConceptData, settings: Settings) -> int:
    if settings.image_size is not None:
        return settings.image_size
    if settings.backbone == SMALL_CNN:
        return data.image_size or 64
    config = timm_config(settings.backbone)
    native: int = config.input_size[-1]
    # A frozen network cannot adapt to small images, and runs only once.
    keep_small = settings.finetune and not config.fixed_input_size
    return (data.image_size or native) if keep_small else native
