"""Experiment files: which methods to run, over which grid, and what to tune."""

import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, fields
from itertools import chain, product
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.files import FORMAT_VERSION, check_version
from cpo_tutorial.experiments.comparisons import Rule
from cpo_tutorial.running.settings import SETTINGS, as_cells, checked
from cpo_tutorial.storage.settings import Values

TABLES = ("settings", "grid", "tune", "tune_at", "tracks", "methods", "compare")
KEYS = ("format_version", "measure", "tune_each_seed", *TABLES)


@dataclass(frozen=True)
class Plan:
    """One run that an experiment asks for.

    Attributes:
        candidates: The combinations to choose from, on validation data. Empty if none.
        tuned_at: The settings under which the candidates are compared.
    """

    method: str
    settings: Values
    candidates: list[Values]
    tuned_at: Values
    track: str = ""

    @property
    def names(self) -> Values:
        return {"method": self.method} | ({"track": self.track} if self.track else {})

    @property
    def trials(self) -> list[Values]:
        return [self.tuned_at | candidate for candidate in self.candidates]


@dataclass(frozen=True)
class Experiment:
    measure: str
    plans: list[Plan]
    rule: Rule

    @property
    def varied(self) -> list[str]:
        """The settings that take several values within one method and track."""
        asked = pd.DataFrame(as_cells(plan.settings) | plan.names for plan in self.plans)
        counts = asked.groupby([*self.plans[0].names]).nunique().max()
        return list(counts.index[counts > 1])


def read_experiment(path: Path, **tables: Values) -> Experiment:
    """Read an experiment file, and check every key and type before anything is run.

    Args:
        tables: To use in place of the file's own, such as ``methods``.
    """
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    if not content:
        raise InputError(f"{path} is empty. Give it [settings], a [grid] or [methods].")
    check_version(content.get("format_version", FORMAT_VERSION), path)
    try:
        for key in content:
            if key in SETTINGS:
                raise InputError(f"{key} belongs under [settings] or [grid].")
            check_name("key", key, KEYS)
        measure, content = content.get("measure", "scores"), content | tables
        return Experiment(measure, list(_plans(content)), _rule(content))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _plans(content: Values) -> Iterator[Plan]:
    shared, tune_at = (_values(content, key) for key in ("settings", "tune_at"))
    grid, tune = (_lists(content, key) for key in ("grid", "tune"))
    for name, places in Counter([*shared, *grid, *tune]).items():
        if places > 1:
            raise InputError(f"{name} is in two of [settings], [grid] and [tune]. Keep one.")
    for name in tune_at:
        if name not in grid:
            raise InputError(f"[tune_at] names {name}, which is not in [grid].")

    if not isinstance(each_seed := content.get("tune_each_seed", False), bool):
        raise InputError(f"tune_each_seed must be true or false, not {each_seed!r}.")

    methods = _table(content, "methods") or {"": {}}
    tracks = _table(content, "tracks") or {"": {}}
    for name in chain(*(_table(tracks, track) for track in tracks)):
        if name in grid or name in tune:
            raise InputError(f"{name} is in [tracks], and in [grid] or [tune] too. Keep one.")
    for method, track in product(methods, tracks):
        own = dict(_table(methods, method))
        for key in own:
            check_name("setting", key, (*SETTINGS, "grid", "tune"))
        own_grid, own_tune = _lists(own, "grid"), _lists(own, "tune")
        fixed = {k: checked(k, v) for k, v in own.items() if k not in ("grid", "tune")}
        taken = fixed | own_grid | own_tune
        varied = {k: v for k, v in grid.items() if k not in taken} | own_grid
        tuned = {k: v for k, v in tune.items() if k not in taken} | own_tune
        if "seed" in tuned:
            raise InputError("A seed is not to be tuned. Move it to [grid].")
        where = {"seed": varied["seed"][0]} if "seed" in varied and not each_seed else {}
        where |= {k: v for k, v in tune_at.items() if k in varied}
        for point in _combinations(varied):
            settings = shared | _values(tracks, track) | fixed | point
            candidates = _combinations(tuned) if tuned else []
            yield Plan(method, settings, candidates, settings | where, track)


def _rule(content: Values) -> Rule:
    given = _table(content, "compare")
    for key in given:
        check_name("key of [compare]", key, (field.name for field in fields(Rule)))
    rule = Rule(**given)
    for name in chain(*rule.pairs):
        check_name("method", name, _table(content, "methods"))
    return rule


def _combinations(lists: dict[str, list[Any]]) -> list[Values]:
    return [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]


def _table(content: Values, key: str) -> Values:
    table = content.get(key, {})
    if not isinstance(table, dict):
        raise InputError(f"{key} must be a table of settings, not {table!r}.")
    return table


def _values(content: Values, key: str) -> Values:
    return {name: checked(name, value) for name, value in _table(content, key).items()}


def _lists(content: Values, key: str) -> dict[str, list[Any]]:
    lists = {}
    for name, values in _table(content, key).items():
        values = values if isinstance(values, list) else [values]
        if not values:
            raise InputError(f"{name} in [{key}] is an empty list. Give it a value.")
        lists[name] = list(dict.fromkeys(checked(name, value) for value in values))
    return lists
