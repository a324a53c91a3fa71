"""Should I use CPO? A sweep of both losses on a user's data, and its verdict in words."""

from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cpo_tutorial import views
from cpo_tutorial._support.errors import InputError, TrainingError
from cpo_tutorial._support.files import as_path, claimed, write_files
from cpo_tutorial.experiments.comparisons import Interval, Rule, compare, tuned
from cpo_tutorial.experiments.experiment_file import Plan
from cpo_tutorial.experiments.results import check_replaceable, write_results
from cpo_tutorial.experiments.sweep import Runner
from cpo_tutorial.losses import loss_named
from cpo_tutorial.reports.pages import render
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.inputs import Data, Source, settle
from cpo_tutorial.running.settings import checked_all

#: Three for each, around chapter 12's advice: CPO bears about three times BCE's λ.
CONCEPT_WEIGHTS = {"cpo": (3, 10, 30), "bce": (1, 3, 10)}
#: As many for a third loss, of whose scale we know nothing.
WIDE_WEIGHTS = (1, 5, 25)
NO_CONCEPTS = {"model": "no_concepts", "loss": "bce", "randint": 0}
NO_CONCEPTS |= {"repair": False, "soft_repair": False}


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
    weights = ({settings.pop("loss"): WIDE_WEIGHTS} if "loss" in settings else {}) | CONCEPT_WEIGHTS
    grids = {loss: sorted({*concept_weights} or usual) for loss, usual in weights.items()}
    with claimed(out := as_path(out)):
        check_replaceable(out / "comparison.csv", out / "runs.csv")
        if (out / "comparison.html").exists() and not (out / "comparison.csv").exists():
            raise InputError(
                f"{out} holds a comparison.html that is not ours. Choose another --out."
            )
        chosen, prepared = settle(data, settings | {"loss": "cpo"}, root, download, progress)
        settings |= {
            name: getattr(chosen, name)
            for name in ("data", "backbone", "image_size", "whole_image")
        }
        arms = [{"loss": loss, "concept_weight": each} for loss in grids for each in grids[loss]]
        wanted = [settings | a | {"seed": s} for s in range(seeds) for a in [*arms, NO_CONCEPTS]]
        plans = [Plan(make_settings(**values).method, values, [], {}) for values in wanted]
        source = Source(chosen, None, None, prepared.identity(), progress=progress)
        source.loaded = source.prepared = prepared
        runner = Runner(out, out.absolute() / "runs", progress=progress, source=source)
        runs = runner.tabulate("folds", plans, wanted, out / "runs.csv")
        done, methods = runs[runs["error"] == ""], list(runs["method"].unique())
        if len(done.value_counts(["method", "seed"])) < len(methods) * seeds:
            raise TrainingError(f"Too many runs failed to compare. {max(runs['error'])}")
        best = tuned(done, ["fold"])
        found = _differences(best, methods, len(prepared.test))
        write_results(found.to_dict("records"), out / "comparison.csv")
        best = best[best["fold"] == 0]
        facts: dict[str, Any] = {"found": found, "best": best, "grids": grids, "methods": methods}
        facts |= {"settings": chosen}
        facts |= {
            "data": prepared,
            "views": views,
            "titles": [loss_named(loss).title for loss in grids],
        }
        text = render("comparison.txt", failed=len(runs) - len(done), **facts).decode().strip()
        write_files({out / "comparison.html": render("comparison.html", text=text, **facts)})
    print(text)
    return found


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
