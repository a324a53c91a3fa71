import gc
import subprocess
import sys
import time
import weakref
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from folders import make_cub, write_image

from cpo_tutorial import InputError, fit, recorded, sweep
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.cli import main
from cpo_tutorial.data.sets import DATA_SETS, load_cub
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.measures.gradients import compare_gradients
from cpo_tutorial.experiments.results import intervention_curves
from cpo_tutorial.recorded import read_results
from cpo_tutorial.running import run as single_run

SMALL = '[settings]\ndata = "cub"\nbackbone = "cnn"\nepochs = 2\n'
GRID = SMALL + '[grid]\nloss = ["bce", "cpo"]\nseed = [0, 1]\n'
TUNED = GRID + "[tune]\nlearning_rate = [1e-7, 1e30, 0.02]\n"


@pytest.fixture
def root(tmp_path):
    return make_cub(tmp_path / "data")


@pytest.fixture
def trainings(monkeypatch):
    calls = []
    monkeypatch.setattr(single_run, "fit", lambda *a, **k: calls.append(a) or fit(*a, **k))
    return calls


def experiment(text):
    Path("study.toml").write_text(text)
    return Path("study.toml")


def test_a_sweep_gives_a_row_for_each_run_with_the_best_candidate(root):
    table = sweep(experiment(TUNED), "out", root=root)
    assert table[["method", "seed"]].to_numpy().tolist() == [
        [method, seed] for method in ("CBM-BCE + RandInt", "CBM-CPO") for seed in (0, 1)
    ]
    assert read_results("out/study.csv")["concept_auc"].tolist() == pytest.approx(
        table["concept_auc"].tolist(), abs=1e-5
    )
    trials = read_results("out/study.tuning.csv")
    assert set(trials["seed"]) == {0}
    assert trials["error"].notna().tolist() == [False, True, False] * 2
    best = trials.loc[trials.groupby("loss")["val_score"].idxmax(), "learning_rate"]
    assert table["learning_rate"].tolist() == best.repeat(2).tolist()
    ends = intervention_curves(table).query("corrected == 0 and order == 'random'")
    assert ends["task_accuracy"].tolist() == pytest.approx(table["task_accuracy"], abs=1e-4)


def test_tuning_is_blind_to_the_test_split(root, monkeypatch):
    def other_test_split(root):
        data = load_cub(root)
        return replace(data, test=replace(data.test, concepts=1 - data.test.concepts))

    first = sweep(experiment(TUNED), "first", root=root)
    monkeypatch.setitem(DATA_SETS, "cub", other_test_split)
    second = sweep(experiment(TUNED), "second", root=root)
    assert Path("first/study.tuning.csv").read_text() == Path("second/study.tuning.csv").read_text()
    assert not first["concept_auc"].equals(second["concept_auc"])


@pytest.mark.filterwarnings("ignore::cpo_tutorial._support.errors.Notice")
def test_only_runs_with_the_same_settings_and_data_are_reused(root, trainings):
    def new_runs(text):
        trainings.clear()
        sweep(experiment(text), "out", root=root)
        return len(trainings)

    assert new_runs(GRID) == 4
    assert new_runs(GRID.replace("epochs = 2", "epochs = 2\nconcept_weight = 5")) == 0
    assert new_runs(GRID.replace("[0, 1]", "[0, 1, 2]")) == 2
    assert new_runs(GRID.replace("epochs = 2", "epochs = 1")) == 4
    root = root.parent.rename("moved") / root.name
    assert new_runs(GRID) == 0
    write_image(root / "images/001.Bird_1/photo_1.jpg", 77, size=(80, 80))
    assert new_runs(GRID) == 4


def test_a_table_that_would_lose_rows_is_kept(root):
    sweep(experiment(GRID), "out", root=root)
    earlier = Path("out/study.csv").read_text()
    with pytest.warns(Notice, match=r"study\.earlier-1\.csv"):
        sweep(experiment(SMALL), "out", root=root)
    assert Path("out/study.earlier-1.csv").read_text() == earlier


