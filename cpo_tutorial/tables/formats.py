"""The cells of a data frame, of a folder, or of a file, whose first bytes tell its format."""

import codecs
import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.parsers import expat

import pandas as pd

from cpo_tutorial.data.splitting import SPLIT_WORDS
from cpo_tutorial.errors import InputError, check_name, notice
from cpo_tutorial.tables.cells import Cells, Row, check_limit, find_table
from cpo_tutorial.tables.options import TableOptions
from cpo_tutorial.tables.text import key

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx", ".xlsm", ".xls")
XLSX_START, OLD_EXCEL_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


def read_cells(source: Path | pd.DataFrame, needed: Sequence[str], options: TableOptions) -> Cells:
    if isinstance(source, pd.DataFrame):
        return find_table({"": _frame_rows(source)}, needed)
    if source.is_dir():
        return _read_folder(source, needed, options)
    try:
        check_limit("bytes", source.stat().st_size)
        content = source.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read it: {error.strerror}. Check the path.") from error
    if content.startswith(XLSX_START):
        return _read_workbook(content, needed, options.sheet)
    if content.startswith(OLD_EXCEL_START):
        raise InputError("This is an old or a locked Excel file. Save it as plain .xlsx or CSV.")
    if options.sheet is not None:
        raise InputError("Only a workbook has sheets. Leave the sheet out.")
    encoding = _encoding(content, options.encoding)
    if encoding == "cp1252" and not options.encoding:
        notice(f"{source.name} is not UTF-8, so Windows-1252 is assumed. If not, give --encoding.")
    csv.field_size_limit(max(csv.field_size_limit(), len(content)))
    readings = {mark: _text_rows(content, encoding, mark) for mark in ",;\t"}
    return find_table(readings, needed, ragged=False)


def _read_folder(folder: Path, needed: Sequence[str], options: TableOptions) -> Cells:
    """A table for each split, which its name tells, as one table."""
    found = [
        (split, path)
        for path in sorted(folder.iterdir(), key=lambda path: path.name.lower())
        if path.suffix.lower() in SUFFIXES and not path.name.startswith((".", "~$"))
        for split in {SPLIT_WORDS.get(word) for word in re.split("[^a-z]", path.stem.lower())}
        if split
    ]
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


def _encoding(content: bytes, stated: str | None) -> str:
    if stated:
        encodings = ["utf-8-sig" if key(stated) in ("utf-8", "utf8") else stated]
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif b"\0" in content[:2]:
        encodings = ["utf-16-be" if content[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8-sig", "cp1252"]
    for encoding in encodings:
        with suppress(UnicodeError, LookupError):
            content.decode(encoding)
            return encoding
    tried = repr(stated) if stated else "UTF-8, UTF-16 or Windows-1252"
    raise InputError(f"It is not text in {tried}. Give its --encoding, or save it as UTF-8 CSV.")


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
    yield [_as_text(name) for name in frame.columns]
    for row in frame.itertuples(index=False, name=None):
        yield [_as_text(value) for value in row]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _read_workbook(content: bytes, needed: Sequence[str], sheet: str | None) -> Cells:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_limit("bytes", sum(each.file_size for each in archive.infolist()))
        shown = find_table(_sheets(content, sheet, formulas=False), needed)
        written = find_table(_sheets(content, sheet, formulas=True), needed)
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own.
        raise InputError(f"It is not a whole .xlsx file ({error}). Save it again.") from error
    for name, column in written.columns.items():
        formulas = [position for position, text in enumerate(column) if text.startswith("=")]
        results = dict(zip(shown.rows, shown.columns.get(name, []), strict=False))
        if formulas and not any(results.get(written.rows[position]) for position in formulas):
            remedy = "Open and save the workbook in a spreadsheet program, or paste it as values."
            raise written.fault(formulas[0], name, f"the formula has no saved result. {remedy}")
    return shown


def _sheets(content: bytes, sheet: str | None, formulas: bool) -> dict[str, Iterator[Row]]:
    # Not calamine: it reads #DIV/0! and unsaved formulas as blanks, and allocates every empty cell.
    from openpyxl.reader.excel import ExcelReader  # Takes a second, and most tables are text.

    reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=not formulas)
    reader.read()
    pages = {page.title: page for page in reader.wb.worksheets}
    if sheet is not None:
        check_name("sheet", sheet, pages)
    return {
        entry.name: _sheet_rows(pages[entry.name], zipfile.Path(reader.archive, link.target))
        for entry, link in reader.parser.find_sheets()
        if entry.name in pages and sheet in (None, entry.name)
    }


def _sheet_rows(page: Any, file: zipfile.Path) -> Iterator[Row]:
    """A merged cell is stored in its first place only, and is read in all that it covers."""
    page.reset_dimensions()  # Some programs state them wrongly, and rows would be lost.
    merged = _merged_places(file.read_bytes())
    values: dict[int, str] = {}
    for number, cells in enumerate(page.iter_rows(values_only=True), 1):
        row = [_as_text(value) for value in cells]
        for column, which in sorted(merged.get(number, {}).items()):
            row += [""] * (column - len(row))
            row[column - 1] = values.setdefault(which, row[column - 1])
        yield row


def _merged_places(xml: bytes) -> dict[int, dict[int, int]]:
    """By row and then column, a number for the merged cell that covers it."""
    from openpyxl.utils import range_boundaries

    # openpyxl reports merged cells only when it holds every cell of the workbook in memory.
    # We parse their list alone, which follows the cells, so that a limit is still met early.
    elements: list[dict[str, str]] = []
    if (end := xml.rfind(b"mergeCells>")) > 0:
        parser = expat.ParserCreate()
        parser.StartElementHandler = lambda _, attributes: elements.append(attributes)
        parser.Parse(xml[xml.rfind(b"<", 0, xml.rfind(b"mergeCells", 0, end)) : end])
    places: dict[int, dict[int, int]] = {}
    covered = 0
    boxes = (range_boundaries(element["ref"]) for element in elements[1:])
    for left, top, right, bottom in filter(all, boxes):
        covered += (right - left + 1) * (bottom - top + 1)
        check_limit("merged cells", covered)
        for row in range(top, bottom + 1):
            places.setdefault(row, {}).update(dict.fromkeys(range(left, right + 1), covered))
    return places
