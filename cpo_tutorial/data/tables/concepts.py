"""One column's text as concept labels. What could mean two things is refused."""

import math
import re
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.text import key, tidy, whole
from cpo_tutorial.data.tables.cells import PLACES, Values, check_limit
from cpo_tutorial.data.tables.options import MEANINGS, TableOptions

NO_VALUE = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}
UNKNOWN = {*NO_VALUE, "unknown"}
YES_NO = {"yes": 1, "no": 0, "true": 1, "false": 0, "y": 1, "n": 0, "t": 1, "f": 0}
TICKS = {"x", "✓", "✔", "✔\ufe0f", "√", "☑", "✅"}
MAX_WORDS, MAX_WORD_LENGTH = 50, 40
NOT_A_CONCEPT = re.compile(r"(.*[ _.-])?(id|notes?|comments?|remarks?)")
NAMES_AN_ID = re.compile(
    r"(.*[ _.-])?id|(patient|subject|participant|person|lesion|case|study)(id)?"
)
SHEET_ERROR = re.compile(r"#.*[!?]|err:\d+")
# As JSON, Python and NumPy write one. An interval, such as (0, 5], is none.
LIST = re.compile(r"""(?=.*(,|['"] ['"]))(\[.*\]|\{.*\}|\(['"].*\))""")

Numbers = dict[str, float | None]


@dataclass(frozen=True)
class ConceptColumn:
    """A yes-or-no column is one concept. A column of words is a group, with one for each word.

    Attributes:
        header: The column's name as written, and ``name`` as its concepts have it.
        labels: ``(rows, concepts)``.
        spellings: How the column writes 0 and 1, or each of its words.
        is_words: Whether it is the second kind.
    """

    header: str
    name: str
    labels: Tensor
    spellings: tuple[str, ...]
    is_words: bool

    @property
    def concept_names(self) -> list[str]:
        return [f"{self.name}::{word}" for word in self.spellings] if self.is_words else [self.name]


def read_columns(
    texts: list[Values], how: TableOptions, notes: list[str], long: bool
) -> list[ConceptColumn]:
    """The columns that hold a known label. It adds to ``notes``."""
    columns, binary, places = [], [], 0
    groups: dict[str, str] = {}
    seen: dict[str, str] = {}
    for text in texts:
        if text.counts.keys() <= UNKNOWN:
            notes.append(f"{text.name!r} has no known label, and is left out.")
            continue
        group, *value = (part.strip() for part in text.name.split("::", 1))
        name = "::".join([groups.setdefault(key(group), group), *value])
        columns.append(column := _read_column(text, name, how))
        check_limit(PLACES, places := places + column.labels.numel())
        for concept in column.concept_names:
            if (other := seen.setdefault(key(concept), text.name)) != text.name:
                raise InputError(f"{other!r} and {text.name!r} both give {concept!r}. Keep one.")
        if column.is_words:
            counts = {word: text.counts[key(word)] for word in column.spellings}
            listed = ", ".join(f"{word} ({count})" for word, count in counts.items())
            notes.append(f"{text.name!r} is a group: {listed}.")
            if lone := [word for word, count in counts.items() if count == 1]:
                notes.append(f"In {text.name!r}, one row only has {lone[0]!r}. Is it misspelt?")
        else:
            binary.append(text)
    if not columns:
        raise InputError("No column holds concepts. Add some, with 1 for yes and 0 for no.")
    if (how.minus_one_means, how.zero_means) == (None, "no") and (
        minus := _count_minus_ones(binary, how, long)
    ):
        notes.append(f"-1 is read as no, in {minus} of the columns.")
    return columns


def _read_column(text: Values, name: str, how: TableOptions) -> ConceptColumn:
    numbers, blank = _numbers(text), MEANINGS[how.blank_means]
    if ticks := blank == 0 and len(numbers) == 1 and numbers.keys() <= TICKS:
        numbers = dict.fromkeys(numbers, 1)
    known = {value: text.spellings[value] for value in sorted(numbers)}
    if all(n in (-1, 0, 1) or (how.soft_labels and n and 0 < n < 1) for n in numbers.values()):
        minus = MEANINGS[how.minus_one_means or "no"]
        label = {v: minus if numbers[v] == -1 else float(numbers[v] or 0) for v in known}
        label |= {v: MEANINGS[how.zero_means] for v in known if numbers[v] == 0 and v not in YES_NO}
        written = {0.0: "" if ticks else "0", 1.0: "1"} | {label[v]: known[v] for v in known}
        labels = torch.tensor(text.read(dict.fromkeys(UNKNOWN, math.nan) | {"": blank} | label))
        return ConceptColumn(text.name, name, labels[:, None], (written[0], written[1]), False)
    check_letter_case(text)
    _check_words(text, numbers, how)
    check_limit(PLACES, len(text.cells.rows) * len(known))
    unknown = [*sorted(UNKNOWN - {""}), ""]
    meanings = torch.cat([torch.eye(len(known)), torch.full((len(unknown), len(known)), math.nan)])
    meanings[-1] = blank
    labels = meanings[torch.tensor(text.places([*known, *unknown]))]
    return ConceptColumn(text.name, name, labels, tuple(known.values()), is_words=True)


def _numbers(text: Values) -> Numbers:
    """For each known value the number that it spells, or ``None`` for a word."""

    def number(value: str) -> float | None:
        try:
            return float(value.replace(",", ".").replace("−", "-").replace("–", "-"))
        except ValueError:
            return YES_NO.get(value)

    return {value: number(value) for value in text.counts if value not in UNKNOWN}


