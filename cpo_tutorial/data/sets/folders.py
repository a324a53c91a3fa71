"""Finding a data set's folder, and reading the lists in it."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_path, cache_folder
from cpo_tutorial.data.sets.download import Archive, fetch


def data_root(root: str | Path | None) -> Path:
    """``root`` if given, or else ``CPO_DATA``, or else ``data`` in the cache folder."""
    return as_path(root or os.environ.get("CPO_DATA") or cache_folder() / "data")


def find_folder(root: str | Path | None, archive: Archive, marker: str, download: bool) -> Path:
    """The folder that holds ``marker``: the root itself, or the archive's folder in it."""
    start = data_root(root)
    above = start.parent if start.name == archive.folder else start
    own = above / archive.folder
    for folder in (start / archive.folder, start):
        if (folder / marker).exists():
            return folder
    if own.is_dir() and any(own.iterdir()):
        raise InputError(f"{own} is incomplete: it has no {marker}. Unpack the archive again.")
    if not download:
        raise InputError(
            f"There is no {archive.folder} in {start}. Point --root or CPO_DATA at it, or add "
            f"--download to fetch it ({archive.size / 1e9:.1f} GB)."
        )
    if own.is_dir():
        own.rmdir()
    fetch(archive, above)
    return own


def read_list(path: Path, shape: tuple[int, int] | None = None, **options: Any) -> pd.DataFrame:
    """A text file of columns with spaces between them, no header and no gaps."""
    try:
        table = pd.read_csv(path, **{"sep": r"\s+", "header": None, **options})
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing. Unpack the archive again.") from error
    except ValueError as error:
        raise damaged(path, str(error).strip()) from error
    if table.empty:
        raise damaged(path, "it has no rows")
    if (gaps := table.isna().any(axis=1)).any():
        raise damaged(path, f"row {int(gaps.argmax()) + 1} is short or has a gap")
    if shape not in (None, table.shape):
        raise damaged(path, f"its rows and columns number {table.shape}, and not {shape}")
    return table


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path} is damaged or cut off: {cause}. Unpack the archive again.")


def class_count(classes: int | None, available: int) -> int:
    """How many classes to keep, when the user asks for the first ``classes``."""
    if classes is not None and not 2 <= classes <= available:
        raise InputError(f"classes must be from 2 to {available}, not {classes}.")
    return classes or available
