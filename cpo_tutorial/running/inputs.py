"""From settings to the tensors that a model trains on: load, and prepare."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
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
from cpo_tutorial.models.backbones import (
    GIVEN_FEATURES,
    frozen_network,
)
from cpo_tutorial.running.defaults import make_settings, resolved
from cpo_tutorial.running.settings import LOADER_SETTINGS, Settings

Data = str | Path | pd.DataFrame | ConceptData


def settle(
    data: Data,
    given: dict[str, Any],
    root: str | Path | None = None,
    download: bool = False,
    progress: bool = False,
    kept: dict[str, Any] | None = None,
) -> tuple[Settings, ConceptData]:
    """The resolved settings, and the data as the model will see it, before any noise.

    Args:
        kept: The defaults that a stored run took. They go before today's.
    """
    best_device()  # One that is not there is named before any data are read.
    loaded = data if isinstance(data, ConceptData) else None
    table = data if isinstance(data, pd.DataFrame) else None
    if not loaded:
        given = given | {"data": data if table is None else "table"}
    elif late := [name for name in LOADER_SETTINGS if name in given]:
        raise InputError(
            f"{late[0]} is an option of a loader, and {loaded.name} is loaded already. "
            "Give it to the loader or, for a table, edit the table."
        )
    settings = make_settings(loaded, **given)
    kept = {name: value for name, value in (kept or {}).items() if name not in settings.given}
    if loaded is None:
        reading = {name: kept[name] for name in LOADER_SETTINGS if name in kept}
        loaded = load_data(replace(settings, **reading), root, download, table)
    elif loaded.by_row and kept.get("split_by") == "row":
        loaded = loaded.by_row()
    if unused := settings.unused_options():
        notice(f"{unused[0]} has no effect, since the loss {settings.loss!r} has no such option.")
    settings = _keeping(resolved(settings, loaded), kept)
    return settings, prepare_inputs(loaded, settings, progress)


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
    size = resolved(settings, data).image_size or 0
    output = None if as_pixels else settings.cached_output

    def prepare(split: Split) -> Split:
        images = split.inputs
        if isinstance(images, ImageFiles):
            margin = 1.0 if data.image_size or images.boxes else CENTRE_CROP
            images = images.as_seen(size, None if settings.whole_image else margin)
            if not output:
                images = cached_pixels(images, progress, settings.augment and split is data.train)
        if not output:
            return replace(split, inputs=images)
        network = (settings.backbone, size, output)
        features = cached_features(
            images, frozen_network(*network), best_device(), progress, settings.precision
        )
        origin = Origin(inputs_identity(images), images, network)
        return replace(split, inputs=features, origin=origin)

    with naming_unreadable(*(split.inputs for split in data.splits.values())):
        return replace(data.map_splits(prepare), image_size=size)


@dataclass(eq=False)
class Source:
    """A data set that several runs share. Each form of it is made once, when first needed.

    Attributes:
        table: Where the settings' table was found, if they name one.
        identity: Changes when an image or a label does, but not when the folder moves.
    """

    settings: Settings
    root: Path | None
    table: Path | None
    identity: str = ""
    download: bool = False
    progress: bool = False

    @cached_property
    def loaded(self) -> ConceptData:
        data = load_data(self.settings, self.root, self.download, self.table)
        if self.identity and self.identity != data.identity():
            raise InputError(f"A worker's copy of {data.name} differs. Give all the same files.")
        self.identity = data.identity()
        return data

    @cached_property
    def prepared(self) -> ConceptData:
        return prepare_inputs(self.loaded, self.settings, self.progress)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is sent only the name, and loads the data once for all its jobs."""
        return _in_this_process, (self.settings, self.root, self.table, self.identity)


@lru_cache(maxsize=4)
def _in_this_process(*name: Any) -> Source:
    return Source(*name)
