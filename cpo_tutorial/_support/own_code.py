"""A reader's own loss, model, noise or backbone, as the value of a setting."""

import hashlib
import inspect
import pickle
import sys
import sysconfig
import uuid
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from torch import Tensor

from cpo_tutorial._support.errors import InputError

OWN = "own:"


class Own(str):
    """The name that files and tables show. The code goes with it, in memory only."""

    code: Any

    @classmethod
    def of(cls, code: Any, name: str = "") -> "Own":
        """Named by its title and its hash, so that edited code is another setting."""
        inner = getattr(code, "func", code)  # Of a functools.partial.
        title = getattr(inner, "__name__", type(inner).__name__).strip("<>")
        own = cls(OWN + (name or f"{title}:{code_hash(code)}"))
        own.code = code
        return own

    def __deepcopy__(self, _: Any) -> "Own":
        return self


def title_of(name: str) -> str:
    return name.split(":")[1]


def code_of(name: str, remedy: str = "Give the code itself, in Python.") -> Any:
    if not isinstance(name, Own):
        raise InputError(f"{name!r} stands for your own code, which is never saved. {remedy}")
    return name.code


def code_hash(code: Any) -> str:
    """Changes with the code, and with every function, class and value that it refers to."""
    summary = hashlib.sha256()
    pickler = _ByValue(SimpleNamespace(write=summary.update))
    pickler.fast, pickler.seen = True, set()  # Without a memo, equal values give equal bytes.
    try:
        pickler.dump(code)
    except Exception:  # What cannot be read may have changed, so it is never the same twice.
        summary.update(uuid.uuid4().bytes)
    return summary.hexdigest()[:12]


class _ByValue(pickle.Pickler):
    """Spells out the code that pickle would only name. Its bytes are hashed, and never loaded."""

    seen: set[Any]

    def reducer_override(self, thing: Any) -> Any:
        if thing is tuple:
            return NotImplemented
        return NotImplemented if (parts := self.parts(thing)) is None else (tuple, (parts,))

    def parts(self, thing: Any) -> list[Any] | None:
        if isinstance(thing, Tensor):
            return [thing.shape, thing.detach().cpu().double().numpy().tobytes()]
        if isinstance(thing, CodeType):
            return [thing.co_code, thing.co_consts, thing.co_names]
        if isinstance(thing, property | classmethod | staticmethod):
            return [thing.fget if isinstance(thing, property) else thing.__func__]
        wrapped = getattr(thing, "__dict__", {}).get("__wrapped__")  # Under a library's decorator.
        if not isinstance(thing, FunctionType | ModuleType | type):
            return wrapped and [wrapped]
        if thing in self.seen:
            return [thing.__name__]
        if _is_installed(thing):
            return [getattr(thing, "__module__", ""), thing.__name__, wrapped]
        self.seen.add(thing)
        if isinstance(thing, FunctionType):
            used = {name: thing.__globals__.get(name) for name in _names(thing.__code__)}
            enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
            return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, used, enclosed]
        members = vars(thing).items()
        kept = {k: v for k, v in members if callable(v) or not k.startswith(("__", "_abc"))}
        return [getattr(thing, "__bases__", ()), kept]


def _names(code: CodeType) -> list[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return sorted({*code.co_names}.union(*inner))


def _is_installed(thing: Any) -> bool:
    """Python's, a library's or this package's, as opposed to a script's or a notebook's."""
    if isinstance(thing, FunctionType):  # functools.wraps can give one another's __module__.
        package, file = thing.__globals__.get("__name__", ""), thing.__code__.co_filename
    else:
        module = inspect.getmodule(thing)
        package, file = getattr(module, "__name__", ""), getattr(module, "__file__", None) or ""
    ours = package.partition(".")[0] in ("cpo_tutorial", *sys.builtin_module_names)
    return ours or "-packages" in file or file.startswith(sysconfig.get_path("stdlib"))
