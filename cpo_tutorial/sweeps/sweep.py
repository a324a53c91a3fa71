"""Running an experiment file. Each run is saved as it ends, so a sweep can be resumed."""

import warnings
from concurrent.futures import Executor
from pathlib import Path

import pandas as pd

from cpo_tutorial.errors import Notice, check_name
from cpo_tutorial.runs.settings import as_cells
from cpo_tutorial.sweeps.experiment_file import Plan, Values, read_experiment
from cpo_tutorial.sweeps.measures import MEASURES
from cpo_tutorial.sweeps.results import write_results
from cpo_tutorial.sweeps.runner import Outcome, Runner, cause
from cpo_tutorial.sweeps.tuning import Tuning


def sweep(
    experiment: str | Path,
    out: str | Path,
    *,
    root: str | Path | None = None,
    download: bool = False,
    executor: Executor | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run an experiment file, reusing the runs in ``out`` whose settings and data match.

    The table is also written to ``out``, named after the file, and what tuning tried beside
    it. A run that fails gives a row with its ``error``, and is tried again the next time.
    Each cause of failure gives one warning.

    Args:
        experiment: The path of a TOML file.
        root: Where the data set is. The default is ``CPO_DATA``.
        download: Whether to fetch the data set if it is not there.
        executor: Any ``concurrent.futures.Executor``, to spread the runs over its workers.
            Each needs the package, and the data at the same path.
    """
    study, out = read_experiment(Path(experiment)), Path(out)
    check_name("measure", study.measure, MEASURES)
    (out / "runs").mkdir(parents=True, exist_ok=True)
    runner = Runner(study.measure, out.absolute() / "runs", root, download, executor, progress)

    tuning = Tuning(study.plans, runner)
    if tuning.trials:
        write_results(tuning.rows(), out / f"{study.name}.tuning.csv")

    outcomes = runner.run([tuning.best(plan) for plan in study.plans], tuning=False)
    ended = list(zip(study.plans, outcomes, strict=True))
    _warn_of_failures(ended)
    rows = [row for plan, outcome in ended for row in _rows(plan, outcome)]
    return write_results(rows, out / f"{study.name}.csv")


def _rows(plan: Plan, outcome: Outcome) -> list[Values]:
    if isinstance(outcome, Exception):
        head = {"method": plan.method or "failed", **as_cells(plan.settings)}
        return [head | {"error": cause(outcome)}]
    head = {"method": plan.method or outcome.settings.method, **outcome.settings.as_row()}
    return [head | row | {"error": ""} for row in outcome.saved()]


def _warn_of_failures(ended: list[tuple[Plan, Outcome]]) -> None:
    first_with: dict[str, Plan] = {}
    for plan, outcome in ended:
        if isinstance(outcome, Exception):
            first_with.setdefault(cause(outcome), plan)
    for reason, plan in first_with.items():
        described = ", ".join(f"{name}={value}" for name, value in plan.settings.items())
        warnings.warn(f"Failed: {described}. {reason}", Notice, stacklevel=3)
