"""What the reference promises, as plain data, and what would break a program that relies on it."""

import argparse
import inspect
import re
from importlib import import_module

from cpo_tutorial import recorded, run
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


def parameters(function):
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def describe(thing):
    if inspect.ismodule(thing):
        return {}
    if not inspect.isclass(thing):
        return {"parameters": parameters(thing)}
    if issubclass(thing, Exception):
        return {"bases": [base.__name__ for base in thing.__mro__]}
    ours = [base for base in thing.__mro__ if base.__module__.startswith("cpo_tutorial")]
    members = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    members = sorted(name for name in members if not name.startswith("_"))
    methods = {name: getattr(thing, name, None) for name in members}
    return {
        "parameters": parameters(thing),
        "members": members,
        "methods": {k: parameters(v) for k, v in methods.items() if inspect.isfunction(v)},
    }


def flags():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": {
            "values": action.nargs,
            "type": getattr(action.type, "__name__", "str"),
            "default": action.default,
            "required": action.required,
        }
        for command, parser in commands.choices.items()
        for action in parser._actions
        for flag in action.option_strings or [action.dest]
    }


def snapshot(names):
    return {
        "names": {name: describe(find(name)) for name in names if find(name) is not None},
        "flags": flags(),
        "settings": parameters(type(run(classes=2, epochs=1, progress=False).settings)),
        "recorded": sorted(path.stem for path in recorded.FOLDER.rglob("*.toml")),
    }


def broken_calls(released, now):
    """A parameter may be added, at the end or by keyword, if it has a default."""
    faults = [f"{old[0]} is gone or changed" for old in released if old not in now]
    faults += [
        f"{name} is new and required"
        for name, kind, default in now
        if [name, kind, default] not in released and default is None and "VAR_" not in kind
    ]
    before, after = ([p[0] for p in each if p[1] in POSITIONAL] for each in (released, now))
    return faults + ["the order changed"] * (after[: len(before)] != before)


def breaks(released, now):
    faults = []
    for name, old in released["names"].items():
        if (new := now["names"].get(name)) is None:
            faults.append(f"{name} is gone")
            continue
        found = broken_calls(old.get("parameters", []), new.get("parameters", []))
        for part in ("members", "bases"):
            found += [f"{each} is gone" for each in old.get(part, []) if each not in new[part]]
        for method, call in old.get("methods", {}).items():
            found += broken_calls(call, new["methods"].get(method, []))
        faults += [f"{name}: {fault}" for fault in found]
    for flag, old in released["flags"].items():
        faults += [f"{flag} is gone or changed"] * (now["flags"].get(flag) != old)
    commands = {flag.split()[0] for flag in released["flags"]}
    for flag in now["flags"].keys() - released["flags"].keys():
        required = now["flags"][flag]["required"] and flag.split()[0] in commands
        faults += [f"{flag} is new and required"] * required
    faults += broken_calls(released["settings"], now["settings"])
    return faults + [f"{n} is gone" for n in released["recorded"] if n not in now["recorded"]]
