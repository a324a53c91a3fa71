"""One column's text as concept labels. What could mean two things is refused."""

import math
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from cpo_tutorial.data.arrays import NO_VALUE
from cpo_tutorial.data.splitting import SPLIT_WORDS
from cpo_tutorial.tables.cells import Cells
from cpo_tutorial.tables.options import MEANINGS, TableOptions
from cpo_tutorial.tables.text import key, tidy

UNKNOWN = {*NO_VALUE, "unknown"}
YES_NO = {"yes": 1, "no": 0, "true": 1, "false": 0, "y": 1, "n": 0, "t": 1, "f": 0}
MAX_WORDS, MAX_WORD_LENGTH = 50, 40
NOT_A_CONCEPT = re.compile(r"(.*[ _.-])?(id|notes?|comments?|remarks?)")
NAMES_A_SPLIT = re.compile(r"partition|is[ _]train(ing)?([ _]ima?ge?)?")
SHEET_ERROR = re.compile(r"#.*[!?]|err:\d+")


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


def read_concepts(cells: Cells, name: str, options: TableOptions) -> ConceptColumn | None:
    """``None`` if the column holds no known label."""
    column = cells.columns[name]
    keys = {text: key(text) for text in set(column)}
    values = [keys[text] for text in column]
    spellings = {k: text for k, text in usual_spellings(column).items() if k not in UNKNOWN}
    if not spellings:
        return None
    numbers, blank = {value: _number(value) for value in spellings}, MEANINGS[options.blank_means]
    if spellings.keys() <= SPLIT_WORDS.keys() or NAMES_A_SPLIT.fullmatch(key(name)):
        problem = f"these look like splits. Give --split-column {name!r}, or --ignore-columns."
        raise cells.fault(0, name, problem)
    if blank == 0 and [*numbers.values()] == [None] and "" in keys.values():  # Ticks.
        numbers = dict.fromkeys(numbers, 1)
    shares = {n for n in numbers.values() if n and 0 < n < 1 and options.soft_labels}
    if set(numbers.values()) <= {-1, 0, 1, *shares}:
        minus = MEANINGS[options.minus_one_means or "no"]
        label = {v: minus if number == -1 else float(number or 0) for v, number in numbers.items()}
        written = {0.0: "0", 1.0: "1"} | {label[value]: spellings[value] for value in label}
        label[""] = blank
        labels = torch.tensor([label.get(value, math.nan) for value in values])[:, None]
        return ConceptColumn(name, name, labels, (written[0], written[1]), is_words=False)
    _check_words(cells, name, values, numbers)
    place = {value: position for position, value in enumerate(spellings)}
    known = place | ({"": len(place)} if blank == 0 else {})
    chosen = torch.tensor([known.get(value, -1) for value in values])[:, None]
    labels = (chosen == torch.arange(len(place))).float().where(chosen >= 0, math.nan)
    return ConceptColumn(name, name, labels, tuple(spellings.values()), is_words=True)


def check_minus_ones(parts: dict[str, Cells]) -> list[str]:
    """−1 is no, unless the table has another way to say so. Then it often means "uncertain"."""
    texts = {name: set(cells.columns[name]) for name, cells in parts.items()}
    numbers = {name: {text: _number(key(text)) for text in each} for name, each in texts.items()}
    minus = [name for name, each in numbers.items() if -1 in each.values()]
    has_zero = any(0 in each.values() for each in numbers.values())
    for name in minus:
        if has_zero and {0, None} & {*numbers[name].values()}:
            raise parts[name].fault(
                [numbers[name][text] for text in parts[name].columns[name]].index(-1),
                name,
                "-1 is in a table that also has 0, so it could mean 'no' or 'uncertain'. Say "
                "which with --minus-one-means and --blank-means, or write 0 for no and leave the "
                "unknown ones blank.",
            )
    return [f"-1 is read as no, in {len(minus)} of the columns."] if minus else []


def several_answers(values: Collection[str]) -> str | None:
    """A value that is a list, or that joins another of the values to something."""
    for value in values:
        listed, joined = (
            [part.strip() in values for part in re.split(marks, value)]
            for marks in (r"[;|]|,(?!\d{3}\b)", r"[/+&]| and ")
        )
        is_list = re.fullmatch(r"[\[{(].*(,|['\"] ['\"]).*[\]})]", value)
        if is_list or (listed[1:] and any(listed)) or (joined[1:] and all(joined)):
            return value
    return None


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

    def refuse(value: str, problem: str, otherwise: str = leave_out) -> None:
        position = values.index(value)
        shown = cells.columns[name][position][:MAX_WORD_LENGTH]
        raise cells.fault(position, name, f"{shown!r} {problem} {otherwise}".strip())

    # Single letters and "no" can be words among others: m and f, or no, mild and severe.
    binary = {v for v, number in numbers.items() if number in (-1, 0, 1)}
    odd = [value for value in counts if value not in binary]
    doubtful = {numbers[v] for v in binary if v in ("y", "n", "t", "f", "no")}
    mostly_binary = len(doubtful) > 1 or ("no" in binary and len(odd) < 2)
    many = len(counts) > MAX_WORDS or (len(counts) > 5 and 2 * len(counts) > counts.total())
    if all(n is not None and 0 <= n <= 1 for n in numbers.values()):
        refuse(odd[0], "is a probability.", "Add --soft-labels to keep it, or round it to 0 or 1.")
    if several := several_answers(counts) or next((v for v in counts if "|" in v), None):
        refuse(several, f"is several answers. Give each a yes-or-no column, {name}::answer.")
    if many or counts.total() == len(counts) or NOT_A_CONCEPT.fullmatch(key(name)):
        refuse(odd[0], "is in a column that looks like ids or free text.")
    if "::" in name or mostly_binary or binary - {"y", "n", "t", "f", "no"}:
        refuse(odd[0], "is neither yes nor no. Write 1 or 0, or leave it blank if unknown.")
    for value in counts:
        if value not in YES_NO and numbers[value] is not None:
            refuse(value, "is a number other than 0 or 1. Choose a threshold, or write words.")
        if len(value) > MAX_WORD_LENGTH or len(value.split()) > 5:
            refuse(value, "looks like free text.")
        if re.fullmatch(r"[-–—.]+", value) or SHEET_ERROR.fullmatch(value):
            refuse(value, "could mean 'none' or 'unknown'. Write a word, or leave it blank.")
    if len(counts) == 1:
        remedy = "Write yes and no or, if these are ticks, add --blank-means no."
        refuse(odd[0], f"is the only value, and a blank means unknown. {remedy}")
