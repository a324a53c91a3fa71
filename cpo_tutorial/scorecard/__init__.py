"""From ``claims.toml`` and tables of results to a verdict on each claim."""

import json
import math
import tomllib
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cpo_tutorial import recorded
from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial.experiments.comparisons import Interval, Rule, paired, tuned, with_gain
from cpo_tutorial.scorecard import theory

__all__ = ["scorecard"]

Entry = dict[str, Any]

FEW_GROUPS = 4
#: Scores that are read from a column of JSON lists.
FROM_LISTS: dict[str, tuple[str, Callable[[list[float]], float]]] = {
    "after_few": ("curve_uncertain", lambda curve: curve[min(FEW_GROUPS, len(curve) // 2)]),
    "after_few_random": ("curve_random", lambda curve: curve[min(FEW_GROUPS, len(curve) // 2)]),
    "unevenness": ("rising_by_concept", lambda shares: float(np.nanstd(shares))),
}


def scorecard(results: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None) -> pd.DataFrame:
    """Put each of the paper's claims to the test.

    Args:
        results: ``None`` judges by the recorded results. A table of your own runs on one data
            set, from a sweep or ``read_results``, is judged alone. A mapping from names of
            recorded experiments to tables replaces just those.

    Returns:
        A row for each test of each ``claim``, with the paper's number, ours and its interval,
        whether it ``fits``, its ``finding``, and the claim's ``verdict``. A test needs two seeds.
    """
    book = tomllib.loads(Path(__file__).with_name("claims.toml").read_text(encoding="utf-8"))
    rule, own = Rule(**book["compare"]), isinstance(results, pd.DataFrame)
    if isinstance(results, pd.DataFrame):
        _check_own(results)
    for name in results if isinstance(results, Mapping) else ():
        check_name("recorded experiment", name, recorded.experiment_names())

    @cache
    def table(name: str) -> pd.DataFrame:
        given = results if own else (results or {}).get(name)
        return _with_scores(given if isinstance(given, pd.DataFrame) else recorded.results(name))

    rows = []
    for claim in book["claims"]:
        tests = []
        for test in claim["tests"]:
            of_table = book["evidence"].get(test.get("table"), claim.get("evidence"))
            shown = {"evidence": test.get("evidence", of_table)}
            if "theory" in test:
                tests += [] if own else [_theory_row(test) | shown]
            elif not own or test.get("general", True):
                scale = "your runs" if own else book["scales"][test["table"]]
                row = _results_row(test, table(test["table"]), rule, own)
                tests.append(row | {"scale": scale} | shown)
        about = {key: claim[key] for key in ("claim", "topic", "source", "next")}
        verdict = _verdict({test["finding"] for test in tests} - {"not run", "one seed"})
        rows += [about | {"verdict": verdict} | test for test in tests]
    return pd.DataFrame(rows)


def _finding(expected: str, found: Interval, rule: Rule) -> str:
    """Whether an interval bears out a claim, says the opposite, or is too wide to say."""
    outcome = rule.verdict(found)
    if outcome == expected or (expected == "not lower" and found.low > -rule.margin):
        return "fits"
    if expected == "not lower" and outcome == "lower":  # The paper's may be a little lower too.
        return "falls short"
    return {"tie": "no difference", "unclear": "unclear"}.get(outcome, "reversed")


def _verdict(findings: set[str]) -> str:
    findings = {"reversed" if each == "falls short" else each for each in findings}
    if "fits" in findings:
        mixed = "holds in part, reversed in part" if "reversed" in findings else "holds in part"
        return "holds" if len(findings) == 1 else mixed
    strongest = [each for each in ("reversed", "unclear") if each in findings]
    return next(iter(strongest), "not seen at our scale" if findings else "not tested")


def _theory_row(test: Entry) -> Entry:
    value, fits = getattr(theory, test["theory"])()
    row = {"test": test["what"], "expected": test["expect"], "ours": value, "fits": fits}
    return row | {"finding": "fits" if fits else "fails", "scale": "from the formula"}


def _results_row(test: Entry, runs: pd.DataFrame, rule: Rule, own: bool) -> Entry:
    runs = runs[runs["track"].isin(test["tracks"])] if "tracks" in test and not own else runs
    runs = runs.query(test["where"]) if "where" in test else runs
    runs = tuned(runs) if test.get("tuned") and not own else runs
    sides = [_side(runs, test, side) for side in ("ours", "baseline")]
    measured = all(len(side) and test["score"] in side for side in sides)
    found = rule.interval(
        paired(sides[0], sides[1], test["score"]) if measured else pd.Series(dtype=float)
    )
    outcome = rule.verdict(found) if found.seeds > 1 else None
    unjudged = "one seed" if found.seeds == 1 and not own else "not run"
    finding = _finding(test["expect"], found, rule) if outcome else unjudged
    return {
        "test": test["what"],
        "expected": test["expect"],
        "paper": _papers_difference(test, runs),
        **dict(zip(("ours", "low", "high", "seeds"), found, strict=True)),
        "outcome": outcome,
        "finding": finding,
        "fits": None if finding == "not run" else finding == "fits",
    }


def _side(runs: pd.DataFrame, test: Entry, side: str) -> pd.DataFrame:
    """A side is a method's name, or a table of values that its runs have."""
    wanted = test[side] if isinstance(test[side], dict) else {"method": test[side]}
    for column, value in wanted.items():
        runs = runs[runs[column] == value]
    return runs


def _papers_difference(test: Entry, runs: pd.DataFrame) -> float:
    """The same difference in the paper's table, for these runs' data set, or else for CUB."""
    if "paper" not in test:
        return math.nan
    numbers = recorded.paper_results().query(test["paper"])
    same_data = numbers["data"].str.lower().isin(runs["data"])
    for chosen in (same_data, numbers["data"] == "CUB"):
        if chosen.any():
            numbers = numbers[chosen]
            break
    ours, baseline = (_side(numbers, test, side)["mean"] for side in ("ours", "baseline"))
    return float(ours.iloc[0] - baseline.iloc[0]) * test.get("paper_factor", 1)


def _with_scores(runs: pd.DataFrame) -> pd.DataFrame:
    runs = with_gain(runs[~_filled(runs["error"])] if "error" in runs else runs).copy()
    runs["incomplete"] = (runs["data"] == "celeba") | _filled(runs["hidden_groups"])
    runs["weights"] = runs["weights"].fillna("best") if "weights" in runs else "best"
    runs["uniform"] = runs["noise_kind"] == "uniform"
    for score, (column, read) in FROM_LISTS.items():
        if column in runs:
            runs[score] = runs[column].map(json.loads, "ignore").map(read, "ignore")
    if "after_few" in runs:
        runs["from_asking_well"] = runs["after_few"] - runs["after_few_random"]
    return runs


def _filled(column: pd.Series) -> pd.Series:
    return column.notna() & (column != "")


def _check_own(runs: pd.DataFrame) -> None:
    for column in ("method", "data", "hidden_groups", "noise", "noise_kind", "seed"):
        if column not in runs:
            raise InputError(
                f"The table has no column {column!r}. Give what sweep or read_results returned."
            )
    if runs["data"].nunique() > 1:
        names = ", ".join(runs["data"].unique())
        raise InputError(f"The table mixes data sets ({names}). Judge them one at a time.")
