"""Features in a file. No file is ever unpickled."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_path
from cpo_tutorial.data.matrices import Features, as_features
from cpo_tutorial.data.tables.frames import FRAME_READERS, read_frame

READ = (".npy", ".npz", ".safetensors", *FRAME_READERS)
#: What each other kind of file is, and the expression that gives its numbers.
CONVERTED = {
    (".pt", ".pth", ".bin"): ("one of torch's", "torch.load({}, weights_only=True).float().cpu()"),
    (".pkl", ".pickle"): ("a pickle, which may run code", "pd.read_pickle({})"),
    (".joblib",): ("a pickle, which may run code", "joblib.load({})"),
    (".h5", ".hdf5"): ("an HDF5 file", "h5py.File({})['features'][:]"),
    (".mat",): ("a MATLAB file", "scipy.io.loadmat({})['features']"),
    (".csv", ".tsv", ".txt"): (
        "text, whose first row and column may be names or numbers",
        "pd.read_csv({}, sep=None, engine='python', header=0, index_col=None)",
    ),
}
FEATURE_SUFFIXES = (*READ, *(suffix for suffixes in CONVERTED for suffix in suffixes))


def read_features(
    path: str | Path,
    images: list[str] | None = None,
    columns: tuple[str, ...] | None = None,
    image_column: str = "image",
) -> Features:
    """A file's rows, with the names that it has for them.

    Args:
        images: Those to give, by name or, if the file has no names, in its own order.
        columns: As ``wanted`` in ``as_features``.
    """
    try:
        values, names = _stored(as_path(path), image_column)
        found = as_features(values, columns)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    count = len(found.values)
    if (expected := len(names if names is not None else images or found.values)) != count:
        raise InputError(f"{path} has {count:,} rows, for {expected:,} images.")
    if names is None:
        return found._replace(rows=None if images is None else pd.Index(images, dtype=object))
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        first = places.setdefault(name, place)
        if first != place and not torch.equal(found.values[first], found.values[place]):
            raise InputError(
                f"{path} has two different rows for {name!r}. Give each image a name of its own, "
                "such as its path."
            )
    images = images or names
    if absent := [name for name in images if name not in places]:
        raise InputError(f"{path} lacks {len(absent):,} of the images, such as {absent[0]!r}.")
    rows = found.values if images == names else found.values[[places[name] for name in images]]
    return Features(rows, found.columns, pd.Index(images, dtype=object))


def _stored(path: Path, image_column: str) -> tuple[Any, list[str] | None]:
    """The numbers, and the images' names if the file has them."""
    suffix = path.suffix.lower()
    for suffixes, (kind, numbers) in CONVERTED.items():
        if suffix in suffixes:
            line = f"np.save('features.npy', {numbers.format(repr(str(path)))})"
            raise InputError(f"This file is {kind}. If you trust it, convert it with {line}.")
    if suffix in FRAME_READERS:
        frame = read_frame(path)
        frame = frame.set_index(image_column) if image_column in frame else frame
        is_named = frame.index.name == image_column or frame.index.dtype.kind not in "iu"
        return frame, [*map(str, frame.index)] if is_named else None
    try:
        stored = load_file(path) if suffix == ".safetensors" else np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored, None
        if len(stored) == 1:
            return next(iter(stored.values())), None
        if "features" in stored and "image" in stored:
            return stored["features"], np.asarray(stored["image"]).astype(str).tolist()
        cause = f"it holds {', '.join([*stored][:5])}"
        if "indices" in stored:
            cause = "it is sparse, so first take scipy.sparse.load_npz(file).toarray()"
    except (OSError, ValueError, EOFError, BadZipFile, SafetensorError) as error:
        is_pickled = "pickle" in str(error)
        cause = "it holds Python objects, which are not safe to load" if is_pickled else str(error)
    raise InputError(
        f"Cannot read the features ({cause}). Save them with np.save, or with "
        "np.savez(file, features=..., image=[str(name) for name in names])."
    )
