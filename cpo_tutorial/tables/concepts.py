"""One column's text as concept labels. What could mean two things is refused."""

import math
import re
from collections import Counter
from dataclasses import dataclass

import torch
from torch import Tensor

from cpo_tutorial.tables.cells import Cells
from cpo_tutorial.tables.text import key, tidy

UNKNOWN = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "unknown", "?"}
YES_NO = {"yes": 1, "no": 0, "true": 1, "false": 0, "y": 1, "n": 0, "t": 1, "f": 0}
MAX_WORDS, MAX_WORD_LENGTH = 50, 40
NOT_A_CONCEPT = re.compile(r"(.*[ _.-])?(id|notes?|comments?|remarks?)")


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


def usual_spellings(column: list[str]) -> dict[str, str]:
    """For each distinct value, in order, the way that it is most often written."""
    spellings: dict[str, str] = {}
    for text, _ in Counter(column).most_common():
        spellings.setdefault(key(text), tidy(text))
    return dict(sorted(spellings.items()))


def read_concepts(cells: Cells, name: str) -> ConceptColumn | None:
    """``None`` if the column holds no known label."""
    column = cells.columns[name]
    keys = {text: key(text) for text in set(column)}
    values = [keys[text] for text in column]
    spellings = {k: text for k, text in usual_spellings(column).items() if k not in UNKNOWN}
    if not spellings:
        return None
    numbers = {value: _number(value) for value in spellings}
    if set(numbers.values()) <= {-1, 0, 1}:
        if {-1, 0} <= set(numbers.values()):
            raise cells.fault(
                [*map(numbers.get, values)].index(-1),
                name,
                "-1 is in a column that also has 0, so either could mean 'no' or 'unknown'. "
                "Write 0 for no, and leave the unknown ones blank.",
            )
        label = {value: float(number == 1) for value, number in numbers.items()}
        labels = torch.tensor([label.get(value, math.nan) for value in values])[:, None]
        written = {0.0: "0", 1.0: "1"} | {label[value]: spellings[value] for value in label}
        return ConceptColumn(name, name, labels, (written[0], written[1]), is_words=False)
    _check_words(cells, name, values, numbers)
    place = {value: position for position, value in enumerate(spellings)}
    chosen = torch.tensor([place.get(value, -1) for value in values])[:, None]
    labels = (chosen == torch.arange(len(place))).float().where(chosen >= 0, math.nan)
    return ConceptColumn(name, name, labels, tuple(spellings.values()), is_words=True)


def _number(value: str) -> float | None:
    if value in YES_NO:
        return YES_NO[value]
    try:
        return float(value.replace(",", ".").replace("−", "-").replace("–", "-"))
    except ValueError:
        return None


def _check_words(
    cells: Cells, name: str, values: list[str], numbers: dict[str, float | None]
) -> None:
    counts = Counter(value for value in values if value in numbers)
    leave_out = f"If it is no concept, add --ignore-columns {name!r} (ignore_columns in Python)."

    def refuse(value: str, problem: str) -> None:
        position = values.index(value)
        shown = cells.columns[name][position][:MAX_WORD_LENGTH]
        raise cells.fault(position, name, f"{shown!r} {problem} {leave_out}")

    # Single letters and "no" can be words among others: m and f, or no, mild and severe.
    binary = {v for v, number in numbers.items() if number in (-1, 0, 1)}
    odd = [value for value in counts if value not in binary]
    doubtful = {numbers[v] for v in binary if v in ("y", "n", "t", "f", "no")}
    mostly_binary = len(doubtful) > 1 or ("no" in binary and len(odd) < 2)
    many = len(counts) > MAX_WORDS or (len(counts) > 5 and 2 * len(counts) > counts.total())
    if many or counts.total() == len(counts) or NOT_A_CONCEPT.fullmatch(key(name)):
        refuse(odd[0], "is in a column that looks like ids or free text.")
    if "::" in name or mostly_binary or binary - {"y", "n", "t", "f", "no"}:
        refuse(odd[0], "is neither yes nor no. Write 1 or 0, or leave it blank if unknown.")
    for value in counts:
        parts = [part.strip() for part in re.split(r"[,;|/+&]| and ", value)]
        if value not in YES_NO and numbers[value] is not None:
            refuse(value, "is a number other than 0 or 1. Choose a threshold, or write words.")
        if len(value) > MAX_WORD_LENGTH or len(value.split()) > 5:
            refuse(value, "looks like free text.")
        if re.fullmatch(r"[-–—.]+|#.*[!?]", value):
            refuse(value, "could mean 'none' or 'unknown'. Write a word, or leave it blank.")
        if len(parts) > 1 and all(part in counts for part in parts):
            refuse(value, f"is several answers. Give each a yes-or-no column, {name}::{parts[0]}.")
    if len(counts) == 1:
        refuse(odd[0], "is the only value, and a blank means unknown. Write yes and no.")