def test_a_failed_run_is_reported_and_the_rest_go_on(root, capsys):
    path = experiment(SMALL + '[grid]\nmodel = ["probcbm", "cbm"]\nloss = ["cpo"]\n')
    assert main(["sweep", str(path), "--out", "out", "--root", str(root)]) == 1
    assert "evidence lower bound" in capsys.readouterr().err
    table = read_results("out/study.csv")
    assert table["error"].notna().tolist() == table["task_accuracy"].isna().tolist() == [1, 0]


def test_missing_data_is_reported_once(capsys):
    assert main(["sweep", str(experiment(GRID)), "--out", "out", "--root", "nowhere"]) == 1
    output = capsys.readouterr()
    assert output.err.count(f"no CUB_200_2011 in {Path.cwd() / 'nowhere'}") == 1
    assert "Failed runs: 4" in output.out


@pytest.mark.parametrize("text", ["", "a\nb,c,d\n1,2,3,4,5", "method;noise\nCBM;0,1"])
def test_a_table_that_no_sweep_wrote_is_named(text):
    Path("other.csv").write_text(text)
    with pytest.raises(InputError, match=r"other\.csv"):
        read_results("other.csv")


def test_a_killed_sweep_ends_as_one_left_alone(root):
    path = experiment(TUNED.replace("epochs = 2", "epochs = 8"))
    command = [sys.executable, "-m", "cpo_tutorial", "sweep", path, "--root", root, "--out"]
    with subprocess.Popen([*command, "killed"]) as process:
        while len(list(Path("killed/runs").glob("*.json"))) < 3 and process.poll() is None:
            time.sleep(0.002)
        process.kill()
    finished = {file: file.stat().st_mtime_ns for file in Path("killed/runs").glob("*.json")}
    assert len(finished) >= 3
    assert not Path("killed/study.csv").exists()

    for out in ("killed", "alone"):
        subprocess.run([*command, out], check=True)
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    pd.testing.assert_frame_equal(read_results("killed/study.csv"), read_results("alone/study.csv"))


def test_a_method_overrides_the_grid_and_the_tuning():
    text = """
        [grid]
        noise = [0.1, 0.3]
        seed = [5, 6]
        [tune]
        concept_weight = [1, 5]
        [tune_at]
        noise = 0.3
        [methods]
        usual = {}
        special = { concept_weight = 2, grid = { seed = [7] }, tune = { beta = [1, 2] } }
    """
    plans = read_experiment(experiment(text)).plans
    assert [plan.method for plan in plans] == ["usual"] * 4 + ["special"] * 2
    assert (plans[1].settings, plans[1].tuned_at) == (
        {"noise": 0.1, "seed": 6},
        {"noise": 0.3, "seed": 5},
    )
    assert plans[4].candidates == [{"beta": 1}, {"beta": 2}]
    assert plans[4].tuned_at == {"concept_weight": 2, "noise": 0.3, "seed": 7}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[gird]\nseed = [0]", "Did you mean 'grid'"),
        ("[grid]\nseeds = [0]", "Did you mean 'seed'"),
        ("[tune]\nlearningrate = [1]", "Did you mean 'learning_rate'"),
        ("[methods.a]\nmodle = 'cem'", "Did you mean 'model'"),
        ("[methods.a]\ngird = { seed = [1] }", "Did you mean 'grid'"),
        ("measure = 'score'", "Did you mean 'scores'"),
        ("seed = 1", r"belongs under \[settings\] or \[grid\]"),
        ("[settings]\nnoise = '0,3'", "noise must be a number"),
        ("[grid]\nseed = []", "empty list"),
        ("[settings]\nseed = 1\n[grid]\nseed = [2]", "in two of"),
        ("[tune]\nseed = [1, 2]", "not to be tuned"),
        ("[tune_at]\nnoise = 0.1", r"not in \[grid\]"),
        ("[grid\n", "not valid TOML.*line 1"),
        ("format_version = 99", "Upgrade"),
        ("", "is empty"),
    ],
)
def test_a_faulty_file_is_refused_before_any_run(text, message):
    with pytest.raises(InputError, match=message):
        sweep(experiment(text), "out")
    assert not Path("out").exists()


