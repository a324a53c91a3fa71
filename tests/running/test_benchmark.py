"""One call enters the benchmark. Most tests cut its epochs to one, and so judge no score."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

from cpo_tutorial import InputError, bce_loss, benchmark, recorded, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.data import cub_features
from cpo_tutorial.experiments.comparisons import best_try, merits
from cpo_tutorial.experiments.jobs import Job
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.views.board import HEADS, METHODS, TRACKS, standings

BOARD = recorded.board_scores(recorded.results("benchmark"))
ONE_CELL = {"tracks": "wbcatt_clean", "seeds": 1, "progress": False}
ODD = "=1+1 | <b>λ_é</b> & 50% \\x {$}"


@pytest.fixture
def trained(monkeypatch):
    """The jobs that were computed."""
    path, jobs, save = recorded.experiment_path("benchmark"), [], Job.save
    Path("benchmark.toml").write_text(
        path.read_text("utf-8").replace("epochs = 15", "epochs = 1"), "utf-8"
    )
    shutil.copy(path.with_suffix(".csv"), "benchmark.csv")
    monkeypatch.setattr(recorded, "experiment_path", lambda _: Path("benchmark.toml").absolute())
    monkeypatch.setattr(Job, "save", lambda job, rows: jobs.append(job) or save(job, rows))
    return jobs


def scaled(logits, labels, by):
    return by * bce_loss(logits, labels)


def test_the_board_has_every_method_on_every_track_with_five_seeds():
    seeds = BOARD.groupby(["method", "track"]).size()
    assert {*seeds} == {5} and len(seeds) == len(METHODS) * len(TRACKS)
    assert [*BOARD["track"].unique()] == [*TRACKS] and {*BOARD["method"]} == {*METHODS}
    assert BOARD.query("track == 'cub_clean'")["concept_auc"].min() > 0.92


def test_no_methods_best_try_lies_at_the_edge_of_its_grid_on_most_tracks():
    tries = recorded.read_results(recorded.FOLDER / "benchmark.tuning.csv")
    for method, own in tries.groupby("method"):
        tried = own["learning_rate" if method == "No concepts" else "concept_weight"]
        best = pd.Series(tried[each.index[best_try(each)]] for _, each in own.groupby("track"))
        assert best.isin([tried.min(), tried.max()]).mean() <= 0.5, method


def test_each_learning_rate_is_the_pilots_choice_and_not_at_the_edge_of_its_grid():
    pilot = recorded.results("benchmark_pilot")
    pilot["merit"] = pd.concat(merits(each) for _, each in pilot.groupby(["method", "track"]))
    options = ["gce_exponent", "assumed_noise", "learning_rate"]
    for method, own in pilot.groupby("method"):
        means = own.groupby(options)["merit"].mean()
        good = means[means > means.max() - 0.002].reset_index()
        choice = good.sort_values(options, ascending=[False, False, True]).iloc[0][options]
        settings = make_settings(**recorded.recipe("benchmark", method))
        assert [getattr(settings, name) for name in options] == choice.tolist(), method
        assert own["learning_rate"].min() < settings.learning_rate < own["learning_rate"].max()


def test_every_method_validates_on_the_same_labels():
    def blank(data):
        return data.map_splits(lambda split: replace(split, concepts=0 * split.concepts))

    shared = {"classes": 12, "noise": 0.3, "epochs": 1, "repair_validation": True}
    repairs = [{}, {"repair": True}, {"repair": True, "repair_kind": "vote"}, {"repair": blank}]
    first, *others = (run("cub_features", **shared, **each).data for each in repairs)
    assert all(each.val.concepts.equal(first.val.concepts) for each in others)
    truth = cub_features(classes=12)
    wrong = [
        (first.splits[k].concepts != truth.splits[k].concepts).float().mean()
        for k in ("train", "val")
    ]
    assert wrong[0] > 0.25 and wrong[1] < 0.15


def test_a_cleaning_step_enters_and_gets_the_experts_images_and_no_test_split(trained):
    def only_the_expert(data):
        assert len(data.test) == 1 and data.train.reviewed.isfinite().all(1).sum() == 96
        return replace(data, train=replace(data.train, concepts=data.train.reviewed))

    entry = {"Mine": {"repair": only_the_expert, "concept_weight": 5, "learning_rate": 0.01}}
    found = benchmark(entry, "out", tracks="cub_machine_expert", seeds=1, progress=False)
    assert found["error"].iloc[-1] == "" and found["concept_auc"].iloc[-1] > 0.5
    assert trained[0].settings.learning_rate == 0.01


def test_a_cell_of_the_board_repeats_within_the_spread_over_seeds():
    again = {"Again": {"loss": "cpo", "concept_weight": [20, 4, 100], "learning_rate": 0.0133}}
    found = benchmark(again, "out", tracks=["cub_flips_0.2"], seeds=1).set_index("method")
    stored = found.loc["CBM-CPO", [*HEADS]]
    assert len(stored) == 5
    spread = 3 * stored.std() + 0.002
    assert ((found.loc["Again", [*HEADS]] - stored.mean()).abs() <= spread).all()


def test_only_the_newcomer_runs_and_again_only_if_it_was_edited(trained):
    def enter(by, **options):
        return benchmark({"Mine": {"loss": partial(scaled, by=by)}}, "out", **ONE_CELL, **options)

    first = enter(1.0)
    assert len(trained) == 4 and {*first["method"]} == {*BOARD["method"], "Mine"}
    pd.testing.assert_frame_equal(enter(1.0), first)
    assert len(trained) == 4
    with ThreadPoolExecutor(1) as pool, pytest.warns(Notice, match="earlier runs"):
        edited = enter(0.01, executor=pool)
    assert len(trained) == 8 and edited["concept_auc"].iloc[-1] < first["concept_auc"].iloc[-1]


def test_a_loss_that_fails_takes_no_other_with_it_and_names_stay_text(trained):
    methods = {
        "Raises": {"loss": lambda logits, labels: logits.no_such_thing()},
        "Not a number": {"loss": lambda logits, labels: logits.mean() * torch.nan},
        ODD: {"loss": "gce", "concept_weight": 3},
    }
    with pytest.warns(Notice, match="Failed"):
        found = benchmark(methods, "out", **ONE_CELL).set_index("method")
    assert "no_such_thing" in found.error["Raises"] and "nan" in found.error["Not a number"]
    assert found.error[ODD] == "" and found.concept_auc[ODD] > 0.6
    assert found.loc[["Raises", "Not a number"], [*HEADS]].isna().all(axis=None)

    text = {k: Path(f"out/leaderboard.{k}").read_text("utf-8") for k in ("csv", "md", "html")}
    assert all("no_such" in each.replace("\\", "") for each in text.values())
    assert "<b>λ" not in text["html"] and "'=1+1" in text["csv"]
    rows = [line for line in text["md"].splitlines() if line.startswith("|")]
    assert {line.replace("\\|", "").count("|") for line in rows} == {6}
    assert Path("out/noise.pdf").read_bytes().startswith(b"%PDF")
    assert Path("out/noise.png").stat().st_size > 50_000
    latex = Path("out/leaderboard.tex").read_text("ascii")
    assert r"\& 50\%" in latex
    if shutil.which("pdflatex"):
        start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        Path("paper.tex").write_text(start + r"\input{out/leaderboard.tex}\end{document}")
        subprocess.run(
            ["pdflatex", "-halt-on-error", "-interaction=batchmode", "paper"], check=True
        )


@pytest.mark.parametrize(
    ("methods", "options", "cause"),
    [
        ({"Mine": bce_loss}, {}, "a name and settings"),
        ({"CBM-CPO": {}}, {}, "on the board already"),
        ({"Mine": {"epochs": 100}}, {}, "setting of an entry 'epochs'"),
        ({"Mine": {"concept_weight": [1, 2, 3, 4, 5]}}, {}, "no more"),
        ({"Mine": {"model": "probcbm", "loss": "cpo"}}, {}, "cannot be trained"),
        ({}, {"tracks": ["cub"]}, "track 'cub'"),
        ({}, {"seeds": 0}, "seeds is empty"),
    ],
)
def test_an_entry_that_breaks_the_protocol_is_refused_before_any_run(methods, options, cause):
    with pytest.raises(InputError, match=cause):
        benchmark(methods, "out", **options)
    assert not Path("out").exists()


def test_a_file_that_is_not_ours_is_never_replaced():
    Path("leaderboard.md").write_text("mine")
    with pytest.raises(InputError, match="not ours"):
        benchmark({}, ".")
    assert Path("leaderboard.md").read_text() == "mine"


def test_ties_are_shown_as_ties_and_a_low_calibration_error_leads():
    luck = pd.Series([0, 0.02, -0.02, 0.01, -0.01])
    runs = pd.concat(
        pd.DataFrame(dict.fromkeys(HEADS, level + luck)).assign(method=name, seed=range(5))
        for name, level in {"behind": 0.45, "best": 0.5, "tied": 0.496}.items()
    )
    erratic = runs.query("method == 'best'").assign(method="erratic")
    erratic[[*HEADS]] = erratic[[*HEADS]].add([0.06, -0.08, 0.04, -0.06, -0.01], axis=0)
    runs = pd.concat([runs, erratic])
    found = standings(runs.assign(track="t", source="yours", error=""))
    assert found["method"].tolist() == ["best", "tied", "erratic", "behind"]
    assert found["task_accuracy_mark"].tolist() == ["best", "tied", "unclear", "behind"]
    assert found["task_accuracy_leads"].tolist() == [True, True, True, False]
    assert found["calibration_error_mark"].tolist() == ["behind", "behind", "unclear", "best"]
