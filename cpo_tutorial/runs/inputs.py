"""From settings to the tensors that a model trains on: load, and prepare."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial.data.dataset import ConceptData, Origin, Split, inputs_identity
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles, naming_unreadable
from cpo_tutorial.data.marks import FeatureSplit
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.datasets import DATA_SETS
from cpo_tutorial.devices import best_device
from cpo_tutorial.errors import InputError, check_name, notice
from cpo_tutorial.files import as_path
from cpo_tutorial.models.backbones import GIVEN_FEATURES, SMALL_CNN, frozen_network, timm_config
from cpo_tutorial.runs.settings import LOADER_SETTINGS, Settings, make_settings
from cpo_tutorial.tables.options import TABLE_OPTIONS
from cpo_tutorial.tables.reader import is_table, load_table

Data = str | Path | pd.DataFrame | ConceptData


def settle(
    data: Data,
    given: dict[str, Any],
    root: str | Path | None = None,
    download: bool = False,
    progress: bool = False,
) -> tuple[Settings, ConceptData]:
    """The full settings, and the data as the model will see it, before any noise."""
    best_device()  # One that is not there is named before any data are read.
    if isinstance(data, ConceptData):
        if late := [name for name in LOADER_SETTINGS if name in given]:
            raise InputError(
                f"{late[0]} is an option of a loader, and {data.name} is loaded already. "
                "Give it to the loader or, for a table, edit the table."
            )
        settings = make_settings(data, **given)
    elif isinstance(data, pd.DataFrame):
        settings = make_settings(data="table", **given)
        data = load_data(settings, root, download, table=data)
    else:
        settings = make_settings(data=data, **given)
        data = load_data(settings, root, download)
    if unused := settings.unused_options():
        notice(f"{unused[0]} has no effect, since the loss {settings.loss!r} has no such option.")
    return settings, prepare_inputs(data, settings, progress)


def load_data(
    settings: Settings,
    root: str | Path | None = None,
    download: bool = False,
    table: Path | pd.DataFrame | None = None,
) -> ConceptData:
    """The data set or table that the settings name, or ``table`` in its place."""
    options = {name: getattr(settings, name) for name in LOADER_SETTINGS}
    options = {name: value for name, value in options.items() if value != getattr(Settings, name)}
    options |= {name: value for name, value in [("root", root), ("download", download)] if value}
    loader: Callable[..., ConceptData] = load_table
    if table is not None or is_table(settings.data):
        options["source"] = as_path(settings.data) if table is None else table
        options.pop("download", None)  # It is there already.
    else:
        check_name("data set", settings.data, [*DATA_SETS, "TABLE.csv"])
        loader = DATA_SETS[settings.data]
    taken = {*inspect.signature(loader).parameters, *TABLE_OPTIONS * (loader is load_table)}
    if unknown := sorted(options.keys() - taken):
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
    has_features = data.train.inputs.ndim == 2
    if has_features != (settings.backbone == GIVEN_FEATURES):
        held = "features, not images" if has_features else "images, not features"
        raise InputError(f"{data.name} holds {held}. Leave the backbone out, or choose another.")
    if has_features:
        return data
    size, output = _image_size(data, settings), None if as_pixels else settings.cached_output

    def prepare(split: Split) -> Split:
        images = split.inputs
        if isinstance(images, ImageFiles):
            images = images.framed(size, whole=data.image_size is not None)
            if not output:
                images = cached_pixels(images, progress, settings.augment and split is data.train)
        split = replace(split, inputs=images)
        if not output:
            return split
        network = (settings.backbone, size, output)
        features = cached_features(
            images, frozen_network(*network), best_device(), progress, settings.precision
        )
        origin = Origin(inputs_identity(images), split.centre_crop, network)
        return FeatureSplit(**vars(replace(split, inputs=features, origin=origin)), images=split)

    with naming_unreadable(*(split.inputs for split in data.splits.values())):
        return replace(data.map_splits(prepare), image_size=size)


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
