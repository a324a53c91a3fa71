"""Running an experiment file: tune, run, and tabulate. A stopped sweep goes on where it was."""

import json
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from cpo_tutorial._support.devices import best_device
from cpo_tutorial._support.errors import InputError, TrainingError, check_name, explained, notice
from cpo_tutorial._support.fields import NotNegative, typed
from cpo_tutorial._support.files import as_path, check_writable, digest, read_json
from cpo_tutorial._support.progress import progress_bar
from cpo_tutorial.data.sets import DATA_SETS, PACKED
from cpo_tutorial.data.sets.folders import data_root
from cpo_tutorial.data.tables.reader import is_table
from cpo_tutorial.experiments.comparisons import VALIDATION, best_try
from cpo_tutorial.experiments.experiment_file import Plan, read_experiment
from cpo_tutorial.experiments.jobs import Address, Job, run_here, run_on
from cpo_tutorial.experiments.measures import MEASURES, Measure
from cpo_tutorial.experiments.results import check_replaceable, write_results
from cpo_tutorial.running.defaults import make_settings, resolved
from cpo_tutorial.running.inputs import Source, load_data
from cpo_tutorial.running.settings import DATA_SETTINGS, SETTINGS, Settings, as_cells
from cpo_tutorial.storage import version_1
from cpo_tutorial.storage.runs import defaults_taken
from cpo_tutorial.storage.settings import ABSENT, Values

#: A job whose result is on disk, or the reason why there is none.
Outcome = Job | Exception
#: A data set with its address, or the reason why it could not be loaded.
Found = tuple[Source, Address | None] | Exception
TRIES = ".tuning.csv"


