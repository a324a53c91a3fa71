"""What the reference promises, as plain data, and what would break a program that relies on it.

Defaults are no part of it, since they may change.
"""

import argparse
import inspect
import re
from importlib import import_module

from cpo_tutorial.cli import build_parser

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def listed_names(reference):
    """The full name of everything that the reference page shows."""
    names = []
    for kind, name in re.findall(r"\.\. auto(\w+):: ([\w.]+)", reference):
        if kind == "module":
            names += [f"{name}.{member}" for member in import_module(name).__all__]
        else:
            names.append(name if "." in name else f"cpo_tutorial.{name}")
    return sorted({*names, *(f"cpo_tutorial.{n}" for n in import_module("cpo_tutorial").__all__)})


def find(name):
    module, _, member = name.rpartition(".")
    return getattr(import_module(module), member, None)


def calls(thing):
    """The names of the positional parameters in order, of all, and of those that are required."""
    if inspect.ismodule(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return {"positional": "", "all": "", "required": ""}
    found = inspect.signature(thing).parameters.values()
    named = [each for each in found if "VAR_" not in each.kind.name]
    return {
        "positional": " ".join(each.name for each in named if each.kind.name in POSITIONAL),
        "all": " ".join(each.name if each in named else "**" for each in found),
        "required": " ".join(each.name for each in named if each.default is each.empty),
    }


def flags():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": f"{action.nargs} {getattr(action.type, '__name__', 'str')}"
        + " required" * action.required
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def snapshot(names):
    return {"names": {n: calls(find(n)) for n in names if find(n) is not None}, "flags": flags()}


def broken_calls(released, now):
    """A parameter may be added, at the end or by keyword, if it has a default."""
    old, new = ({kind: names.split() for kind, names in each.items()} for each in (released, now))
    faults = [f"{name} is gone" for name in old["all"] if not {name, "**"} & {*new["all"]}]
    faults += [f"{name} is new and required" for name in {*new["required"]} - {*old["required"]}]
    same_order = new["positional"][: len(old["positional"])] == old["positional"]
    return faults + ["the order changed"] * (not same_order)


def breaks(released, now):
    faults = []
    for name, old in released["names"].items():
        found = broken_calls(old, now["names"][name]) if name in now["names"] else ["it is gone"]
        faults += [f"{name}: {fault}" for fault in found]
    for flag, old in released["flags"].items():
        faults += [f"{flag} is gone or changed"] * (now["flags"].get(flag) != old)
    commands = {flag.split()[0] for flag in released["flags"]}
    for flag in now["flags"].keys() - released["flags"].keys():
        required = "required" in now["flags"][flag] and flag.split()[0] in commands
        faults += [f"{flag} is new and required"] * required
    return faults
