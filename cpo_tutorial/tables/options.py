"""All that can be said about how to read a table. Each is a setting, and a flag."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from cpo_tutorial.errors import InputError, check_name

MEANINGS = {"no": 0.0, "yes": 1.0, "unknown": float("nan")}


def _option(default: Any, meaning: str) -> Any:
    # A run knows its data by their content, so how they were read is not compared.
    return field(default=default, compare=False, metadata={"help": meaning})


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    image_column: str = _option("image", "default: image")
    class_column: str = _option("class", "default: class")
    split_column: str | None = _option(None, "default: split")
    rater_column: str | None = _option(None, "who answered (default: rater, if images repeat)")
    certainty_column: str | None = _option(None, "how sure (default: certainty, likewise)")
    ignore_columns: tuple[str, ...] = _option((), "not concepts")
    sheet: str | None = _option(None, "if a workbook has several tables")
    split_names: tuple[str, ...] = _option((), "for train, val and test, such as 0 1 2")
    blank_means: str = _option("unknown", "unknown (default) or no")
    minus_one_means: str | None = _option(None, "no, yes or unknown")
    soft_labels: bool = _option(False, "keep probabilities, and raters' shares of yes")
    encoding: str | None = _option(None, "of a text file, such as gbk")
    features: str | None = _option(None, "a .npy or .npz file to use in place of the images")


TABLE_OPTIONS = tuple(each.name for each in fields(TableOptions))


def table_options(**given: Any) -> TableOptions:
    for name, value in given.items():
        check_name("option of a table", name, TABLE_OPTIONS)
        if getattr(TableOptions, name) == ():
            given[name] = (value,) if isinstance(value, str) else tuple(map(str, value))
        elif isinstance(value, Path):
            given[name] = str(value)
    how = TableOptions(**given)
    check_name("meaning of a blank", how.blank_means, ("unknown", "no"))
    check_name("meaning of -1", how.minus_one_means or "no", MEANINGS)
    if how.split_names and not 2 <= len({*how.split_names}) == len(how.split_names) <= 3:
        raise InputError("split_names takes two names, for train and test, or three with val.")
    return how
