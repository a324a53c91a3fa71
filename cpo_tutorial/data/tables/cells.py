"""From rows of text to named columns: finding the header, and what lies under it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import Any

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.text import key, plain, tidy

HEADER_WITHIN = 50
PLACES = "places for answers (images × concepts × the most answers to one)"
# Each is met before the rest of the table is read.
LIMITS = {
    "rows": 5_000_000,
    "columns": 5_000,
    "cells": 50_000_000,
    PLACES: 50_000_000,
    "merged cells": 1_000_000,
    "bytes": 1_000_000_000,
}

Row = Sequence[str]


@dataclass(frozen=True)
class Cells:
    """A table's text, without its empty rows and columns.

    Attributes:
        rows: Each row's number, as a spreadsheet shows it. A data frame's header is row 1.
        notes: What was left out.
    """

    columns: dict[str, list[str]]
    rows: list[int | str]
    notes: list[str]

    def take(self, positions: Iterable[int], names: dict[str, str]) -> "Cells":
        """Some rows, of the columns that are the values of ``names``, named by its keys."""
        columns = {new: [self.columns[old][n] for n in positions] for new, old in names.items()}
        return Cells(columns, [self.rows[n] for n in positions], self.notes)

    def fault(self, position: int, column: str, problem: str) -> InputError:
        return InputError(f"Row {self.rows[position]}, column {column!r}: {problem}")


class Values:
    """A column's distinct values, by their ``key``, so that each is looked at only once.

    Attributes:
        counts: How many rows have each, in the order in which they first appear.
        spellings: The way that each is most often written, in the order of the alphabet.
    """

    def __init__(self, cells: Cells, name: str, respelt: Callable[[str], str] = str) -> None:
        self.cells, self.name, written = cells, name, Counter(cells.columns[name])
        self.keys = {text: key(respelt(text)) for text in written}
        self.counts = dict.fromkeys(self.keys.values(), 0)
        spellings: dict[str, str] = {}
        for text, count in written.most_common():
            self.counts[self.keys[text]] += count
            spellings.setdefault(self.keys[text], tidy(respelt(text)))
        self.spellings = dict(sorted(spellings.items()))

    def read(self, meanings: Mapping[str, Any]) -> list[Any]:
        """What each row's value means."""
        return [meanings[self.keys[text]] for text in self.cells.columns[self.name]]

    def places(self, order: Iterable[str]) -> list[int]:
        return self.read({value: place for place, value in enumerate(order)})

    def fault(self, value: str, problem: str) -> InputError:
        """At the first row that has the value."""
        row = self.read({each: each for each in self.counts}).index(value)
        return self.cells.fault(row, self.name, problem)


def check_limit(unit: str, count: int) -> None:
    if count > (most := LIMITS[unit]):
        raise InputError(f"The table has more than {most:,} {unit}, the limit. Use a part of it.")


def find_table(
    readings: dict[str, Iterator[Row]], needed: Sequence[str], ragged: bool = True
) -> Cells:
    """The table whose header is the first row that has all the ``needed`` names.

    Args:
        readings: The rows of each sheet, or as each separator would split them.
        ragged: Whether a row may leave out its last, empty cells, as a workbook's do.
    """
    numbered, notes = enumerate(_choose(readings, needed), 1), []
    for number, header in numbered:
        if _is_header(header, needed):
            break
        if title := tidy(" ".join(dict.fromkeys(header))):
            notes.append(f"Row {number} is above the header, and is not read: {title[:40]!r}.")
    names = [tidy(plain(name)) for name in header]
    width = max(position for position, name in enumerate(names, 1) if name)
    check_limit("columns", width)
    numbers: list[int | str] = []
    body: list[str] = []
    shared = cache(plain)  # Equal cells share one string, which saves most of the memory.
    for number, row in numbered:
        if not "".join(row).strip():
            continue
        if "".join(row[width:]).strip() or (len(row) < width and not ragged):
            raise InputError(
                f"Row {number} has {len(row)} cells, and the header names {width}. Give each "
                "column a name and each row all its cells. Put a cell that holds a separator in "
                "quotation marks, and close any that is open."
            )
        numbers.append(number)
        body += map(shared, [*row[:width], *[""] * (width - len(row))])
        check_limit("rows", len(numbers))
        check_limit("cells", len(body))
    if not body:
        raise InputError("The table has a header, and no rows under it.")
    return Cells(_named(names[:width], body), numbers, notes)


def _is_header(row: Row, needed: Sequence[str]) -> bool:
    return {*map(key, needed)} <= {*map(key, row)}


def _choose(readings: dict[str, Iterator[Row]], needed: Sequence[str]) -> Iterator[Row]:
    """The rows of the one reading that has a header."""
    heads: dict[str, list[Row]] = {}
    faults = []
    for name, rows in readings.items():
        head = heads[name] = []
        try:
            for row in islice(rows, HEADER_WITHIN):
                head.append(row)
                if _is_header(row, needed):
                    break
        except InputError as fault:
            faults.append(fault)
    found = [name for name, head in heads.items() if head and _is_header(head[-1], needed)]
    if len(found) == 1 or "\t" in found:  # Every separator fits a text file of one column.
        return chain(heads[found[-1]], readings[found[-1]])
    if found:
        raise InputError(f"The sheets {found} each hold a table. Choose one with --sheet.")
    widest = max(chain([[]], *heads.values()), key=lambda row: sum(map(bool, row)))
    if not any(widest):
        raise faults[0] if faults else InputError("The table is empty.")
    if any(
        _is_header(" ".join(row).split(), needed) for row in chain(*heads.values()) if len(row) == 1
    ):
        raise InputError("Its columns are separated by spaces. Use commas, semicolons or tabs.")
    flags = " and ".join(["--image-column", "--class-column"][: len(needed)])
    raise InputError(
        f"None of the first {HEADER_WITHIN} rows names {' and '.join(map(repr, needed))}. "
        f"The fullest begins {[cell[:30] for cell in widest[:6]]}. Rename the columns"
        + ("." if "truth" in needed else f", or give their names with {flags}.")
    )


def _named(names: list[str], body: list[str]) -> dict[str, list[str]]:
    named: dict[str, list[str]] = {}
    places: dict[str, int] = {}
    for place, name in enumerate(names, 1):
        column = body[place - 1 :: len(names)]
        if not name and not any(column):
            continue
        name = name or f"column {place}"
        if (first := places.setdefault(key(name), place)) != place:
            raise InputError(f"Columns {first} and {place} are both named {name!r}. Rename one.")
        named[name] = column
    return named
