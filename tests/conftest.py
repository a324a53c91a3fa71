import os
from pathlib import Path

import pytest
import torch
from folders import cache_with_birds
from hypothesis import settings

from cpo_tutorial import ConceptData, Split, toy_birds
from cpo_tutorial.models import backbones

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")

REAL_DATA = os.environ.get("CPO_DATA")
# Many tests compare exact bits, which only a CPU repeats. Those for a GPU ask for one.
os.environ["CPO_DEVICE"] = "cpu"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test reads the user's data or cache by accident, or leaves its files in the checkout."""
    monkeypatch.setenv("CPO_CACHE", cache_with_birds(tmp_path / "cache"))
    monkeypatch.delenv("CPO_DATA", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    """Finds a path in the folder that CPO_DATA names, or skips the test."""

    def find(relative):
        if not REAL_DATA:
            pytest.skip("CPO_DATA is not set, so there is no real data")
        path = Path(pytestconfig.invocation_params.dir, REAL_DATA, relative)
        if not path.exists():
            pytest.skip(f"CPO_DATA has no {relative}")
        return path

    return find


@pytest.fixture
def few_birds():
    return toy_birds(sizes=(48, 24, 24))


@pytest.fixture
def features():
    """An easy task on given features: 6 classes, told apart by 6 concepts in 3 groups."""
    generator = torch.Generator().manual_seed(0)
    bits = torch.tensor([[0, 0, 1], [0, 1, 0], [1, 0, 0], [1, 1, 0], [0, 1, 1], [1, 0, 1]])
    table = torch.stack([bits, 1 - bits], dim=2).flatten(1).float()
    mixing = torch.randn(6, 12, generator=generator)

    def split(count):
        classes = torch.arange(count) % 6
        inputs = table[classes] @ mixing + torch.randn(count, 12, generator=generator)
        return Split(inputs, table[classes], classes)

    names = tuple(f"{group}::{value}" for group in "abc" for value in ("yes", "no"))
    return ConceptData("made up", split(240), split(60), split(180), names, tuple("uvwxyz"))


@pytest.fixture
def random_resnets(monkeypatch):
    torch.manual_seed(0)  # A frozen network is built outside a run's own random streams.
    create = backbones.create
    monkeypatch.setattr(backbones, "create", lambda name, _, *a, **k: create(name, False, *a, **k))
    yield
    backbones._frozen_timm.cache_clear()
