"""A setting is a dataclass field. Its type checks its values, and its help text makes its flag."""

from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.own_code import Own

Probability = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=1)]
Pixels = Annotated[int, Field(ge=32)]
Names = tuple[str, ...]

WORDING = {
    Probability: "a number from 0 to 1",
    Positive: "a finite number above 0",
    NotNegative: "a number, 0 or more",
    Count: "a whole number from 1 up",
    Pixels: "32 pixels or more",
    Names: "a list of names",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
}

_adapter = cache(TypeAdapter)


def setting(default: Any, meaning: str, compare: bool = True) -> Any:
    """Without ``compare``, it only says how the data are read. A run knows those by content."""
    return field(default=default, compare=compare, metadata={"help": meaning})


def settings_of(kind: Any) -> dict[str, Any]:
    return {each.name: each for each in fields(kind) if "help" in each.metadata}


def type_of(hint: Any) -> Any:
    """Without its ``| None``."""
    return get_args(hint)[0] if type(None) in get_args(hint) else hint


def typed(name: str, value: Any, hint: Any) -> Any:
    """A value as its setting's own type, so that 1 and 1.0 name the same run."""
    if isinstance(value, Own) and hint is str:
        return value
    value = value.item() if isinstance(value, np.generic) else value
    value = str(value) if isinstance(value, PurePath) else value
    if hint == Names and isinstance(value, str | list):
        value = (value,) if isinstance(value, str) else tuple(value)
    try:
        return _adapter(hint).validate_python(value, strict=True)
    except ValidationError:
        if get_origin(kind := type_of(hint)) is Literal:
            check_name(name, value, get_args(kind))
        raise InputError(f"{name} must be {WORDING[kind]}, not {value!r}.") from None


@dataclass(frozen=True)
class Checked:
    def __post_init__(self) -> None:
        for name, each in settings_of(self).items():
            object.__setattr__(self, name, typed(name, getattr(self, name), each.type))
