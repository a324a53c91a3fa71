"""The cells of an Excel workbook."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.text import as_text
from cpo_tutorial.data.tables.cells import Cells, Row, check_limit, find_table

CELLS = re.compile(rb"<((?:\w+:)?sheetData)>.*</\1>", re.DOTALL)
RANGES = re.compile(rb"""(?:mergeCell|hyperlink)\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_workbook(content: bytes, needed: Sequence[str], sheet: str | None) -> Cells:
    # Not calamine: it reads #DIV/0! and unsaved formulas as blanks, and allocates every empty cell.
    from openpyxl import load_workbook  # Takes a second, and most tables are text.

    def table(formulas: bool) -> Cells:
        book = load_workbook(io.BytesIO(content), read_only=True, data_only=not formulas)
        pages = {page.title: page for page in book.worksheets}
        if sheet is not None:
            check_name("sheet", sheet, pages)
        chosen = pages if sheet is None else [sheet]
        return find_table({n: _rows(pages[n], layout[n].merged_cells) for n in chosen}, needed)

    try:
        # openpyxl reports merged cells only if it holds a whole workbook, so it gets an empty copy.
        layout = load_workbook(_without_cells(content))
        shown, written = table(formulas=False), table(formulas=True)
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


def _without_cells(content: bytes) -> io.BytesIO:
    from openpyxl.worksheet.cell_range import CellRange

    copy, covered = io.BytesIO(), 0
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy, "w") as target:
        check_limit("bytes", sum(each.file_size for each in source.infolist()))
        for name in source.namelist():
            target.writestr(name, part := CELLS.sub(b"", source.read(name)))
            for size in (CellRange(each.decode()).size for each in RANGES.findall(part)):
                check_limit("merged cells", covered := covered + size["rows"] * size["columns"])
    return copy


def _rows(page: Any, merged: Any) -> Iterator[Row]:
    """A merged cell is stored in its first place only, and is read in all that it covers."""
    page.reset_dimensions()  # Some programs state them wrongly, and rows would be lost.
    places: dict[int, dict[int, int]] = {}
    for which, box in enumerate(merged):
        for number, column in box.cells:
            places.setdefault(number, {})[column] = which
    values: dict[int, str] = {}
    for number, cells in enumerate(page.iter_rows(values_only=True), 1):
        row = [as_text(value) for value in cells]
        for column, which in sorted(places.get(number, {}).items()):
            row += [""] * (column - len(row))
            row[column - 1] = values.setdefault(which, row[column - 1])
        yield row
