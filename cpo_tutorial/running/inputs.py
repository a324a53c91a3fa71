"""From what a user gives to resolved settings, and to the tensors that a model trains on."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial._support.devices import best_device
from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial._support.files import as_path
from cpo_tutorial.data.dataset import ConceptData, Origin, Split, inputs_identity
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import CENTRE_CROP, ImageFiles, naming_unreadable
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.data.sets import DATA_SETS
from cpo_tutorial.data.tables.options import TABLE_OPTIONS
from cpo_tutorial.data.tables.reader import is_table, load_table
from cpo_tutorial.models.backbones import GIVEN_FEATURES, POOLED, frozen_network, try_backbone
from cpo_tutorial.running.defaults import make_settings, resolved
from cpo_tutorial.running.settings import LOADER_SETTINGS, Settings

Data = str | Path | pd.DataFrame | ConceptData


def resolve(
    data: Data,
    given: dict[str, Any],
    root: str | Path | None = None,
    download: bool = False,
    progress: bool = False,
    kept: dict[str, Any] | None = None,
) -> "Source":
    """Find the data, and give every setting its value. Nothing later changes one.

    Args:
        kept: The defaults that a stored run took. They go before today's.
    """
    best_device()  # One that is not there is named before any data are read.
    if isinstance(data, ConceptData):
        if late := [name for name in LOADER_SETTINGS if name in given]:
            raise InputError(
                f"{late[0]} is an option of a loader, and {data.name} is loaded already. "
                "Give it to the loader or, for a table, edit the table."
            )
        settings = make_settings(data, **given)
        kept = _not_given(kept or {}, settings)
        # A stored run keeps the split that it had.
        was: Any = kept.get("split_by", settings.split_by)
        loaded = data.redrawn(was) if data.redrawn and was != settings.split_by else data
    else:
        table = data if isinstance(data, pd.DataFrame) else None
        settings = make_settings(**given | {"data": data if table is None else "table"})
        kept = _not_given(kept or {}, settings)
        reading = {name: kept[name] for name in LOADER_SETTINGS if name in kept}
        loaded = load_data(replace(settings, **reading), root, download, table)
    if unused := settings.unused_options():
        notice(f"{unused[0]} has no effect, since the loss {settings.loss!r} has no such option.")
    return Source(_keeping(resolved(settings, loaded), kept), loaded, progress)


def _not_given(kept: dict[str, Any], settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in kept.items() if name not in settings.given}


def _keeping(today: Settings, kept: dict[str, Any]) -> Settings:
    settings = replace(today, **kept)
    if changed := [n for n in kept if getattr(today, n) != getattr(settings, n)]:
        said = ", ".join(f"{name}={kept[name]!r}" for name in changed)
        notice(f"The run in this folder keeps the defaults that it began with: {said}.")
    return settings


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
        options.pop("split_by", None)  # Its splits are fixed.
    taken = set(inspect.signature(loader).parameters)
    if loader is load_table:
        taken.update(TABLE_OPTIONS)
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
    size = settings.image_size or 0
    try_backbone(settings.backbone, size, settings.pretrained, settings.cached_output)
    output = None if as_pixels else settings.cached_output

    def prepare(split: Split) -> Split:
        images = split.inputs
        if isinstance(images, ImageFiles):
            margin = 1.0 if data.image_size or images.boxes else CENTRE_CROP
            images = images.as_seen(size, None if settings.whole_image else margin)
            if not output:
                whole = settings.augment and not settings.gentle_crops and split is data.train
                images = cached_pixels(images, progress, whole)
        split = replace(split, inputs=images)
        return as_features(split, settings, output, progress) if output else split

    with naming_unreadable(*(split.inputs for split in data.splits.values())):
        return replace(data.map_splits(prepare), image_size=size)


def as_features(split: Split, settings: Settings, output: str, progress: bool) -> Split:
    """With the frozen backbone's ``output`` in place of the images."""
    part, images = (settings.backbone, settings.image_size or 0, output), split.images
    network = frozen_network(*part, settings.bfloat16_features and output == POOLED)
    features = cached_features(images, network, best_device(), progress, settings.precision)
    return replace(split, inputs=features, origin=Origin(inputs_identity(images), images, part))


@dataclass(eq=False)
class Source:
    """A data set that runs may share, with the resolved settings that say how it is seen."""

    settings: Settings
    loaded: ConceptData
    progress: bool = False

    @cached_property
    def prepared(self) -> ConceptData:
        """As a model sees it, before any noise. Features are computed when first needed."""
        return prepare_inputs(self.loaded, self.settings, self.progress)

    @cached_property
    def identity(self) -> str:
        """Changes when an image or a label does, but not when the folder moves."""
        return self.loaded.identity()
