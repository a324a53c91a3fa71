"""Entering the benchmark: its experiment file's sweep, with other methods in it."""

import warnings
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import pandas as pd

from cpo_tutorial import recorded
from cpo_tutorial._support.devices import best_device
from cpo_tutorial._support.errors import InputError, Notice, check_name
from cpo_tutorial._support.files import as_path, claimed
from cpo_tutorial.experiments.experiment_file import Plan, read_experiment
from cpo_tutorial.experiments.results import check_replaceable
from cpo_tutorial.experiments.sweep import Runner
from cpo_tutorial.losses import LOSSES
from cpo_tutorial.reports.leaderboard import FILES, write_leaderboard
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.settings import checked_all
from cpo_tutorial.views.board_figure import USUALLY_SHOWN

#: What an entry may set. All else is the protocol's, and the same for everyone.
OWN_CHOICES = (
    *("loss", "model", "randint", "repair", "repair_kind", "soft_repair", "bounded_repair"),
    *("concept_weight", "learning_rate", "sharpness"),
    *("class_prior", "imbalance_weights", "auxiliary_weight", "embedding_samples"),
    *(name for loss in LOSSES.values() for name in loss.options.values()),
)
TRIES = 4


def benchmark(
    methods: Mapping[str, Mapping[str, Any]],
    out: str | Path,
    *,
    tracks: str | Iterable[str] | None = None,
    seeds: int | Iterable[int] = 5,
    shown: Iterable[str] = USUALLY_SHOWN,
    executor: Executor | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run your methods by the benchmark's protocol, and set them beside the recorded ones.

    Args:
        methods: For each name its settings, such as ``{"Mine": {"loss": function}}``. They may
            choose the loss and the model with their options, ``randint``, ``repair``, a
            ``learning_rate``, and four values of ``concept_weight``. With ``{}``, the recorded
            board alone is written.
        out: A folder for ``leaderboard.csv``, ``.md``, ``.tex`` and ``.html``, for ``noise.pdf``
            and ``.png``, and for the runs. Those that are there are used again.
        tracks: The default is all of them. The first is ``"cub_clean"``.
        seeds: How many, or which. The recorded methods always show their five.
        shown: The recorded methods that the figure draws beside yours.
        executor: As in ``sweep``.

    Returns:
        A row for each ``method``, ``track`` and ``seed``, with its test scores. If a run
        failed, they are NaN and ``error`` says why.
    """
    path, board = recorded.experiment_path("benchmark"), recorded.results("benchmark")
    known = list(board["track"].unique())
    chosen = known if tracks is None else _listed("tracks", tracks)
    for track in chosen:
        check_name("track", track, known)
    for method in (shown := [shown] if isinstance(shown, str) else [*shown]):
        check_name("recorded method", method, board["method"].unique())
    plans = _plans(path, methods, {*board["method"]}, _seeds(seeds))
    plans = [plan for track in chosen for plan in plans if plan.track == track]
    best_device()  # One that is not there would fail every run.
    with claimed(out := as_path(out)), warnings.catch_warnings():
        # Four of WBCAtt's published test images are training images too. The board's page says so.
        warnings.filterwarnings("ignore", "The model trained on 4 of these 3,099", Notice)
        _check_unused(out)
        runs = [board.assign(source="recorded")]
        if plans:
            runner = Runner(path.parent, out.absolute() / "runs", None, False, executor, progress)
            own = runner.tabulate("calibrated", plans, out / "runs.csv")
            runs.append(own.assign(source="yours"))
        best = recorded.board_scores(pd.concat(runs, ignore_index=True))
        write_leaderboard(best, chosen, shown, out)
    return best[best["track"].isin(chosen)].reset_index(drop=True)


def _plans(path: Path, methods: Any, taken: set[str], seeds: list[int]) -> list[Plan]:
    if not isinstance(methods, Mapping) or not all(
        isinstance(v, Mapping) for v in methods.values()
    ):
        raise InputError('Give each method a name and settings: {"Mine": {"loss": function}}.')
    entries = {}
    for name, settings in methods.items():
        if not isinstance(name, str) or not name.strip() or name in taken:
            raise InputError(f"{name!r} is on the board already, or is no name. Choose another.")
        for key in settings:
            check_name("setting of an entry", key, OWN_CHOICES)
        entries[name] = entry = dict(settings)
        if callable(entry.get("repair")):
            entry |= checked_all({"repair": entry["repair"]})
        if "concept_weight" in entry:
            weights = _listed("concept_weight", entry.pop("concept_weight"))
            if len(weights) > TRIES:
                raise InputError(f"A method gets {TRIES} values of concept_weight, no more.")
            entry |= (
                {"tune": {"concept_weight": weights}}
                if weights[1:]
                else {"concept_weight": weights[0]}
            )
    if not entries:
        return []
    plans = read_experiment(path, methods=entries, grid={"seed": seeds}).plans
    for plan in plans:  # A setting that cannot work is named before anything is run.
        for values in plan.trials or [plan.settings]:
            make_settings(**values)
    return plans


def _seeds(seeds: Any) -> list[int]:
    return _listed("seeds", range(seeds) if isinstance(seeds, int) else seeds)


def _listed(name: str, given: Any) -> list[Any]:
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    values = [given] if is_one else [*dict.fromkeys(given)]
    if not values:
        raise InputError(f"{name} is empty. Give at least one.")
    return values


def _check_unused(out: Path) -> None:
    check_replaceable(out / "leaderboard.csv", out / "runs.csv", out / "runs.tuning.csv")
    there = [name for name in FILES if (out / name).exists()]
    if there and not (out / "leaderboard.csv").exists():
        raise InputError(f"{out} holds a {there[0]} that is not ours. Choose another folder.")
