"""A sweep's scores, and the verdicts that its file asks for, as text."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import pandas as pd

from cpo_tutorial import views
from cpo_tutorial.experiments.comparisons import Rule, compare, with_gain

#: What tells a run's rows apart, in the measures that score it more than once.
ROW_NAMES = ("weights", "update", "share", "round", "fold")


def sweep_report(table: pd.DataFrame, varied: list[str], rule: Rule) -> str:
    """The scores and the verdicts, at each value of the ``varied`` settings."""
    done = table[table["error"] == ""]
    at = [name for name in ("track", *varied, *ROW_NAMES) if name in done and name != "seed"]
    scores = [name for name in dict.fromkeys([*views.tables.SCORES, *rule.scores]) if name in done]
    parts = [views.summary(done, scores, by=["method", *at])] if scores else []
    rule = replace(rule, scores=[name for name in rule.scores if name in with_gain(done)])
    pairs = [pair for pair in rule.pairs if rule.scores and {*pair} <= {*done["method"]}]
    if found := [compare(_level(done, p, at), replace(rule, pairs=[p]), at=at) for p in pairs]:
        parts.append(views.table(pd.concat(found).query("seeds > 0")))
    return "".join(f"\n{part}\n" for part in parts)


def _level(runs: pd.DataFrame, pair: Sequence[str], at: list[str]) -> pd.DataFrame:
    """A method with one value of a setting is set against each of the other's."""
    sides = [runs[runs["method"] == name] for name in pair]
    for name, (one, other) in product(at, [(0, 1), (1, 0)]):
        if sides[one][name].nunique() == 1:
            values = sides[other][[name]].drop_duplicates()
            sides[one] = sides[one].drop(columns=name).merge(values, how="cross")
    return pd.concat(sides)
