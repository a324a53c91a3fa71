"""A result is reused for a reader's own code until that is edited, wherever the edit is."""

import importlib
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from freeze import stopped_after

from cpo_tutorial import InputError, bce_loss, compare_losses, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial._support.own_code import source_hash
from cpo_tutorial.experiments.jobs import Job
from cpo_tutorial.models import CBM
from cpo_tutorial.storage.settings import PROBE, RunIdentity


def defined(source):
    names = {"__name__": "notebook", "torch": torch, "CBM": CBM, "partial": partial}
    exec(source, names := names | {"bce": bce_loss})
    return names["it"]


@pytest.mark.parametrize(
    "source",
    [
        "def it(z, c): return (z - c).abs().mean() * 1",
        "def it(z, c, power=1): return z**power",
        "WARM_UP = 1\ndef it(z, c): return WARM_UP * z",
        "CONFIG = {'warm_up': 1}\ndef it(z, c): return [CONFIG['warm_up'] * each for each in z]",
        "it = (lambda k: lambda z, c: k * z)(1)",
        "it = partial(lambda z, c, k: k * z, k=1)",
        "@torch.no_grad()\ndef it(z, c): return z + 1",
        "class A(torch.nn.Module):\n def forward(self, z, c): return z + 1\nit = A()",
        "class A:\n def __call__(self, z, c): return z * self.k\nit = A()\nit.k = 1",
        "class A(CBM):\n @property\n def size(self): return super().size + 1\nclass it(A): pass",
    ],
)
def test_source_has_the_same_hash_until_it_is_edited(source):
    first, same, edited = map(defined, (source, f"# Moved.\n{source}", source.replace("1", "2")))
    assert source_hash(first) == source_hash(same) != source_hash(edited)


def test_a_variable_that_only_shares_its_name_with_a_method_has_no_say():
    source = "def it(z, c): return z.mean()"
    assert source_hash(defined(source)) == source_hash(defined(f"mean = 0.3\n{source}"))


def test_a_hash_holds_in_another_process():
    code = "from test_own_parts import *; print(source_hash(mine), source_hash(Rounded))"
    code = f"from cpo_tutorial._support.own_code import source_hash; {code}"
    said = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parent)
    parts = importlib.import_module("test_own_parts")
    assert said.decode().split() == [source_hash(parts.mine), source_hash(parts.Rounded)]


def read_factor():
    return float(Path("factor.txt").read_text())


def reads_a_file(logits, labels):
    return bce_loss(read_factor() * logits, labels)


def changes_only_its_gradient(logits, labels):
    loss = bce_loss(logits, labels)
    return loss.detach() + read_factor() * (loss - loss.detach())


def imports_a_package(logits, labels):
    import my_lab

    return bce_loss(my_lab.steepen(logits), labels)


def flips_by_a_file(labels, generator):
    flipped = torch.rand(labels.shape, generator=generator) < read_factor() / 10
    return torch.where(flipped, 1 - labels, labels)


class ExtraTerm(CBM):
    def extra_loss(self, encoding, classes):
        return read_factor() * encoding.logits.square().mean()


class Pooling(torch.nn.Module):
    def forward(self, pixels):
        return pixels.pow(read_factor()).mean((2, 3))


PARTS = {
    "a file": {"loss": reads_a_file},
    "a gradient": {"loss": changes_only_its_gradient},
    "a package": {"loss": imports_a_package},
    "noise": {"noise": flips_by_a_file},
    "model": {"model": ExtraTerm},
    "frozen backbone": {"backbone": Pooling(), "image_size": 32},
    "tuned backbone": {"backbone": Pooling(), "image_size": 32, "finetune": True},
}


@pytest.fixture
def set_factor(monkeypatch):
    Path("site-packages").mkdir()
    monkeypatch.syspath_prepend(Path("site-packages").absolute())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def edit(factor):
        Path("factor.txt").write_text(str(factor))
        Path("site-packages/my_lab.py").write_text(f"def steepen(z): return {factor} * z")
        sys.modules.pop("my_lab", None)
        importlib.invalidate_caches()

    return edit


@pytest.mark.parametrize("part", PARTS)
def test_a_run_resumes_and_is_read_only_until_an_edit_elsewhere(few_birds, set_factor, part):
    train = partial(run, few_birds, epochs=2, out="out", **PARTS[part])
    set_factor(1)
    with stopped_after(1):
        train()
    for what_happens in ("Resuming", "had finished"):
        set_factor(1.1)
        with pytest.raises(InputError, match="another run"):
            train()
        set_factor(1)
        with pytest.warns(Notice, match=what_happens):
            train()


@pytest.mark.parametrize("part", ["a file", "noise", "model"])
@pytest.mark.filterwarnings("ignore:The earlier")
def test_a_comparison_makes_an_edited_run_again(features, set_factor, monkeypatch, part):
    made, compute = [], Job.compute
    monkeypatch.setattr(Job, "compute", lambda job: made.append(job) or compute(job))

    def new_runs(factor):
        made.clear(), set_factor(factor)
        compare_losses(features, "out", seeds=2, concept_weights=[3], epochs=1, **PARTS[part])
        return len(made)

    first, same, edited = map(new_runs, (1, 1, 2))
    assert same == 0 and edited == {"a file": 2, "noise": first, "model": 4}[part]


def test_a_probe_does_not_disturb_the_draws_of_a_run(features):
    noisy = defined("def it(z, c): return bce(z + torch.randn_like(z), c)")
    state = torch.get_rng_state()
    kept, plain = (run(features, loss=noisy, epochs=2, out=out) for out in ("out", None))
    assert kept.history.equals(plain.history) and torch.equal(state, torch.get_rng_state())


def test_another_processors_rounding_is_no_edit(features):
    settings = run(features, epochs=1).settings
    run_here = RunIdentity({PROBE: [1.0, 2.0]}, settings)
    assert run_here.differences({PROBE: [1.00001, 1.99999]}) == ""
    assert run_here.differences({PROBE: [1.0, 2.01]}) == "other results from your own code"
