"""A run that is stopped and started again ends exactly as one that was left alone."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch
from folders import make_cub
from safetensors.torch import load_file

from cpo_tutorial import InputError, fit, run, sweep
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.cli import main
from cpo_tutorial.recorded import read_results
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.storage.checkpoints import CHECKPOINT, Checkpoint

TINY = {"backbone": "test_resnet", "finetune": True, "pretrained": False, "batch_size": 16}


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


@pytest.fixture
def stop_after(monkeypatch):
    """Interrupts training once, when so many checkpoints have been written."""
    monkeypatch.setattr("cpo_tutorial.storage.runs.CHECKPOINT_MINUTES", 0)

    def arm(count):
        write, written = Checkpoint.write, []

        def write_and_stop(*arguments):
            write(*arguments)
            written.append(1)
            if len(written) == count:
                raise KeyboardInterrupt

        monkeypatch.setattr(Checkpoint, "write", write_and_stop)

    return arm


@pytest.mark.parametrize(
    ("settings", "epochs_done"),
    [
        (TINY | {"epochs": 3, "rotation": 10}, 1),
        (TINY | {"epochs": 3, "optimizer": "sgd", "precision": "float16", "image_size": 32}, 2),
        ({"model": "probcbm_sequential", "embedding_samples": 2, "epochs": 2}, 2),
        ({"model": "cbm_sequential", "epochs": 3}, 4),
        ({"sharpness": 0.1, "epochs": 2}, 1),
        ({"learning_rate": 1.0, "schedule": "plateau", "epochs": 60, "patience": 12}, 11),
    ],
)
def test_a_stopped_run_resumes_exactly(few_birds, stop_after, settings, epochs_done):
    alone = run(few_birds, **settings)
    stop_after(epochs_done)
    with pytest.raises(KeyboardInterrupt):
        run(few_birds, out="out", **settings)
    with pytest.warns(Notice, match="Resuming"):
        resumed = run(few_birds, out="out", **settings)
    assert same_weights(resumed.model.state_dict(), alone.model.state_dict())
    pd.testing.assert_frame_equal(resumed.history, alone.history)
    assert not Path("out", CHECKPOINT).exists()


def test_dropout_goes_on_where_it_was(few_birds, stop_after):
    source = resolve(few_birds, {"epochs": 3})
    settings, data = source.settings, source.prepared

    def trained(checkpoint):
        model = new_model(data, settings)
        model.backbone.layers.append(torch.nn.Dropout())
        fit(model, data, settings, checkpoint=checkpoint)
        return model.state_dict()

    stop_after(1)
    with pytest.raises(KeyboardInterrupt):
        trained("out")
    with pytest.warns(Notice):
        assert same_weights(trained("out"), trained(None))


def test_a_killed_command_resumes_to_the_same_weights(tmp_path):
    root = make_cub(tmp_path / "data")
    command = [sys.executable, "-m", "cpo_tutorial", "train", "--data", "cub", "--root", str(root)]
    command += ["--backbone", "cnn", "--batch-size", "2", "--epochs", "15", "--quiet", "--out"]
    subprocess.run([*command, "alone"], check=True)
    with subprocess.Popen([*command, "killed"]) as process:
        while process.poll() is None and not Path("killed", CHECKPOINT).exists():
            time.sleep(0.002)
        process.kill()
    assert not Path("killed/metrics.json").exists()
    Path(f"killed/.{CHECKPOINT}.0123abcd.part").write_text("half a checkpoint")

    again = subprocess.run([*command, "killed"], check=True, capture_output=True, text=True)
    assert "Resuming" in again.stderr
    assert same_weights(*(load_file(f"{name}/model.safetensors") for name in ("alone", "killed")))
    assert {p.name for p in Path("killed").iterdir()} == {p.name for p in Path("alone").iterdir()}


@pytest.fixture
def stopped(features, stop_after):
    stop_after(1)
    with pytest.raises(KeyboardInterrupt):
        run(features, out="out", epochs=3)
    return Path("out", CHECKPOINT)


def test_another_runs_checkpoint_is_refused_and_kept(features, stopped):
    before = stopped.read_bytes()
    with pytest.raises(InputError, match=r"another run \(epochs was 3\)"):
        run(features, out="out", epochs=4)
    with pytest.raises(InputError, match="other images or labels"):
        run(features, out="out", epochs=3, noise=0.2)
    assert stopped.read_bytes() == before


def test_other_features_with_the_same_labels_are_another_run(features, stopped):
    other = replace(features, train=replace(features.train, inputs=-features.train.inputs))
    with pytest.raises(InputError, match="other images or labels"):
        run(other, out="out", epochs=3)


def test_a_resumed_run_keeps_the_repair_that_it_began_with(features, stop_after, monkeypatch):
    settings = {"out": "out", "epochs": 3, "noise": 0.2, "repair": True}
    stop_after(1)
    with pytest.raises(KeyboardInterrupt):
        run(features, **settings)
    monkeypatch.setattr("cpo_tutorial.running.labels.repair", None)
    with pytest.warns(Notice, match="Resuming"):
        labels = run(features, **settings).data.train.concepts
    assert (labels - features.train.concepts).abs().mean() < 0.05


def test_a_cut_off_checkpoint_is_named(features, stopped):
    stopped.write_bytes(stopped.read_bytes()[:-9])
    with pytest.raises(InputError, match="is damaged"):
        run(features, out="out", epochs=3)


def test_a_failed_write_keeps_the_last_checkpoint(features, stopped, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    before = stopped.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.warns(Notice), pytest.raises(InputError, match="No space left"):
        run(features, out="out", epochs=3)
    assert stopped.read_bytes() == before


def test_a_finished_run_is_read_and_never_replaced(features):
    first = run(features, out="runs/a", epochs=2)
    with pytest.warns(Notice, match="had finished"):
        again = run(features, out="runs/a", epochs=2)
    assert same_weights(again.model.state_dict(), first.model.state_dict())
    for data, epochs in [(features, 3), (replace(features, test=features.val), 2)]:
        with pytest.raises(InputError, match="already holds a result"):
            run(data, out="runs/a", epochs=epochs)

    run(features, out="runs/b", epochs=2, loss="bce", randint=0)
    table = read_results("runs")
    assert table["method"].tolist() == ["CBM-CPO", "CBM-BCE"]
    assert table["concept_auc"][0] == first.metrics["concept_auc"]


def test_the_command_says_how_to_resume_and_overwrite_starts_afresh(stop_after, capsys):
    stop_after(1)
    assert main(["train", "--classes", "2", "--epochs", "2", "--quiet"]) == 130
    assert f"--out {Path('runs/birds-cpo-1')}" in capsys.readouterr().err
    other = ["train", "--classes", "2", "--epochs", "1", "--out", "runs/birds-cpo-1"]
    assert main(other) == 1
    assert main([*other, "--overwrite"]) == 0
    assert json.loads(Path("runs/birds-cpo-1/settings.json").read_text())["epochs"] == 1


def test_a_sweep_resumes_inside_a_run(tmp_path, stop_after):
    root = make_cub(tmp_path / "data")
    Path("study.toml").write_text('[settings]\ndata = "cub"\nbackbone = "cnn"\nepochs = 3\n')
    alone = sweep("study.toml", "alone", root=root)
    stop_after(2)
    with pytest.raises(KeyboardInterrupt):
        sweep("study.toml", "out", root=root)
    with pytest.warns(Notice, match="after epoch 2"):
        pd.testing.assert_frame_equal(sweep("study.toml", "out", root=root), alone)
    assert [path.suffix for path in Path("out/runs").iterdir()] == [".json"]