def test_a_failed_run_lets_go_of_its_model(root, monkeypatch):
    models, alive = [], []

    def fail(model, *_, **__):
        gc.collect()
        alive.append(sum(each() is not None for each in models))
        models.append(weakref.ref(model))
        raise MemoryError

    monkeypatch.setattr(single_run, "fit", fail)
    with pytest.warns(Notice, match="Out of memory"):
        sweep(experiment(GRID), "out", root=root)
    assert alive == [0] * 4


def test_tuning_within_each_seed_takes_that_seeds_best(root):
    table = sweep(experiment("tune_each_seed = true\n" + TUNED), "out", root=root)
    trials = read_results("out/study.tuning.csv")
    best = trials.loc[trials.groupby(["loss", "seed"])["val_score"].idxmax()]
    assert table["val_score"].tolist() == pytest.approx(best["val_score"].tolist(), abs=1e-5)


def test_a_new_version_or_a_default_spelt_out_computes_nothing_again(root, trainings, monkeypatch):
    sweep(experiment(SMALL), "out", root=root)
    monkeypatch.setattr("cpo_tutorial.running.provenance.version", lambda _: "9.0")
    sweep(experiment(SMALL + "sharpness = 0\n"), "out", root=root)
    assert len(trainings) == 1
    with pytest.warns(Notice, match="earlier"):
        sweep(experiment(SMALL + "sharpness = 0.1\n"), "out", root=root)
    assert len(trainings) == 2


@pytest.mark.parametrize("name", ["=1+1", "@SUM(A1)", "-x", "a;=1+1"])
def test_a_methods_name_stays_text(root, name):
    text = SMALL + f'[tune]\nconcept_weight = [1]\n[methods]\n"{name}" = {{}}\n'
    assert sweep(experiment(text), "out", root=root)["method"].item() == name
    for path in ("out/study.csv", "out/study.tuning.csv"):
        assert pd.read_csv(path)["method"].item() in ("'" + name, "a;'=1+1")
        assert read_results(path)["method"].item() == name


def test_gradients_are_those_of_the_model_and_noise_that_were_asked_for(root, monkeypatch):
    short = lambda data, settings, **_: compare_gradients(data, settings, 1, 1)  # noqa: E731
    monkeypatch.setattr("cpo_tutorial.experiments.measures.compare_gradients", short)
    grid = '[grid]\nmodel = ["cbm", "cem"]\nnoise_kind = ["uniform", "group"]\n'
    path = experiment('measure = "gradients"\n' + SMALL + "noise = 0.3\n" + grid)
    with pytest.warns(Notice, match="epochs has no effect"):
        table = sweep(path, "out", root=root)
    assert table.groupby(["model", "noise_kind"])["log_distance"].mean().nunique() == 4
    assert table[["epochs", "loss", "concept_weight"]].isna().all(axis=None)


def test_cost_is_timed_on_the_labels_and_seed_that_it_records(root, monkeypatch):
    seen = []

    def train(model, data, settings, seed, **options):
        seen.append((data.train.concepts, seed))
        return fit(model, data, settings, seed=seed, **options)

    monkeypatch.setattr("cpo_tutorial.experiments.measures.fit", train)
    sweep(experiment('measure = "cost"\n' + SMALL + "noise = 1\nseed = 4\n"), "out", root=root)
    labels, seed = seen[-1]
    assert seed == 4 and labels.equal(1 - load_cub(root).train.concepts)


def test_best_and_last_are_two_ends_of_the_run_that_scores_measures(root):
    text = SMALL.replace("epochs = 2", "epochs = 6\nnoise = 0.3\nlearning_rate = 0.3")
    usual = sweep(experiment(text), "usual", root=root).iloc[0]
    table = sweep(experiment('measure = "best and last"\n' + text), "ends", root=root)
    best, last = (row for _, row in table.iterrows())
    shared = ["task_accuracy", "concept_auc", "corrected_accuracy", "val_score"]
    assert best[shared].tolist() == pytest.approx(usual[shared].tolist())
    assert (best["weights"], last["weights"], last["epoch"]) == ("best", "last", 6)
    assert (best["epoch"] == 6) == (best["flipped"] == last["flipped"])
    curve = recorded.epoch_curves(table).set_index("epoch")["val_score"]
    assert list(curve.index) == [1, 2, 3, 4, 5, 6]
    assert curve[best["epoch"]] == pytest.approx(best["val_score"], abs=1e-4)
