"""A sweep gives the same table wherever its runs are done."""

import multiprocessing
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
from folders import make_cub

from cpo_tutorial import bce_loss, benchmark, sweep
from cpo_tutorial._support.errors import Notice

STUDY = """
[settings]
data = "cub"
backbone = "cnn"
epochs = 4
[grid]
seed = [0, 1, 2, 3, 4, 5]
[tune]
learning_rate = [1e30, 0.02]
"""
# Thread counts round differently, so scores are compared only where they are the same.
SETTINGS = ["method", "seed", "learning_rate", "error"]


@pytest.fixture
def study(tmp_path):
    root = make_cub(tmp_path / "data")
    Path("study.toml").write_text(STUDY)
    return lambda out, executor=None: sweep("study.toml", out, root=root, executor=executor)


def test_threads_give_the_same_table(study):
    with ThreadPoolExecutor(3) as pool:
        pd.testing.assert_frame_equal(study("spread", pool), study("alone"))


@pytest.mark.parametrize("start", multiprocessing.get_all_start_methods()[:2])
def test_processes_do_every_run(study, start):
    alone = study("alone")
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as pool:
        spread = study("spread", pool)
    pd.testing.assert_frame_equal(spread[SETTINGS], alone[SETTINGS])
    assert spread["concept_auc"].tolist() == pytest.approx(alone["concept_auc"], abs=0.1)


def test_a_dead_pool_is_reported_and_its_runs_are_tried_again(study):
    pool = ThreadPoolExecutor(1)
    pool.shutdown()
    with pytest.warns(Notice, match="after shutdown"):
        assert (study("out", pool)["error"] != "").all()
    with pytest.warns(Notice, match="earlier"):
        assert (study("out")["error"] == "").all()


def test_dask_finishes_a_sweep_when_a_worker_is_killed(study):
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        alone = study("alone", client.get_executor(pure=False))
        victim, saved_by_then = next(iter(client.run(os.getpid).values())), []

        def kill_midway():
            while len(list(Path("out/runs").glob("*.json"))) < 3:
                time.sleep(0.005)
            os.kill(victim, signal.SIGKILL)
            saved_by_then.extend(Path("out/runs").glob("*.json"))

        threading.Thread(target=kill_midway, daemon=True).start()
        table = study("out", client.get_executor(pure=False))
        alive = client.run(os.getpid, on_error="ignore").values()
        assert alive and victim not in alive
    assert 3 <= len(saved_by_then) < len(list(Path("out/runs").glob("*.json")))
    assert (table["error"] == "").all()
    pd.testing.assert_frame_equal(table, alone)


def test_a_spawned_pool_runs_a_loss_that_no_worker_could_import():
    cell = {"__name__": "__main__", "bce_loss": bce_loss}
    exec("def doubled(logits, labels): return 2 * bce_loss(logits, labels)", cell)
    entry = {"Mine": {"loss": cell["doubled"], "concept_weight": 3}}
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        board = benchmark(entry, "board", tracks="cub_clean", seeds=1, executor=pool)
    assert board.query("method == 'Mine'")["task_accuracy"].item() > 0.8