def sweep(
    experiment: str | Path,
    out: str | Path,
    *,
    root: str | Path | None = None,
    download: bool = False,
    executor: Executor | None = None,
    checkpoint_minutes: float | None = None,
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
        checkpoint_minutes: The least time between two checkpoints of a run, by default 5 minutes.
    """
    path, out = as_path(experiment), as_path(out)
    study = read_experiment(path)
    check_name("measure", study.measure, MEASURES)
    measure, plans = MEASURES[study.measure], study.plans
    if idle := [name for plan in plans for name in plan.settings if name in measure.ignores]:
        notice(f"{idle[0]} has no effect on the measure {study.measure!r}, and is not recorded.")
    results = out / f"{path.stem}.csv"
    check_replaceable(results, results.with_suffix(TRIES))
    check_writable(out)
    minutes = typed("checkpoint_minutes", checkpoint_minutes, NotNegative | None)
    best_device()  # One that is not there would fail every run.
    runner = Runner(
        path.parent,
        out.absolute() / "runs",
        root,
        download,
        executor,
        progress,
        checkpoint_minutes=minutes,
    )
    return runner.tabulate(study.measure, plans, results)


def _best(plan: Plan, trials: list[Outcome]) -> Values | Exception:
    """A plan's settings, with the candidate that validates best. The first wins a tie."""
    if not trials:
        return plan.settings
    failures = [each for each in trials if isinstance(each, Exception)]
    for failure in failures:
        if not isinstance(failure, TrainingError):  # A rate that diverges is an answer.
            return failure
    tries = pd.DataFrame(map(_scores, trials), dtype=float)
    if tries["val_score"].isna().all():
        return TrainingError(f"No candidate could be tuned. {failures[0] if failures else ''}")
    return plan.settings | plan.candidates[best_try(tries)]


def _scores(trial: Outcome) -> Values:
    row = trial.saved()[0] if isinstance(trial, Job) else {}
    return {name: row.get(name) for name in VALIDATION}


def _trial_row(plan: Plan, values: Values, trial: Outcome) -> Values:
    error = explained(trial) if isinstance(trial, Exception) else ""
    return {**plan.names, **as_cells(values), **_scores(trial), "error": error}


def _rows(plan: Plan, outcome: Outcome, measure: Measure) -> list[Values]:
    if isinstance(outcome, Exception):
        head = {**plan.names, "method": plan.method or "failed", **as_cells(plan.settings)}
        return [head | {"error": explained(outcome)}]
    used = {k: None if k in measure.ignores else v for k, v in outcome.settings.as_dict().items()}
    head = {**plan.names, "method": plan.method or outcome.settings.method, **as_cells(used)}
    return [head | row | {"error": ""} for row in outcome.saved()]


@dataclass
class Runner:
    """Does the runs that are not on disk yet. A failure stops only its own run."""

    beside: Path
    folder: Path
    root: str | Path | None = None
    download: bool = False
    executor: Executor | None = None
    progress: bool = True
    source: Source | None = None  # If the data are loaded already.
    checkpoint_minutes: float | None = None
    #: A failure is kept too, so that a failed download is tried only once.
    sources: dict[str, Found] = field(default_factory=dict)

    def tabulate(self, name: str, plans: list[Plan], path: Path) -> pd.DataFrame:
        """Tune and run the plans. Their table goes to ``path``, and any tries beside it."""
        chosen = self._tuned(MEASURES[name].tuning_task, plans, path.with_suffix(TRIES))
        ended = list(zip(plans, self.run(name, chosen), strict=True))
        first_failures: dict[str, Plan] = {}
        for plan, outcome in ended:
            if isinstance(outcome, Exception):
                first_failures.setdefault(explained(outcome), plan)
        for reason, plan in first_failures.items():
            notice(f"Failed: {', '.join(f'{k}={v}' for k, v in plan.settings.items())}. {reason}")
        return write_results([row for each in ended for row in _rows(*each, MEASURES[name])], path)

    def _tuned(self, task: str, plans: list[Plan], path: Path) -> list[Values | Exception]:
        # Plans that are tuned at the same point share their trials.
        trials = {digest(p.names, v): (p, v) for p in plans for v in p.trials}
        outcomes = self.run(task, [values for _, values in trials.values()])
        tuning = dict(zip(trials, outcomes, strict=True))
        if trials:
            write_results([_trial_row(*trials[key], tuning[key]) for key in trials], path)
        return [_best(p, [tuning[digest(p.names, values)] for values in p.trials]) for p in plans]

    def run(self, task: str, wanted: Sequence[Values | Exception]) -> list[Outcome]:
        """An outcome for each set of settings. One that is a failure already stays so."""
        planned = [v if isinstance(v, Exception) else self._job(task, v) for v in wanted]
        jobs = {each.path: each for each in planned if isinstance(each, Job)}
        missing = [job for path, job in jobs.items() if not path.exists()]
        if missing:
            self._name_changed_defaults(missing, {*jobs})
        endings = run_on(self.executor, missing) if self.executor else run_here(missing)
        with closing(endings):
            show = self.progress and bool(missing)
            ended = progress_bar(endings, task, show, total=len(missing), unit="run")
            failed = {job.path: error for job, error in ended if error is not None}
        return [failed.get(each.path, each) if isinstance(each, Job) else each for each in planned]

    def _name_changed_defaults(self, missing: list[Job], wanted: set[Path]) -> None:
        """Say so if a run must be made again only because a default is not what it was."""
        for path in sorted({*self.folder.glob("*.json")} - wanted):
            content = read_json(path)
            stored = ABSENT | content["settings"]
            taken = defaults_taken(stored)
            for job in (job for job in missing if job.task == content["task"]):
                changed = [k for k in SETTINGS if stored[k] not in (None, job.run.values[k])]
                if changed and all(k in taken and k not in job.settings.given for k in changed):
                    said = ", ".join(f"{name} = {json.dumps(stored[name])}" for name in changed)
                    notice(f"Stored runs took other defaults. To use them again, state {said}.")
                    return

    def _job(self, task: str, values: Values) -> Outcome:
        try:
            settings = make_settings(**values)
            found = self._source(settings)
            if isinstance(found, Exception):
                return found
            source, address = found
            settings = resolved(settings, source.loaded)
            job = Job(task, settings, source, self.folder, address, self.checkpoint_minutes)
            version_1.adopt_sweep_run(job.path, job.name, job.run, source.loaded)
        except InputError as error:
            return error
        return job

    def _source(self, settings: Settings) -> Found:
        if self.source:
            return self.source, None
        # A default may yet be resolved to another value than the same one that was given.
        key = digest([(getattr(settings, n), n in settings.given) for n in DATA_SETTINGS])
        if key not in self.sources:
            try:
                self.sources[key] = self._load(settings)
            except Exception as error:
                self.sources[key] = error
        return self.sources[key]

    def _load(self, settings: Settings) -> tuple[Source, Address]:
        root, table, download = None, None, False
        if settings.data not in DATA_SETS and is_table(self.beside / as_path(settings.data)):
            table = (self.beside / as_path(settings.data)).absolute()
            root = None if self.root is None else as_path(self.root).absolute()
        elif settings.data not in ("birds", *PACKED):  # Those have no folder.
            root, download = data_root(self.root).absolute(), self.download
        data = load_data(settings, root, download, table)
        source = Source(resolved(settings, data), data, self.progress)
        return source, Address(source.settings, root, table, source.identity)