def _count_minus_ones(texts: list[Values], how: TableOptions, long: bool) -> int:
    """−1 is no, unless the table has another way to say so. Then it often means "uncertain"."""
    columns = {text: _numbers(text) for text in texts}
    other_no = how.blank_means == "no" or any(0 in each.values() for each in columns.values())
    minus = {text: v for text, each in columns.items() for v, n in each.items() if n == -1}
    for text, value in minus.items():
        if other_no and (long or 0 in columns[text].values() or UNKNOWN & text.counts.keys()):
            raise text.fault(
                value,
                "-1 could mean 'no' or 'uncertain', since the table has another way to say no. "
                "Say which with --minus-one-means and --blank-means, or write 0 for no and leave "
                "the unknown ones blank. If 0 means unsure, add --zero-means unknown.",
            )
    return len(minus)


def several_answers(column: Values) -> str | None:
    """A value that is a list, that lists another of the values, or that joins some of them."""
    values = dict.fromkeys(value for value in column.counts if value not in UNKNOWN)
    on_one_line = {value for text, value in column.keys.items() if len(text.splitlines()) < 2}
    for text, value in column.keys.items():
        if value not in on_one_line and any(key(line) in values for line in text.splitlines()):
            return value
    for value in values:
        listed, joined = (
            [part.strip() in values for part in re.split(marks, value)]
            for marks in (r"[;|#]|,(?!\d)", r"[,;|/+&#]| and ")
        )
        if LIST.fullmatch(value) or (listed[1:] and any(listed)) or (joined[1:] and all(joined)):
            return value
    return None


def looks_like_ids(text: Values) -> bool:
    """By the column's name, or by many values that differ only in a number, as P01 and P02 do."""
    values = text.counts.keys() - UNKNOWN
    stems = {re.sub(r"\d+", "0", value) for value in values}
    numbered = len(values) > 10 and len(stems) == 1 and re.fullmatch(r"\D+0\w*", min(stems))
    return bool(numbered or (len(values) > 2 and NAMES_AN_ID.fullmatch(key(text.name))))


def check_letter_case(text: Values) -> None:
    """Jay and jay are one word. A and a, or AaBb and aaBB, may well be two."""
    for written, value in text.keys.items():
        spelt, usual = tidy(whole(written)), text.spellings[value]
        plain = {value, value.upper(), value.title(), value.capitalize()}
        differs = (
            spelt != usual and key(spelt) == key(usual) and value not in {*UNKNOWN, *YES_NO, *TICKS}
        )
        if differs and (len(value) < 3 or not {spelt, usual} & plain):
            problem = (
                f"{spelt!r} and {usual!r} may be one value or two. Spell them alike, or apart."
            )
            raise text.fault(value, problem)


def _check_words(text: Values, numbers: Numbers, how: TableOptions) -> None:
    name, words, rows = text.name, len(numbers), sum(text.counts[value] for value in numbers)
    leave_out = f"If it is no concept, add --ignore-columns {name!r} (ignore_columns in Python)."

    def refuse(value: str, problem: str, otherwise: str = leave_out) -> NoReturn:
        shown = text.spellings[value][:MAX_WORD_LENGTH]
        raise text.fault(value, f"{shown!r} {problem} {otherwise}")

    # Single letters and "no" can be words among others: m and f, or no, mild and severe.
    binary = {v for v, number in numbers.items() if number in (-1, 0, 1)}
    odd = [value for value in numbers if value not in binary]
    doubtful = {numbers[v] for v in binary if v in ("y", "n", "t", "f", "no")}
    mostly_binary = len(doubtful) > 1 or ("no" in binary and len(odd) < 2)
    outside = [value for value in odd if not 0 < (numbers[value] or 0) < 1]
    many = words > MAX_WORDS or (words > 5 and 2 * words > rows)
    if rows > words and looks_like_ids(text):
        keep = f"Add --group-column {name!r}, so that images that share one stay in one split."
        refuse(odd[0], "is in a column that looks like ids, which repeat.", keep)
    if not outside:
        refuse(odd[0], "is a probability.", "Add --soft-labels to keep it, or round it to 0 or 1.")
    if how.soft_labels and len(outside) < len(odd) / 2:
        refuse(outside[0], "is no probability.", "Write one from 0 to 1, or leave it blank.")
    if words == 1 and odd[0] in TICKS:
        refuse(odd[0], "is a tick, and a blank means unknown.", "Add --blank-means no.")
    several = several_answers(text) or next((v for v in numbers if "|" in v), None)
    if NOT_A_CONCEPT.fullmatch(key(name)) or (not several and (many or rows == words)):
        refuse(odd[0], "is in a column that looks like ids or free text.")
    if several:
        refuse(several, f"is several answers. Give each a yes-or-no column, {name}::answer.")
    if "::" in name or mostly_binary or binary - {"y", "n", "t", "f", "no"}:
        refuse(odd[0], "is neither yes nor no. Write 1 or 0, or leave it blank if unknown.")
    for value, number in numbers.items():
        if value not in YES_NO and number is not None:
            refuse(value, "is a number other than 0 or 1. Choose a threshold, or write words.")
        if len(value) > MAX_WORD_LENGTH or len(value.split()) > 5:
            refuse(value, "looks like free text.")
        if re.fullmatch(r"[-–—.]+", value) or SHEET_ERROR.fullmatch(value):
            refuse(value, "could mean 'none' or 'unknown'. Write a word, or leave it blank.")
    if words == 1 and how.blank_means != "no":
        remedy = "Write yes and no, or add --blank-means no."
        refuse(odd[0], f"is the only value, and a blank means unknown. {remedy}")
