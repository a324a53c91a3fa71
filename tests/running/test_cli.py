import json
from pathlib import Path

import pytest
import torch

from cpo_tutorial import evaluate, load_model, predict, toy_birds
from cpo_tutorial._support.devices import best_device
from cpo_tutorial.cli import main
from cpo_tutorial.data import load_cub
from cpo_tutorial.metrics import task_accuracy


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def test_the_first_run_needs_no_arguments_and_no_network(monkeypatch, capsys):
    def no_network(*_):
        raise AssertionError("The toy run opened a connection.")

    monkeypatch.setattr("socket.socket.connect", no_network)
    assert main(["train"]) == 0
    scores = metrics("runs/birds-cpo-1")
    assert scores["format_version"] == 2
    assert scores["task_accuracy"] > 0.75
    assert f"{scores['concept_auc']:.3f}" in capsys.readouterr().out
    again = evaluate(load_model("runs/birds-cpo-1"), toy_birds().test)
    assert again == pytest.approx({name: scores[name] for name in again}, abs=0.003)


def test_an_earlier_result_is_never_overwritten_unasked(capsys):
    quick = ["train", "--epochs", "1"]
    assert main(quick) == main(quick) == 0
    assert sorted(path.name for path in Path("runs").iterdir()) == ["birds-cpo-1", "birds-cpo-2"]
    other = [*quick, "--loss", "bce", "--out", "runs/birds-cpo-1"]
    before = metrics("runs/birds-cpo-1")
    assert main(other) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert metrics("runs/birds-cpo-1") == before
    assert main([*other, "--overwrite"]) == 0
    assert json.loads(Path("runs/birds-cpo-1/settings.json").read_text())["loss"] == "bce"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --noise 1.5", "from 0 to 1, not 1.5"),
        ("train --loss dpo", "Did you mean 'cpo'"),
        ("train --model cmb", "Unknown model 'cmb'"),
        ("train --data cubs", "Did you mean 'cub'"),
        ("train --data cub --root nowhere", "no CUB_200_2011 in nowhere"),
        ("train --data cub --labels votes", "Did you mean 'vote'"),
        ("train --root somewhere", "'birds' takes no root"),
        ("train --boxes", "'birds' takes no boxes"),
        ("train --sheet one", "'birds' takes no sheet"),
        ("train --standardise", "frozen backbone"),
        ("train --device gpu", "Unknown device 'gpu'"),
        ("train --classes 1", "from 2 to 24"),
        ("train --backbone features", "images, not features"),
        ("train --model probcbm --loss cpo", "evidence lower bound"),
        ("train --learning-rate 1e30", "Lower the learning rate"),
        ("train --out a_file/below", "Cannot write to a_file/below"),
        ("sweep absent.toml --out out", "Cannot read absent.toml"),
        ("sweep cub_grups --out out", "Did you mean 'cub_groups'"),
    ],
)
def test_bad_input_gets_one_line(arguments, message, capsys):
    Path("a_file").touch()
    assert main([*arguments.split(), "--quiet"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ")
    assert message in line


def test_cpo_on_real_photographs(real_data):
    root = real_data("CUB_200_2011")
    command = "train --data cub --classes 15 --backbone resnet18.a1_in1k --loss cpo --out out"
    # The changelog's way back to the earlier recipe.
    command += " --no-whole-image --no-standardise --feature-dropout 0 --dropout 0 --randint 0.25"
    command += " --optimizer sgd --weight-decay 4e-6 --learning-rate 0.1 --class-rate-factor 1"
    command += " --schedule plateau --epochs 200 --batch-size 128 --stop-on score"
    assert main([*command.split(), "--root", str(root)]) == 0
    scores = metrics("out")
    assert scores["task_accuracy"] >= 0.67
    assert scores["concept_auc"] >= 0.93
    assert scores["corrected_accuracy"] >= 0.97

    # The model was trained on cached features, and takes photographs once it is loaded.
    some = load_cub(root, classes=15, labels="percentages").test.take(slice(0, None, 6))
    assert (
        task_accuracy(predict(load_model("out"), some.inputs.paths).class_logits, some.classes)
        > 0.55
    )


def test_each_loss_takes_its_option_and_an_unused_one_is_noted(capsys):
    quick = ["train", "--classes", "2", "--epochs", "1", "--assumed-noise", "0.3"]
    assert main([*quick, "--loss", "forward", "--out", "used"]) == 0
    assert json.loads(Path("used/settings.json").read_text())["assumed_noise"] == 0.3
    assert "no effect" not in capsys.readouterr().err
    assert main([*quick, "--loss", "bce"]) == 0
    assert "assumed_noise has no effect" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [["--device", "cpu"], []])
def test_the_chosen_device_wins_over_a_gpu(monkeypatch, flags):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setenv("CPO_DEVICE", "mps" if flags else "CPU")
    assert main(["train", "--classes", "2", "--epochs", "1", "--out", "out", *flags]) == 0
    assert "threads" in metrics("out")["hardware"]
    assert best_device().type == ("mps" if flags else "cpu")


def test_a_device_that_is_not_there_is_named(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for command in ("train", "sweep cub_default --out out", "audit labels.csv --out out"):
        assert main([*command.split(), "--device", "cuda"]) == 1
        assert "'cuda' was asked for" in capsys.readouterr().err


def test_running_out_of_memory_on_the_cpu_gets_one_line(monkeypatch, capsys):
    monkeypatch.setattr(
        "cpo_tutorial.running.run.resolve", lambda *_, **__: torch.empty(2**60, dtype=bool)
    )
    assert main(["train"]) == 1
    assert capsys.readouterr().err == "error: Out of memory. Lower --batch-size or --image-size.\n"
    monkeypatch.setattr("cpo_tutorial.running.run.resolve", lambda *_, **__: torch.empty(-1))
    with pytest.raises(RuntimeError, match="negative"):
        main(["train"])
