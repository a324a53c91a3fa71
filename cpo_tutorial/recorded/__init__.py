"""Results that the book shows but does not compute, beside the files that made them."""

from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial._support.errors import check_name
from cpo_tutorial.experiments.comparisons import Rule
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.results import epoch_curves, intervention_curves, read_results

__all__ = [
    "epoch_curves",
    "experiment_path",
    "intervention_curves",
    "paper_results",
    "read_results",
    "recipe",
    "results",
    "rule",
]

FOLDER = Path(__file__).parent
#: Experiments for a GPU, which come with no results.
FOR_GPUS = FOLDER / "for_gpus"
CONCEPT_SCORES = ("concept_auc", "calibration_error", "corrected_accuracy")
BOARD = ("method", "track", "seed", "task_accuracy", *CONCEPT_SCORES)


def experiment_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.toml"))


def experiment_path(name: str) -> Path:
    """The experiment file behind a recorded result, or that of an experiment for a GPU."""
    paths = {path.stem: path for each in (FOLDER, FOR_GPUS) for path in sorted(each.glob("*.toml"))}
    check_name("recorded experiment", name, paths)
    return paths[name]


def recipe(name: str, method: str) -> dict[str, Any]:
    """One method's settings in an experiment, as keywords for ``run``.

    Where the file lists several values, in its grid or for tuning, this takes the first.
    """
    plans = read_experiment(experiment_path(name)).plans
    check_name("method", method, dict.fromkeys(plan.method for plan in plans))
    first = next(plan for plan in plans if plan.method == method)
    return first.settings | next(iter(first.candidates), {})


def rule(name: str) -> Rule:
    """The comparisons that an experiment's file states, and its rule for a verdict."""
    return read_experiment(experiment_path(name)).rule


def results(name: str) -> pd.DataFrame:
    """What we recorded for an experiment."""
    check_name("recorded experiment", name, experiment_names())
    return read_results(experiment_path(name).with_suffix(".csv"))


def board_scores(runs: pd.DataFrame) -> pd.DataFrame:
    """What the leaderboard shows of the benchmark's runs."""
    runs = runs.reindex(columns=[*BOARD, "noise", "concept_weight", "source", "error", "model"])
    runs = runs.astype({"source": object, "error": object})
    runs = runs.fillna({"source": "recorded", "error": ""})
    without = runs.pop("model") == "no_concepts"
    runs.loc[without, [*CONCEPT_SCORES, "concept_weight"]] = float("nan")
    return runs


def by_flip_rate() -> pd.DataFrame:
    """BCE, CPO and the posterior on the packed birds, at five flip rates."""
    board, more = (board_scores(results(name)) for name in ("benchmark", "posterior_rates"))
    runs = pd.concat([board[board["method"].isin(more["method"])], more], ignore_index=True)
    return runs[runs["track"].str.match("cub_clean|cub_flips")]


def paper_results() -> pd.DataFrame:
    """Tables 1 to 6 of Penaloza et al. (2025), one row for each number."""
    return pd.read_csv(FOLDER / "paper.csv")
