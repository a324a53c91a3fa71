"""The package on a GPU. Each test runs on the stand-ins, and on a real one if there is one."""

import json
from pathlib import Path

import pytest
import torch
from rehearsal.widgets import use
from steps import CASES, TINY, stages_on

from cpo_tutorial import add_noise, intervention_curve, load_model, predict, run, toy_birds
from cpo_tutorial._support.devices import on_device, send
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.audit import repair
from cpo_tutorial.cli import main
from cpo_tutorial.experiments.measures.gradients import gradients_under_noise
from cpo_tutorial.experiments.measures.memorisation import memorisation_history
from cpo_tutorial.experiments.measures.streaming import stream_updates
from cpo_tutorial.experiments.measures.uncertainty import uncertainty_report
from cpo_tutorial.models import MODELS, backbones
from cpo_tutorial.recorded.checkpoints import toy_models
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.inputs import Source
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.views.widgets import intervention_desk, uncertainty_explorer

on_cuda = pytest.mark.parametrize("gpu", ["t4", "real_cuda"], indirect=True)
on_any = pytest.mark.parametrize("gpu", ["t4", "old_mac", "real_cuda", "real_mps"], indirect=True)


@pytest.fixture
def random_resnets(monkeypatch):
    torch.manual_seed(0)  # A frozen network is built outside a run's own random streams.
    create = backbones._create
    monkeypatch.setattr(backbones, "_create", lambda name, _, *a, **k: create(name, False, *a, **k))
    yield
    backbones._frozen_timm.cache_clear()


def assert_agrees_with_the_cpu(model, folder, inputs):
    here, there = (predict(each, inputs) for each in (load_model(folder), model))
    assert torch.allclose(here.concept_probs, there.concept_probs, atol=0.02)


@on_cuda
@pytest.mark.parametrize("precision", ["float32", "auto", "float16"])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_step_never_synchronises(few_birds, gpu, case, precision):
    for stage, epoch in stages_on(gpu, few_birds, TINY | case | {"precision": precision}):
        stage.step(next(epoch))  # The first one sets up the optimiser's state.
        torch.cuda.set_sync_debug_mode("error")
        try:
            loss = stage.step(next(epoch))
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert loss.is_cuda and loss.isfinite()


@on_any
def test_an_expanded_tensor_can_be_sent(gpu):
    sent = send(torch.arange(2.0).expand(3, 2), torch.device(gpu))
    assert sent.device.type == gpu and sent.tolist() == [[0, 1]] * 3


@on_any
def test_a_run_learns_resumes_and_loads_on_the_cpu(gpu, monkeypatch):
    write, birds = Checkpoint.write, toy_birds(classes=4, sizes=(320, 48, 96))
    settings = {"epochs": 10, "batch_size": 32, "out": "out"}

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "write", write_and_stop)
        run(birds, **settings)
    with pytest.warns(Notice, match="Resuming"):
        result = run(birds, **settings)
    assert result.model.device.type == gpu and result.metrics["task_accuracy"] > 0.7
    assert_agrees_with_the_cpu(result.model, "out", birds.test.inputs)


BACKBONES = {
    "cnn": {},
    "fine-tuned": TINY,
    "frozen": {"backbone": "test_resnet", "image_size": 32, "standardise": True},
    "last stage": {
        "backbone": "test_resnet",
        "finetune": True,
        "last_stage": True,
        "image_size": 64,
    },
}


@on_any
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("model", MODELS)
def test_each_model_trains_and_predicts(few_birds, random_resnets, gpu, model, backbone):
    settings = BACKBONES[backbone] | {"embedding_samples": 2, "batch_size": 16, "epochs": 4}
    result = run(few_birds, model=model, out="out", **settings)
    losses = result.history.groupby("stage", sort=False).train_loss
    assert result.model.device.type == gpu and losses.last().iloc[0] < losses.first().iloc[0]
    assert len(intervention_curve(result.model, result.data.test)) == 9
    another_size = few_birds.test.inputs[:4, :, :48, :48]
    assert_agrees_with_the_cpu(result.model, "out", another_size)


@on_any
def test_the_widgets_answer_as_they_do_on_the_cpu(few_birds, gpu):
    def answers(models):
        examples = few_birds.test.take(slice(2))
        desks = [intervention_desk(model, examples) for model in models.values()]
        explorer = uncertainty_explorer(models, examples)
        assert "cpo-explorer" in explorer.html() and "cpo-desk" in desks[0].html()
        classes = [answer["classes"] for desk in desks for answer in use(desk)]
        probs = [each["after"]["probs"] for answer in use(explorer) for each in answer["models"]]
        return torch.tensor(classes + probs)

    moved = {name: on_device(model, torch.device(gpu)) for name, model in toy_models().items()}
    assert torch.allclose(answers(moved), answers(toy_models()), atol=0.02)


@on_any
def test_the_studies_measure_what_they_do_on_the_cpu(few_birds, gpu, monkeypatch):
    settings = make_settings(loss="cpo", noise=0.2, epochs=1, precision="float32", image_size=64)

    def measures(device):
        monkeypatch.setenv("CPO_DEVICE", device)
        model = on_device(toy_models()["ProbCBM"], torch.device(device))
        return [
            uncertainty_report(model, few_birds.test)["hidden_auc"],
            gradients_under_noise(few_birds, 0.2, steps=1, every=1).cosine.mean(),
            memorisation_history(Source(settings, few_birds), settings).unflipped.mean(),
            stream_updates(few_birds, settings, shares=[0.5]).drift.mean(),
        ]

    assert measures(gpu) == pytest.approx(measures("cpu"), abs=0.03)


@on_any
@pytest.mark.parametrize("evidence", ["features", "cnn"])
def test_an_audit_mends_labels(features, gpu, evidence):
    clean = features if evidence == "features" else toy_birds(classes=3, sizes=(72, 12, 12))
    options = {} if evidence == "features" else {"backbone": "cnn"}
    mended, _ = repair(add_noise(clean, 0.2), **options)
    varies = clean.train.concepts.std(0) > 0  # A repair never takes a column's last 1 or 0.
    assert (mended.train.concepts != clean.train.concepts)[:, varies].float().mean() < 0.1


@on_cuda
def test_the_command_trains_on_real_photographs(real_data, gpu):
    command = "train --data cub --classes 12 --image-size 64 --epochs 10 --out out --quiet"
    assert main([*command.split(), "--root", str(real_data("CUB_200_2011"))]) == 0
    scores = json.loads(Path("out/metrics.json").read_text())
    assert scores["hardware"] == torch.cuda.get_device_name()
    assert scores["task_accuracy"] > 0.3  # Chance is 0.08, and the images are small.
