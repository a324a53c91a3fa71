"""Paired differences between methods, their intervals, and the rule that judges them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cpo_tutorial._support.errors import InputError, check_name

#: What a try is chosen by, as a run's row holds it.
VALIDATION = ("val_score", "val_task_accuracy", "val_concept_auc")
#: Flips at 0.45 leave this lead to a perfect model. A smaller one is not magnified any further.
LEAST_LEAD = 0.05


class Interval(NamedTuple):
    mean: float
    low: float
    high: float
    seeds: int


@dataclass(frozen=True)
class Rule:
    """An experiment file's ``[compare]`` table: what is compared, and what counts as a result.

    Attributes:
        confidence: Of the two-sided Student's t interval for the mean paired difference.
        margin: A difference smaller than this is of no practical interest.
        scores: The columns to compare.
        pairs: Each is a method and its baseline.
    """

    confidence: float = 0.95
    margin: float = 0.01
    scores: Sequence[str] = ("task_accuracy", "concept_auc")
    pairs: Sequence[Sequence[str]] = ()

    def __post_init__(self) -> None:
        for name in ("confidence", "margin"):
            if not isinstance(value := getattr(self, name), Real) or not 0 < float(value) < 1:
                raise InputError(f"{name} must be a number between 0 and 1, not {value!r}.")
        if not _names(self.scores):
            raise InputError(f"scores must be a list of names, not {self.scores!r}.")
        listed = isinstance(self.pairs, list | tuple)
        if not listed or not all(_names(pair) and len(pair) == 2 for pair in self.pairs):
            raise InputError('pairs must be a list such as [["method", "baseline"]].')

    def interval(self, differences: pd.Series) -> Interval:
        """With one seed there is no interval, and its ends are NaN."""
        mean, seeds = differences.mean(), int(differences.count())
        students_t = stdtrit(seeds - 1, (1 + self.confidence) / 2)
        reach = students_t * differences.std() / max(seeds, 1) ** 0.5
        return Interval(mean, mean - reach, mean + reach, seeds)

    def verdict(self, interval: Interval) -> str:
        """A ``"tie"`` if the interval lies within the margin. Otherwise, by its side of zero."""
        if -self.margin < interval.low and interval.high < self.margin:
            return "tie"
        return "higher" if interval.low > 0 else "lower" if interval.high < 0 else "unclear"


def compare(runs: pd.DataFrame, rule: Rule, *, at: str | Sequence[str] = "noise") -> pd.DataFrame:
    """Each of the rule's pairs and scores, at each value of the columns ``at``.

    Runs with the same seed share their wrong labels, initial weights and batches, so the
    differences are taken seed by seed.

    Returns:
        A row for each comparison, with the ``difference``, its ``low`` and ``high`` ends, the
        number of ``seeds`` and the ``verdict``.
    """
    keys = [at] if isinstance(at, str) else list(at)
    runs = with_gain(runs)
    for column in (*keys, *rule.scores, "method", "seed"):
        check_name("column", column, map(str, runs.columns))
    rows = []
    for method, baseline in rule.pairs:
        for name in (method, baseline):
            check_name("method", name, runs["method"].unique())
        for place, part in runs.groupby(keys) if keys else [((), runs)]:
            ours, theirs = (part[part["method"] == name] for name in (method, baseline))
            head = {"method": method, "baseline": baseline, **dict(zip(keys, place, strict=True))}
            for score in rule.scores:
                found = rule.interval(paired(ours, theirs, score))
                numbers = dict(zip(("difference", "low", "high", "seeds"), found, strict=True))
                rows.append(head | {"score": score, **numbers, "verdict": rule.verdict(found)})
    return pd.DataFrame(rows)


def best_try(tries: pd.DataFrame) -> int:
    """The position of the try that validates best. The first wins a tie, and a failure loses."""
    return int(merits(tries).fillna(-math.inf).argmax())


def merits(tries: pd.DataFrame) -> pd.Series:
    """How well each try validates, in units of accuracy.

    Accuracy and concept ROC-AUC count alike. But flips at a rate ρ shrink every try's lead over
    0.5 in ROC-AUC by 1 − 2ρ, so each lead is taken as a share of the largest, which cancels that.
    """
    merit = tries["val_score"].astype(float)
    if _has_both_scores(tries):
        lead = tries["val_concept_auc"].astype(float) - 0.5
        share = (lead / np.fmax(lead.max(), LEAST_LEAD)).fillna(0)
        merit = tries["val_task_accuracy"].astype(float) + share / 2
    return merit


def _has_both_scores(runs: pd.DataFrame) -> bool:
    """Runs that were stored with the mean of the two alone can be ranked only by that."""
    if not set(VALIDATION) <= set(runs.columns):
        return False
    return runs["val_task_accuracy"].isna().equals(runs["val_score"].isna())


def tuned(runs: pd.DataFrame, within: Sequence[str] = ("noise", "weights")) -> pd.DataFrame:
    """Of a grid, the best try of each method and seed, at each value of ``within``."""
    scored = runs.reset_index(drop=True)
    if not _has_both_scores(runs):  # Every method must be chosen by one rule.
        scored = scored.drop(columns="val_task_accuracy", errors="ignore")
    grids = scored.groupby(["method", "seed", *within], sort=False)
    return runs.iloc[[tries.index[best_try(tries)] for _, tries in grids]]


def paired(ours: pd.DataFrame, theirs: pd.DataFrame, score: str) -> pd.Series:
    """The difference in a score, for each seed that both sets of runs have."""
    if ours["seed"].duplicated().any() or theirs["seed"].duplicated().any():
        raise InputError(
            "A method has several runs with one seed, so the runs cannot be paired. Keep one "
            "value of each other setting, or name it in at."
        )
    return (ours.set_index("seed")[score] - theirs.set_index("seed")[score]).dropna()


def with_gain(runs: pd.DataFrame) -> pd.DataFrame:
    """Adds ``intervention_gain``: the accuracy that correcting every concept adds."""
    if "corrected_accuracy" not in runs:
        return runs
    return runs.assign(intervention_gain=runs["corrected_accuracy"] - runs["task_accuracy"])


def _names(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
