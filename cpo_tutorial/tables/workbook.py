"""The cells of an .xlsx workbook, as a spreadsheet shows them."""

import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

from cpo_tutorial.errors import InputError, check_name
from cpo_tutorial.tables.cells import Cells, Row, find_table
from cpo_tutorial.tables.limits import check_limit
from cpo_tutorial.tables.text import as_text

Place = tuple[int, int]

_MERGED_RANGE = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


def read_workbook(content: bytes, needed: Sequence[str], sheet: str | None) -> Cells:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_limit("bytes", sum(each.file_size for each in archive.infolist()))
        shown = _read(content, needed, sheet, formulas=False)
        written = _read(content, needed, sheet, formulas=True)
    except InputError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have their own.
        raise InputError(f"It is not a whole .xlsx file ({error}). Save it again.") from error
    _check_formulas(written, shown)
    return shown


def _read(content: bytes, needed: Sequence[str], sheet: str | None, formulas: bool) -> Cells:
    import openpyxl  # Takes a second, and most tables are text.

    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=not formulas)
    with closing(book):
        pages = {page.title: _rows(page) for page in book.worksheets}
        if sheet is not None:
            check_name("sheet", sheet, pages)
            pages = {sheet: pages[sheet]}
        return find_table(pages, needed)


def _rows(page: Any) -> Iterator[Row]:
    """A merged cell is stored in its first place only, and is read in all that it covers."""
    page.reset_dimensions()  # Some programs state them wrongly, and rows would be lost.
    merged = _merged_places(page)
    values: dict[Place, str] = {}
    for number, cells in enumerate(page.iter_rows(values_only=True), 1):
        row = [as_text(value) for value in cells]
        for column, first in sorted(merged.get(number, {}).items()):
            row += [""] * (column - len(row))
            row[column - 1] = values.setdefault(first, row[column - 1])
        yield row


def _merged_places(page: Any) -> dict[int, dict[int, Place]]:
    """By row and then column, the first place of the merged cell that covers it."""
    from openpyxl.utils import range_boundaries

    # openpyxl reports merged cells only when it holds every cell of the workbook in memory.
    with page._get_source() as source:
        ranges = [range_boundaries(name.decode()) for name in _MERGED_RANGE.findall(source.read())]
    places: dict[int, dict[int, Place]] = {}
    covered = 0
    for left, top, right, bottom in ranges:
        covered += (right - left + 1) * (bottom - top + 1)
        check_limit("merged cells", covered)
        for row in range(top, bottom + 1):
            places.setdefault(row, {}).update(dict.fromkeys(range(left, right + 1), (top, left)))
    return places


def _check_formulas(written: Cells, shown: Cells) -> None:
    for name, column in written.columns.items():
        formulas = [position for position, text in enumerate(column) if text.startswith("=")]
        results = dict(zip(shown.rows, shown.columns.get(name, []), strict=False))
        if formulas and not any(results.get(written.rows[position]) for position in formulas):
            remedy = "Open and save the workbook in a spreadsheet program, or paste it as values."
            raise written.fault(formulas[0], name, f"the formula has no saved result. {remedy}")
