"""All that can be said about how to read a table. Each is a setting, and a flag."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.fields import Checked, Names, setting, settings_of

MEANINGS = {"no": 0.0, "yes": 1.0, "unknown": float("nan")}
_option = partial(setting, compare=False)


@dataclass(frozen=True, kw_only=True)
class TableOptions(Checked):
    image_column: str = _option("image", "the column of image paths")
    class_column: str = _option("class", "the column of classes")
    split_column: str | None = _option(None, "the column of splits, if it is not named split")
    rater_column: str | None = _option(None, "who answered (default: rater)")
    certainty_column: str | None = _option(None, "how sure (default: certainty)")
    group_column: str | None = _option(None, "such as a patient, whose images stay in one split")
    split_by: Literal["content", "name", "row"] | None = _option(
        None, "how to draw a split (default: content for images, and name for features)"
    )
    ignore_columns: Names = setting((), "columns that are not concepts", compare=False)
    sheet: str | None = _option(None, "if a workbook has several tables")
    split_names: Names = setting((), "for train, val and test, such as 0 1 2", compare=False)
    blank_means: Literal["unknown", "no"] = _option("unknown", "what an empty cell says")
    minus_one_means: Literal["no", "yes", "unknown"] | None = _option(None, "what -1 says")
    zero_means: Literal["no", "unknown"] = setting("no", "what 0 says", compare=False)
    soft_labels: bool = _option(False, "keep probabilities, and raters' shares of yes")
    encoding: str | None = _option(None, "of a text file, such as gbk")
    features: str | None = _option(None, "a file of numbers to use in place of the images")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split_names and not 2 <= len({*self.split_names}) == len(self.split_names) <= 3:
            raise InputError("split_names takes two names, for train and test, or three with val.")


TABLE_OPTIONS = tuple(settings_of(TableOptions))


def table_options(**given: Any) -> TableOptions:
    for name, value in given.items():
        check_name("option of a table", name, TABLE_OPTIONS)
        if name == "features" and hasattr(value, "shape"):
            raise InputError("features names a file. For features in memory, use from_arrays.")
        if isinstance(value, Iterable) and not isinstance(value, str):
            given[name] = tuple(map(str, value))  # Splits and columns may be named by numbers.
    return TableOptions(**given)
