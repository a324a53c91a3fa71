"""A reader's own loss, model, noise or backbone, as the value of a setting.

Its name holds a hash of its own source. What it calls is not followed: ``running/probes.py``
notices an edit there by what the code computes.
"""

import dis
import hashlib
import inspect
import json
import pickle
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from torch import nn

from cpo_tutorial._support.errors import InputError

OWN = "own:"
#: An upgrade of these is no edit to a class that builds on them.
LIBRARIES = ("builtins", "cpo_tutorial", "timm", "torch", "torchvision")


class Own(str):
    """The name that files and tables show. The code goes with it, in memory only."""

    code: Any

    @classmethod
    def of(cls, code: Any, title: str = "") -> "Own":
        inner = getattr(code, "func", code)  # Of a functools.partial.
        title = title or getattr(inner, "__name__", type(inner).__name__).strip("<>")
        own = cls(f"{OWN}{title}:{source_hash(code)}")
        own.code = code
        return own

    def takes(self, parameter: str) -> bool:
        code = self.code.forward if isinstance(self.code, nn.Module) else self.code
        with suppress(ValueError):  # Some of torch's own functions have no signature.
            return parameter in inspect.signature(code).parameters
        return False

    def __getstate__(self) -> bytes:
        """For a pool's workers, which cannot import what a notebook defines."""
        return _dumped(self.code)

    def __setstate__(self, code: bytes) -> None:
        self.code = pickle.loads(code)

    def __deepcopy__(self, _: Any) -> "Own":
        return self


def fresh_copy(code: Any) -> Any:
    """Unlike ``deepcopy``, this also copies what a closure holds."""
    return pickle.loads(_dumped(code))


def _dumped(code: Any) -> bytes:
    import cloudpickle

    return cloudpickle.dumps(code)


def title_of(name: str) -> str:
    return name.split(":")[1]


def code_of(name: str, remedy: str = "Give the code itself, in Python.") -> Any:
    if not isinstance(name, Own):
        raise InputError(f"{name!r} stands for your own code, which is never saved. {remedy}")
    return name.code


def source_hash(code: Any) -> str:
    """Of compiled source, so that comments and the place of its file have no say."""
    return hashlib.sha256(json.dumps(_source(code)).encode()).hexdigest()[:12]


def _source(code: Any) -> Any:
    if isinstance(code, CodeType):
        inner = [_source(c) if isinstance(c, CodeType) else _value(c) for c in code.co_consts]
        return [code.co_code.hex(), code.co_names, inner]
    if isinstance(code, partial):
        return [_source(code.func), _value(code.args), _value(code.keywords)]
    if isinstance(code, property):
        return _source(code.fget)
    code = inspect.unwrap(getattr(code, "__func__", code))
    if inspect.isfunction(code) and _is_own(code):
        named = {name: code.__globals__.get(name) for name in _globals_read(code.__code__)}
        enclosed = [cell.cell_contents for cell in code.__closure__ or ()]
        values = code.__defaults__, code.__kwdefaults__, named, *enclosed
        return [_source(code.__code__), _value(values)]
    if isinstance(code, type):
        members = (item for base in filter(_is_own, code.__mro__) for item in vars(base).items())
        # Python's own notes, such as __module__ and __doc__, are left out.
        return [_source(each) for name, each in members if callable(each) or name[:2] != "__"]
    if callable(code) and not inspect.isroutine(code):  # A module, or another object to call.
        parts = code.modules() if isinstance(code, nn.Module) else [code]
        return [[_source(type(part)), _value(getattr(part, "__dict__", {}))] for part in parts]
    return _value(code)


def _globals_read(code: CodeType) -> list[str]:
    own = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    inner = [_globals_read(each) for each in code.co_consts if isinstance(each, CodeType)]
    return sorted(own.union(*inner))


def _value(value: Any) -> Any:
    """Numbers and text as they are. Anything else is left to the probe."""
    if isinstance(value, dict):
        return {str(name): _value(each) for name, each in value.items() if _value(each)}
    if isinstance(value, tuple):
        return [_value(each) for each in value]
    return repr(value) if isinstance(value, int | float | str) else None


def _is_own(code: Any) -> bool:
    return str(code.__module__).partition(".")[0] not in LIBRARIES
