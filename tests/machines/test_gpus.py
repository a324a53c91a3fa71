"""The package on a GPU. Each test runs on the stand-ins, and on a real one if there is one."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from PIL import Image
from rehearsal.widgets import use
from steps import CASES, TINY, stages_on

from cpo_tutorial import (
    Split,
    TrainingError,
    add_noise,
    intervention_curve,
    load_model,
    predict,
    run,
    toy_birds,
)
from cpo_tutorial._support.devices import on_device, send
from cpo_tutorial._support.errors import Notice
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit import repair
from cpo_tutorial.cli import main
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.experiments.measures.gradients import gradients_under_noise
from cpo_tutorial.experiments.measures.memorisation import memorisation_history
from cpo_tutorial.experiments.measures.streaming import stream_updates
from cpo_tutorial.experiments.measures.uncertainty import uncertainty_report
from cpo_tutorial.models import MODELS
from cpo_tutorial.recorded.checkpoints import toy_models
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.inputs import Source
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.views.widgets import intervention_desk, uncertainty_explorer

on_cuda = pytest.mark.parametrize("gpu", ["t4", "real_cuda"], indirect=True)
on_any = pytest.mark.parametrize("gpu", ["t4", "old_mac", "real_cuda", "real_mps"], indirect=True)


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
        "start_frozen": False,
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
@pytest.mark.parametrize("last_stage", [False, True])
def test_fine_tuning_from_the_frozen_model(few_birds, random_resnets, gpu, last_stage):
    settings = {"backbone": "test_resnet", "image_size": 32, "last_stage": last_stage}
    result = run(few_birds, finetune=True, epochs=2, out="out", **settings)
    assert result.model.device.type == gpu and not result.settings.bfloat16_features
    assert_agrees_with_the_cpu(result.model, "out", few_birds.test.inputs[:4])


@on_cuda
@pytest.mark.parametrize("crops", [(None, False), (24, False), (24, True)])
def test_images_give_the_same_batches_from_the_gpu_as_from_the_host(gpu, monkeypatch, crops):
    paths = [Path(f"{number}.png") for number in range(6)]
    for number, path in enumerate(paths):
        Image.effect_mandelbrot((30 + 9 * number, 50), (-2, -1, 1, 1), 20).save(path)
    whole = crops == (24, False)
    images = cached_pixels(ImageFiles(tuple(paths), 32), progress=False, whole=whole)
    split, device = Split(images, torch.ones(6, 1), torch.arange(6)), torch.device(gpu)
    split = split.take(torch.tensor([4, 1, 2, 5]))

    def epoch(split, device):
        random = {name: stream(0, name) for name in ("batches", "augmentation")}
        return torch.cat([batch.inputs for batch in split.batches(2, device, random, *crops)])

    expected, kept = epoch(split, torch.device("cpu")).int(), split.on(device)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    monkeypatch.setattr(torch.cuda, "memory_reserved", torch.cuda.memory_allocated)
    assert split.on(device).inputs.resident is None
    streamed = epoch(split.on(device), device)
    images.file.unlink()
    torch.cuda.set_sync_debug_mode("error")
    try:
        resident = epoch(kept, device)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(resident, streamed) and (resident.cpu() - expected).abs().max() <= 2


@on_cuda
def test_torchs_newer_switch_for_tf32_may_be_set(few_birds, gpu, request):
    if not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("this torch has only the older switch")
    switch = partial(setattr, torch.backends.cudnn.conv, "fp32_precision")
    request.addfinalizer(partial(switch, torch.backends.cudnn.conv.fp32_precision))
    switch("ieee")
    model = on_device(toy_models()["CBM-CPO"], torch.device(gpu))
    assert predict(model, few_birds.test).class_logits.isfinite().all()
    assert torch.backends.cudnn.conv.fp32_precision == "ieee"


@on_cuda
def test_a_loss_that_overflows_in_float16_suggests_float32(few_birds, gpu):
    with pytest.raises(TrainingError, match='precision="float32"'):
        run(few_birds, loss=lambda logits, _: (logits.half() * 1e9).mean(), precision="float16")


@on_any
def test_a_checkpoint_holds_the_gpus_generator(few_birds, gpu):
    run(few_birds, epochs=1, out="out", checkpoint_minutes=1e-9)
    assert gpu in Checkpoint("out").tensors()["random"]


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
