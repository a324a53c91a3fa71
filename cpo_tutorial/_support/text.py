"""The text of one cell: tidied, compared, and kept from becoming a formula."""

import re
import unicodedata
from typing import Any

import pandas as pd

# Where a spreadsheet would see a formula begin, whichever separator it splits at.
_CELL_START, _FORMULA = r"(^|[;\t\r\n])", r'(?=[ "]*[=+\-@])'
_INVISIBLE = re.compile("[\0\u00ad\u200b\ufeff]")
_FULL_STOP = re.compile(r"(?<=[^\W\d])\.$")
_WIDE_LETTERS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def tidy(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


def key(text: str) -> str:
    """What is left of a name or value without spaces, letter case and width, or a full stop."""
    return _FULL_STOP.sub("", tidy(text).translate(_WIDE_LETTERS).casefold())


def whole(text: str) -> str:
    """1.0 is 1, but 1,000 is a thousand."""
    return re.sub(r"^(-?\d+)(?!,000$)[.,]0+$", r"\1", text)


def inert(text: str) -> str:
    """Text that a spreadsheet will not run as a formula."""
    text = text.strip()
    if re.fullmatch(r"[+-]?[\d.,]+", text):
        return text
    return re.sub(_CELL_START + _FORMULA, r"\1'", text)


def plain(text: str) -> str:
    """Undoes ``inert``."""
    return re.sub(_CELL_START + "'" + _FORMULA, r"\1", text.strip())


def inert_table(table: pd.DataFrame) -> pd.DataFrame:
    return table.map(lambda c: inert(c) if isinstance(c, str) else c).rename(columns=inert)
