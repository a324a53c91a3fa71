"""The cells of a data frame, or of a file, whose first bytes tell its format."""

import codecs
import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from cpo_tutorial.errors import InputError
from cpo_tutorial.tables.cells import Cells, Row, find_table
from cpo_tutorial.tables.limits import check_limit
from cpo_tutorial.tables.text import as_text
from cpo_tutorial.tables.workbook import read_workbook

XLSX_START, OLD_EXCEL_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_cells(source: Path | pd.DataFrame, needed: Sequence[str], sheet: str | None) -> Cells:
    if isinstance(source, pd.DataFrame):
        return find_table({"": _frame_rows(source)}, needed)
    try:
        check_limit("bytes", source.stat().st_size)
        content = source.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read it: {error.strerror}. Check the path.") from error
    if content.startswith(XLSX_START):
        return read_workbook(content, needed, sheet)
    if content.startswith(OLD_EXCEL_START):
        raise InputError("This is an old or a locked Excel file. Save it as plain .xlsx or CSV.")
    if sheet is not None:
        raise InputError("Only a workbook has sheets. Leave the sheet out.")
    encoding = _encoding(content)
    readings = {mark: _text_rows(content, encoding, mark) for mark in ",;\t"}
    return find_table(readings, needed, ragged=False)


def _encoding(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        with suppress(UnicodeDecodeError):
            content.decode(encoding)
            return encoding
    raise InputError("It is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8 CSV.")


def _text_rows(content: bytes, encoding: str, separator: str) -> Iterator[Row]:
    lines = io.TextIOWrapper(io.BytesIO(content.removesuffix(b"\x1a")), encoding, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for row in reader:
            if reader.line_num > start and _swallows_a_row(row, separator):
                raise csv.Error("a quoted cell runs into the row below")
            start = reader.line_num + 1
            yield row
    except csv.Error as error:
        raise InputError(f"Line {start}: {error}. Close its quotation mark.") from error


def _swallows_a_row(row: Row, separator: str) -> bool:
    """A stray quotation mark swallows the line end, and with it a whole row's separators."""
    several_lines = (cell for cell in row if "\n" in cell or "\r" in cell)
    return len(row) > 2 and any(cell.count(separator) >= len(row) - 1 for cell in several_lines)


def _frame_rows(frame: pd.DataFrame) -> Iterator[Row]:
    check_limit("rows", len(frame))
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    yield [as_text(name) for name in frame.columns]
    for row in frame.itertuples(index=False, name=None):
        yield [as_text(value) for value in row]
