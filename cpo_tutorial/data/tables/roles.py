"""What each column of a table is for, and the classes."""

import re

import numpy as np
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial._support.text import key, tidy, whole
from cpo_tutorial.data.splitting import SPLIT_WORDS
from cpo_tutorial.data.tables.cells import Cells, Values
from cpo_tutorial.data.tables.concepts import (
    SHEET_ERROR,
    UNKNOWN,
    YES_NO,
    check_letter_case,
    several_answers,
)
from cpo_tutorial.data.tables.options import TableOptions

UNNAMED = re.compile(r"column \d+|unnamed: \d+(\.\d+)?")
MARKS_A_SPLIT = re.compile(
    r"((is|in|for)[ _-]?)?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|h[eo]ld[ _-]?out)"
    r"([ _-]?(ima?ge?|set|split))?"
)
HELD_OUT = re.compile(r"h[eo]ld[ _-]?out|eval(uation)?|unseen")
ONE_RATERS = re.compile(
    r"(.*?)[ _.:-]*\b(?:r|rater|worker|annotator|labell?er|reader|grader)"
    r"[ _-]?(?:\d+|(?<=[ _-])[a-z])\b[ _.:-]*(.*)"
)
LOOKS_LIKE = {
    "rater": re.compile(r"(rater|worker|annotator|labell?er|reader|grader|reviewer)[ _-]?\w*"),
    "certainty": re.compile(r"(\w+[ _-])?(certainty|confidence)[ _-]?\w*"),
    "split": re.compile(r"partition|fold|(\w+[ _-])?split([ _-]\w+)?"),
}


def column_named(cells: Cells, wanted: str) -> str:
    names = {key(name): name for name in cells.columns}
    check_name("column", key(wanted), names)
    return names[key(wanted)]


def find_roles(cells: Cells, how: TableOptions, repeats: bool) -> tuple[dict[str, str], list[str]]:
    """The column that has each role, and the columns that are left.

    Args:
        repeats: Whether an image has several rows.
    """
    stated = {
        role: getattr(how, f"{role}_column") for role in ("image", "class", "group", *LOOKS_LIKE)
    }
    roles = {role: column_named(cells, name) for role, name in stated.items() if name}
    taken = [*roles.values(), *_left_out(cells, how)]
    free = {key(name): name for name in cells.columns if name not in taken}
    long = _is_long(cells, free, repeats)
    for role in (*LOOKS_LIKE, *("concept", "label") * long):
        if role in free and role not in roles:
            roles[role] = free.pop(role)
    if not long:
        _check_for_raters_columns([*free.values()])
    for name in free.values():
        _check_for_a_role(Values(cells, name), roles)
    if how.split_names and "split" not in roles:
        raise InputError("The splits have names, and no column. Give it with --split-column.")
    return roles, [*free.values()]


def _left_out(cells: Cells, how: TableOptions) -> list[str]:
    """The columns that were to be ignored, and the index that pandas and R write."""
    names = {key(name): name for name in cells.columns}
    concepts = Values(cells, names["concept"]).counts if "concept" in names else ()
    asked = [name for name in how.ignore_columns if key(name) in names or key(name) not in concepts]
    left_out = [column_named(cells, name) for name in asked]
    if how.ignore_columns:
        cells.notes.append(f"Ignored, as asked: {', '.join(how.ignore_columns)}.")
    for name, texts in cells.columns.items():
        numbers = set(texts) if UNNAMED.fullmatch(key(name)) and name not in left_out else ()
        if len(numbers) > max(2, len(texts) / 4) and all(map(str.isdecimal, numbers)):
            left_out.append(name)
            cells.notes.append(f"{name!r} holds row numbers, and is left out.")
    return left_out


def _is_long(cells: Cells, free: dict[str, str], repeats: bool) -> bool:
    if "concept" not in free or "label" not in free:
        return False
    first, *others = Values(cells, free["concept"]).counts
    if repeats or (not others and first not in {*UNKNOWN, *YES_NO, "0", "1"}):
        return True
    raise InputError(
        "The columns 'concept' and 'label' suggest a row for each answer, but no image has two "
        "rows. If they are two concepts, rename one. Otherwise add a second row for any image."
    )


def _check_for_a_role(column: Values, roles: dict[str, str]) -> None:
    """A column that has no role, and looks as if it should."""
    name, words = column.name, column.counts.keys() - UNKNOWN
    splits = {"held" if HELD_OUT.fullmatch(word) else SPLIT_WORDS.get(word) for word in words}
    # A train beside other vehicles is a concept.
    named_so = "train" in splits and re.fullmatch("(sub)?set|part|phase|usage|data", key(name))
    in_words = len(splits - {None}) > 1 or splits == {"train"} or named_so
    likely = ["split"] if in_words or MARKS_A_SPLIT.fullmatch(key(name)) else []
    likely += [r for r, like in LOOKS_LIKE.items() if r not in roles and like.fullmatch(key(name))]
    if words and likely:
        raise InputError(
            f"The column {name!r} looks like the {likely[0]}. Add --{likely[0]}-column {name!r} "
            f"or, if it is not, rename it or add --ignore-columns {name!r}."
        )


def _check_for_raters_columns(names: list[str]) -> None:
    seen: dict[tuple[str, ...], str] = {}
    for name in names:
        found = ONE_RATERS.fullmatch(key(name).replace("_", " "))
        if found and (other := seen.setdefault(found.groups(), name)) != name:
            raise InputError(
                f"{other!r} and {name!r} look like two raters' answers to one concept. Write a "
                "long table, with the columns image, class, rater, concept and label. If they are "
                "two concepts, rename them."
            )


def read_classes(cells: Cells, name: str) -> tuple[Tensor, tuple[str, ...]]:
    """Each row's class number, and the names: numbers in their order, and then words."""
    written = set(cells.columns[name])
    thousands = {text for text in written if text.endswith(".000") and text[:-4] in written}
    column = Values(cells, name, lambda text: text if text in thousands else whole(text))
    spellings = column.spellings
    unlabelled = spellings.keys() != {"-1", "1"} and "-2" not in spellings
    for value in column.counts:
        if not value:
            raise column.fault(value, "there is no class. Fill it in, or delete the row.")
        if value in UNKNOWN or SHEET_ERROR.fullmatch(value) or (value == "-1" and unlabelled):
            problem = f"there is no class, if {spellings[value]!r} means what it usually does."
            raise column.fault(value, f"{problem} Delete the row or, if it is one, rename it.")
    if several := several_answers(column):
        remedy = "Keep one or, if it is one, name it without the separator."
        raise column.fault(several, f"{spellings[several]!r} is several classes. {remedy}")
    check_letter_case(column)
    spelt = {tidy(whole(text)) for text in written - thousands}
    if merged := sorted(spelt - {*spellings.values()}):
        example = f"{merged[0]!r} is read as {spellings[key(merged[0])]!r}"
        notice(f"Classes that differ in letter case alone are merged: {example}.")
    order = sorted(spellings, key=lambda v: (not v.isdecimal(), len(v) * v.isdecimal(), v))
    return torch.from_numpy(np.array(column.places(order))), tuple(
        spellings[value] for value in order
    )
