"""Should I use CPO? A sweep of both losses on a user's data, and its verdict in words."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cpo_tutorial._support.errors import InputError, TrainingError
from cpo_tutorial._support.files import as_path, claimed
from cpo_tutorial.experiments.comparisons import Interval, Rule, compare, tuned
from cpo_tutorial.experiments.experiment_file import Plan
from cpo_tutorial.experiments.results import check_replaceable, write_results
from cpo_tutorial.experiments.sweep import Runner
from cpo_tutorial.reports.comparison import PAGE, write_comparison
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.inputs import Data, resolve
from cpo_tutorial.running.settings import checked_all
from cpo_tutorial.storage.settings import Values

#: Three for each, around chapter 12's advice: CPO bears about three times BCE's λ.
CONCEPT_WEIGHTS = {"cpo": (3, 10, 30), "bce": (1, 3, 10)}
#: As many for a third loss, of whose scale we know nothing.
WIDE_WEIGHTS = (1, 5, 25)
NO_CONCEPTS = {"model": "no_concepts", "loss": "bce", "randint": 0}
NO_CONCEPTS |= {"repair": False, "soft_repair": False, "bounded_repair": False}
#: The runs are planned without the data, so they are given the defaults that follow from those.
OF_THE_DATA = ("data", "backbone", "image_size", "whole_image")


def compare_losses(
    data: Data,
    out: str | Path,
    *,
    seeds: int = 5,
    concept_weights: Sequence[float] = (),
    root: str | Path | None = None,
    download: bool = False,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Train CPO, BCE and a model with no concepts, print a verdict, and return the differences.

    Args:
        out: A folder for ``comparison.csv``, ``comparison.html`` and the runs, which are reused.
        concept_weights: The values of λ from which each loss and seed chooses, by validation.
        data/root/download/progress/settings: As in ``run``. A ``loss``, such as your own
            function, is compared with both.
    """
    if {"seed", "concept_weight"} & {*settings} or settings.get("model") == "no_concepts":
        raise InputError("A comparison sets seed and concept_weight, and adds no_concepts.")
    if not isinstance(seeds, int) or seeds < 2:
        raise InputError(f"An interval needs 2 seeds or more, not {seeds!r}.")
    settings = checked_all(settings)
    weights = CONCEPT_WEIGHTS
    if "loss" in settings:
        weights = {settings.pop("loss"): WIDE_WEIGHTS} | CONCEPT_WEIGHTS
    grids = {loss: sorted({*concept_weights} or usual) for loss, usual in weights.items()}
    out = as_path(out)
    with claimed(out):
        _check_unused(out)
        source = resolve(data, settings | {"loss": "cpo"}, root, download, progress)
        prepared = source.prepared
        of_the_data = {name: getattr(source.settings, name) for name in OF_THE_DATA}
        plans = _plans(settings | of_the_data, grids, seeds)
        runner = Runner(out, out.absolute() / "runs", progress=progress, source=source)
        runs = runner.tabulate("folds", plans, out / "runs.csv")

        done, methods = runs[runs["error"] == ""], list(runs["method"].unique())
        if len(done.value_counts(["method", "seed"])) < len(methods) * seeds:
            raise TrainingError(f"Too many runs failed to compare. {max(runs['error'])}")
        best = tuned(done, ["fold"])
        found = _differences(best, methods, len(prepared.test))
        write_results(found.to_dict("records"), out / "comparison.csv")
        verdict = write_comparison(out, found, runs, best, grids, source.settings, prepared)
    print(verdict)
    return found


def _check_unused(out: Path) -> None:
    check_replaceable(out / "comparison.csv", out / "runs.csv")
    if (out / PAGE).exists() and not (out / "comparison.csv").exists():
        raise InputError(f"{out} holds a {PAGE} that is not ours. Choose another --out.")


def _plans(shared: Values, grids: dict[str, list[float]], seeds: int) -> list[Plan]:
    arms = [{"loss": loss, "concept_weight": weight} for loss in grids for weight in grids[loss]]
    wanted = [
        shared | arm | {"seed": seed} for seed in range(seeds) for arm in [*arms, NO_CONCEPTS]
    ]
    return [Plan(make_settings(**values).method, values, [], {}) for values in wanted]


def _differences(best: pd.DataFrame, methods: list[str], images: int) -> pd.DataFrame:
    """Seeds share their test images, so an interval adds the spread over folds of those."""
    rule, plain = Rule(pairs=[*combinations(methods, 2)]), methods[-1]
    folds = best[best["fold"] > 0].groupby(["method", "fold"])[list(rule.scores)].mean()
    by_fold = compare(folds.reset_index(names=["method", "seed"]), rule, at=[])
    found = compare(best[best["fold"] == 0], rule, at=[])
    found["from_seeds"] = found["high"] - found["difference"]
    # Where no test image tells two models apart, three in as many others might.
    found["from_test"] = np.fmax(by_fold["high"] - by_fold["difference"], 3 / images)
    mean, reach = found["difference"], np.hypot(found["from_seeds"], found["from_test"])
    found["low"], found["high"] = mean - reach, mean + reach
    intervals = found[["difference", "low", "high", "seeds"]].to_numpy()
    found["verdict"] = [rule.verdict(Interval(*each)) for each in intervals]
    meant = (found["baseline"] != plain) | (found["score"] == "task_accuracy")
    return found[meant & mean.notna()].reset_index(drop=True)
