"""The choice of a device, and mixed precision on the CPU. For GPUs, see test_gpus.py."""

import math
from itertools import islice

import pytest
import torch
from stand_in import OldMac
from steps import CASES, TINY, stages_on
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from cpo_tutorial import InputError, estimate_time, run
from cpo_tutorial._support.devices import autocast, best_device, compute_type
from cpo_tutorial.data.augmentation import crop
from cpo_tutorial.training.loop import Stage


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_the_best_device_is_chosen(monkeypatch, cuda, mps, chosen):
    monkeypatch.delenv("CPO_DEVICE")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert best_device().type == chosen


@pytest.mark.parametrize(
    ("capability", "dtype"), [((7, 5), torch.float16), ((8, 0), torch.bfloat16)]
)
def test_a_t4_gets_float16_and_a_newer_gpu_bfloat16(monkeypatch, capability, dtype):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert compute_type("auto", torch.device("cuda")) == dtype
    assert compute_type("auto", torch.device("cpu")) == torch.float32


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("model", ["cbm", "cem", "coop", "probcbm"])
def test_half_precision_learns(features, model, precision):
    small = {"optimizer": "adam", "learning_rate": 0.01, "batch_size": 64, "embedding_samples": 2}
    result = run(features, model=model, precision=precision, epochs=6, **small)
    assert result.metrics["concept_auc"] > 0.95
    assert {weight.dtype for weight in result.model.parameters()} == {torch.float32}


def test_convolutions_run_in_half_precision_and_channels_last(few_birds):
    ((stage, epoch),) = stages_on("cpu", few_birds, TINY | {"precision": "bfloat16"})
    seen, layer = [], stage.model.backbone.network.layer2
    layer.register_forward_hook(lambda module, inputs, output: seen.append(output))
    assert math.isfinite(stage.train_on(islice(epoch, 1)))
    assert seen[0].dtype == torch.bfloat16
    assert seen[0].is_contiguous(memory_format=torch.channels_last)


def test_a_step_that_overflows_float16_is_skipped(features):
    ((stage, epoch),) = stages_on("cpu", features, {"precision": "float16", "concept_weight": 1e7})
    before = [weight.clone() for weight in stage.model.parameters()]
    stage.train_on(epoch)
    assert all(map(torch.equal, before, stage.model.parameters()))
    assert stage.optimiser.scaler.get_scale() < 2**16
    moments = [each for state in stage.optimiser.inner.state.values() for each in state.values()]
    assert {bool(moment.any()) for moment in moments} == {False}


class OneDevice(TorchDispatchMode):
    """CUDA refuses an operation on tensors from two devices. The meta device often does not."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        assert len({each.device for each in tensors if each.ndim}) <= 1, operation
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("case", [*CASES, "prior"], ids=str)
def test_a_step_has_no_stray_tensor_and_never_reads_a_value(few_birds, case):
    """A meta tensor has no values, so whatever would make the host wait for one fails."""
    settings = TINY | {"optimizer": "sgd"} | ({} if case == "prior" else case)
    for stage, epoch in stages_on("meta", few_birds, settings, with_prior=case == "prior"):
        with OneDevice():
            assert stage.step(next(epoch)).is_meta


def test_the_meta_check_catches_both_faults():
    with OneDevice(), pytest.raises(AssertionError):
        torch.ones(2, device="meta") * torch.ones(2)
    with pytest.raises(RuntimeError):
        bool(torch.ones(2, device="meta").any())


def test_an_estimate_scales_the_first_steps_to_the_whole_run(few_birds, monkeypatch):
    clock, step = [0.0], Stage.step

    def slow_step(*arguments):
        clock[0] += 10
        return step(*arguments)

    monkeypatch.setattr(Stage, "step", slow_step)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    estimate = estimate_time(few_birds, batch_size=16, epochs=20)
    assert estimate.seconds == 10 * 3 * 20
    assert "about 30 s, so 20 take 10 min" in repr(estimate)


def test_float32_on_a_gpu_is_not_tf32():
    assert torch.backends.cudnn.allow_tf32
    with autocast(torch.float32, torch.device("cuda")):
        assert not torch.backends.cudnn.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_an_older_mac_crops_and_refuses_float16_by_name(few_birds):
    images, box = few_birds.test.inputs[:2], torch.tensor([0, 0, 0.5, 0.5])
    expected = crop(images, box)
    with OldMac():
        assert torch.equal(crop(images.to("mps"), box).cpu(), expected)
        with pytest.raises(InputError, match="float16 on an Apple GPU"):
            run(few_birds, precision="float16", epochs=1)
