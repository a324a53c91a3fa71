"""Choosing each plan's settings from its candidates, by validation score alone."""

from collections.abc import Sequence

import pandas as pd

from cpo_tutorial.errors import TrainingError
from cpo_tutorial.files import digest
from cpo_tutorial.runs.settings import as_cells
from cpo_tutorial.sweeps.experiment_file import Plan, Values
from cpo_tutorial.sweeps.jobs import Job
from cpo_tutorial.sweeps.runner import Outcome, Runner, cause


class Tuning:
    """Runs every candidate. Plans that are tuned at the same point share their trials."""

    def __init__(self, plans: Sequence[Plan], runner: Runner) -> None:
        self.trials = {
            _key(plan, candidate): (plan.method, plan.tuned_at | candidate)
            for plan in plans
            for candidate in plan.candidates
        }
        outcomes = runner.run([values for _, values in self.trials.values()], tuning=True)
        self.outcomes = dict(zip(self.trials, outcomes, strict=True))

    def best(self, plan: Plan) -> Values | Exception:
        """A plan's settings, with the candidate that validates best. The first wins a tie."""
        if not plan.candidates:
            return plan.settings
        tried = [self.outcomes[_key(plan, candidate)] for candidate in plan.candidates]
        failures = [each for each in tried if isinstance(each, Exception)]
        for failure in failures:
            if not isinstance(failure, TrainingError):  # A rate that diverges is an answer.
                return failure
        scores = pd.Series([_score(each) for each in tried], dtype=float)
        if scores.isna().all():
            reason = f" {failures[0]}" if failures else ""
            return TrainingError(f"No candidate could be tuned.{reason}")
        return plan.settings | plan.candidates[int(scores.argmax())]

    def rows(self) -> list[Values]:
        rows = []
        for key, (method, values) in self.trials.items():
            outcome = self.outcomes[key]
            error = cause(outcome) if isinstance(outcome, Exception) else ""
            head = {"method": method, **as_cells(values)}
            rows.append(head | {"val_score": _score(outcome), "error": error})
        return rows


def _key(plan: Plan, candidate: Values) -> str:
    return digest(plan.method, plan.tuned_at | candidate)


def _score(trial: Outcome) -> float | None:
    return trial.saved()[0]["val_score"] if isinstance(trial, Job) else None
