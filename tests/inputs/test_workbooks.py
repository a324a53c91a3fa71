"""What a workbook can hold that a text file cannot."""

import datetime
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pytest

from cpo_tutorial import InputError
from cpo_tutorial.data.tables.formats import read_cells
from cpo_tutorial.data.tables.options import TableOptions

ROWS = [["image", "class", "x"], ["a", "jay", 1], ["b", "owl", 0]]


@pytest.fixture
def book():
    book = openpyxl.Workbook()
    for row in ROWS:
        book.active.append(row)
    return book


def read(book, *changes, sheet=None):
    """Each change is made in the XML, to give what openpyxl itself would not write."""
    book.save("written.xlsx")
    with zipfile.ZipFile("written.xlsx") as written, zipfile.ZipFile("book.xlsx", "w") as changed:
        parts = {name: written.read(name).decode() for name in written.namelist()}
        for old, new in changes:
            (name,) = (name for name in parts if old in parts[name])
            parts[name] = parts[name].replace(old, new)
        for name, part in parts.items():
            changed.writestr(name, part)
    return read_cells(Path("book.xlsx"), ROWS[0][:2], TableOptions(sheet=sheet))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (True, "True"),
        (7.0, "7"),
        (0.25, "0.25"),
        (datetime.date(2020, 1, 2), "2020-01-02 00:00:00"),
        (datetime.time(1, 2), "01:02:00"),
        ("#DIV/0!", "#DIV/0!"),
        ("#N/A", "#N/A"),
    ],
)
def test_every_kind_of_value_becomes_text(book, value, text):
    book.active["C2"] = value
    assert read(book).columns["x"] == [text, "0"]


def test_a_formula_is_read_by_its_saved_result(book):
    book.active["C2"] = "=2+3"
    assert read(book, ("<f>2+3</f>", "<f>2+3</f><v>5</v>")).columns["x"] == ["5", "0"]


def test_rows_keep_their_numbers_whatever_size_the_sheet_claims(book):
    book.active.move_range("A1:C3", rows=4, cols=2)
    assert read(book, ('ref="C5:E7"', 'ref="A1"')).rows == [6, 7]


def test_a_hidden_sheet_is_read_and_a_chart_is_passed_over(book):
    book.create_chartsheet("chart", 0).add_chart(openpyxl.chart.BarChart())
    book["Sheet"].sheet_state = "hidden"
    book["Sheet"].merge_cells("B2:B3")
    assert read(book).columns["class"] == ["jay", "jay"]
    with pytest.raises(InputError, match="Unknown sheet 'chart'"):
        read(book, sheet="chart")


def test_merged_cells_belong_to_their_own_sheet(book):
    book.copy_worksheet(book.active).merge_cells("B2:B3")
    assert read(book, sheet="Sheet").columns["class"] == ["jay", "owl"]
    assert read(book, sheet="Sheet Copy").columns["class"] == ["jay", "jay"]


@pytest.mark.parametrize(
    "changes",
    [
        [(' count="1"><mergeCell ref="B2:B3"', ">\n  <mergeCell\n ref='B2:B3'")],
        [
            ("<worksheet ", f'<worksheet xmlns:x="{openpyxl.xml.constants.SHEET_MAIN_NS}" '),
            ("<mergeCell", "<x:mergeCell"),
            ("</mergeCell", "</x:mergeCell"),
        ],
    ],
    ids=["indented", "prefixed"],
)
def test_merged_cells_as_other_programs_write_them(book, changes):
    book.active.merge_cells("B2:B3")
    assert read(book, *changes).columns["class"] == ["jay", "jay"]


def test_a_far_cell_costs_no_memory_and_counts_only_on_the_tables_sheet(book):
    notes = book.create_sheet("notes")
    notes["A1"] = notes["XFD1048576"] = "stray"
    assert read(book).rows == [2, 3]
    book.active["XFD20000"] = "stray"
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="Row 20000 has 16384 cells"):
            read(book)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_whole_sheet_merged_is_refused_before_it_is_filled(book):
    book.active.merge_cells("B2:B3")
    with pytest.raises(InputError, match="more than 1,000,000 merged cells"):
        read(book, ("B2:B3", "A4:XFD1048576"))
