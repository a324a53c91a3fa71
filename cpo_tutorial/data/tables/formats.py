"""The cells of a data frame, of a folder, or of a file, whose first bytes tell its format."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.text import as_text, key
from cpo_tutorial.data.splitting import SPLIT_WORDS
from cpo_tutorial.data.tables.cells import Cells, Row, check_limit, find_table
from cpo_tutorial.data.tables.frames import FRAME_READERS, UNREAD, read_frame
from cpo_tutorial.data.tables.options import TableOptions
from cpo_tutorial.data.tables.workbooks import read_workbook

SPREADSHEETS = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls")
SUFFIXES = (*SPREADSHEETS, *FRAME_READERS, *UNREAD)
XLSX_START, OLD_EXCEL_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
BYTE_ORDER_MARKS = {b"\xef\xbb": "utf-8-sig", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}


def read_cells(source: Path | pd.DataFrame, needed: Sequence[str], options: TableOptions) -> Cells:
    if isinstance(source, pd.DataFrame):
        return find_table({"": _frame_rows(source)}, needed)
    if source.is_dir():
        return _read_folder(source, needed, options)
    try:
        check_limit("bytes", size := source.stat().st_size)
        with source.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"Cannot read it: {error.strerror}. Check the path.") from error
    if source.suffix.lower() in (*FRAME_READERS, *UNREAD):
        return read_cells(read_frame(source), needed, options)
    if start == XLSX_START:
        return read_workbook(source.read_bytes(), needed, options.sheet)
    if start == OLD_EXCEL_START:
        raise InputError("This is an old or a locked Excel file. Save it as plain .xlsx or CSV.")
    if options.sheet is not None:
        raise InputError("Only a workbook has sheets. Leave the sheet out.")
    csv.field_size_limit(max(csv.field_size_limit(), size))
    encoding = BYTE_ORDER_MARKS.get(start[:2], options.encoding or "utf-8")
    try:
        readings = {mark: _text_rows(source, encoding, mark) for mark in ",;\t"}
        return find_table(readings, needed, ragged=False)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"It is not text in {encoding!r}. Give its --encoding, or save it as UTF-8 CSV. "
            "A table from Excel on a Western computer most likely needs --encoding cp1252."
        ) from error


def _read_folder(folder: Path, needed: Sequence[str], options: TableOptions) -> Cells:
    """A table for each split, which its name tells, as one table."""
    found = [
        (split, path)
        for path in sorted(folder.iterdir(), key=lambda path: path.name.lower())
        if path.suffix.lower() in SUFFIXES and not path.name.startswith((".", "~$"))
        for split in {SPLIT_WORDS.get(word) for word in re.split("[^a-z]", path.stem.lower())}
        if split
    ]
    found = [each for each in found if each[1].suffix.lower() in SPREADSHEETS] or found
    files = dict(found)
    if "train" not in files or not len(files) == len(found) == len({*files.values()}):
        raise InputError(
            "This is a folder. Name one table, or a folder with one table for each split, such as "
            f"train.csv, val.csv and test.csv. It has {[path.name for _, path in found]}."
        )
    whole, ignored = Cells({}, [], []), {*map(key, options.ignore_columns)}
    for split in (name for name in ("train", "val", "test") if name in files):
        try:
            part = read_cells(path := files[split], needed, options)
        except InputError as error:
            raise InputError(f"{path.name}: {error}") from error
        names = {key(name): name for name in [*part.columns, *whole.columns]}
        columns = {names[key(name)]: texts for name, texts in part.columns.items()}
        if not any(columns.get(name := names.get("split", "split"), ())):
            columns[name] = [split] * len(part.rows)
            whole.notes.append(f"{path.name} is read as {split}.")
        for name in columns | whole.columns:
            in_one_only = whole.rows and (name in columns) != (name in whole.columns)
            if in_one_only and key(name) not in ignored:
                both = f"{files['train'].name} and {path.name}"
                raise InputError(f"Of {both}, one lacks {name!r}. Add it, or --ignore-columns.")
            earlier = whole.columns.setdefault(name, [""] * len(whole.rows))
            earlier += columns.get(name, [""] * len(part.rows))
        whole.rows.extend(f"{row} of {path.name}" for row in part.rows)
        whole.notes.extend(f"{path.name}: {note}" for note in part.notes)
    return whole


def _text_rows(path: Path, encoding: str, separator: str) -> Iterator[Row]:
    with path.open(encoding=encoding, newline="") as file:
        lines, start = (line.removesuffix("\x1a") for line in file), 1
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        for row in reader:
            if reader.line_num > start and _swallows_a_row(row, separator):
                problem = "a quoted cell runs into the row below. Close its quotation mark."
                raise InputError(f"Line {start}: {problem}")
            start = reader.line_num + 1
            yield row


def _swallows_a_row(row: Row, separator: str) -> bool:
    """A stray quotation mark swallows line ends, and with each a whole row's separators."""
    for cell in row if len(row) > 2 else ():
        ends, rows = len(re.findall(r"[\r\n]+", cell)), cell.count(separator) / (len(row) - 1)
        if ends and rows and rows in (ends, ends - 1):  # The file's last line end begins no row.
            return True
    return False


def _frame_rows(frame: pd.DataFrame) -> Iterator[Row]:
    check_limit("rows", len(frame))
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    yield [as_text(name) for name in frame.columns]
    for row in frame.itertuples(index=False, name=None):
        yield [as_text(value) for value in row]
