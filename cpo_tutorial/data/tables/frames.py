"""Files that pandas reads in one call, and those that we name and do not read."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial._support.errors import InputError

_read_json: Any = partial(pd.read_json, dtype=False, convert_dates=False, encoding="utf-8-sig")
FRAME_READERS: dict[str, tuple[str, Callable[[Path], pd.DataFrame]]] = {
    **dict.fromkeys([".parquet", ".pq"], ("Parquet", pd.read_parquet)),
    **dict.fromkeys([".feather", ".arrow"], ("Feather", pd.read_feather)),
    ".json": ("JSON", _read_json),
    **dict.fromkeys([".jsonl", ".ndjson"], ("JSON Lines", partial(_read_json, lines=True))),
    ".dta": ("Stata", pd.read_stata),
}
#: These may run code, or need a library that few have. Each has pandas' reader for it.
UNREAD = {
    **dict.fromkeys([".pkl", ".pickle"], ("a pickle, which may run code", "read_pickle")),
    **dict.fromkeys([".h5", ".hdf5"], ("an HDF5 file, which may hold pickles", "read_hdf")),
    ".ods": ("an OpenDocument sheet", "read_excel"),
    ".xlsb": ("a binary Excel workbook", "read_excel"),
    ".sav": ("an SPSS file", "read_spss"),
}


def read_frame(path: Path) -> pd.DataFrame:
    if (suffix := path.suffix.lower()) in UNREAD:
        kind, reader = UNREAD[suffix]
        line = f"pd.{reader}({str(path)!r}).to_csv('table.csv')"
        raise InputError(f"This is {kind}. If you trust it, convert it with {line}.")
    kind, read = FRAME_READERS[suffix]
    try:
        return read(path)
    except ImportError as error:
        raise InputError(f"To read {kind}, run pip install pyarrow.") from error
    except MemoryError:
        raise
    except Exception as error:  # Each reader has its own.
        raise InputError(f"It cannot be read as {kind} ({error}). Save it again.") from error
