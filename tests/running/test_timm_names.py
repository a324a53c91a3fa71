"""Any name that timm takes is a backbone, and one that cannot work is refused before any work."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
from folders import write_image
from timm.models._hub import save_for_hf
from torch import nn

from cpo_tutorial import InputError, run, sweep
from cpo_tutorial.models.backbones import frozen_network


@pytest.fixture
def table():
    for n in range(30):
        write_image(Path(f"{n}.png"), 8 * n)
    rows = [f"{n}.png,{'ab'[n // 15]},{n // 15}" for n in range(30)]
    Path("t.csv").write_text("\n".join(["image,class,pale", *rows]))
    return "t.csv"


def folder_of(architecture="test_resnet", safe=True, **config):
    Path("net").mkdir(exist_ok=True)
    network = timm.create_model(architecture, pretrained_cfg_overlay=config)
    save_for_hf(network, "net", safe_serialization=safe)
    return "local-dir:net"


def test_with_no_network_a_folder_trains_and_predicts_from_elsewhere(table):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(Path("empty").absolute())}
    for command, place in [
        (f"train --data {table} --backbone {folder_of()} --image-size 32 --out run", "."),
        ("predict . ../0.png --out answers", "run"),
    ]:
        words = [sys.executable, "-m", "cpo_tutorial", *command.split(), "--quiet"]
        subprocess.run(words, check=True, cwd=place, env=offline)
    assert "0.png,a," in Path("run/answers/predictions.csv").read_text(encoding="utf-8")


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_the_size_and_the_normalisation_are_the_folders_own(table, architecture):
    name = folder_of(architecture, mean=(0.1, 0.2, 0.3), std=(0.9, 0.8, 0.7))
    theirs = timm.create_model(name, pretrained=True, num_classes=0).eval()
    chosen = run(table, backbone=name, finetune=True, epochs=1).settings
    assert chosen.image_size == theirs.pretrained_cfg["input_size"][-1]
    grey = torch.full((1, 3, chosen.image_size, chosen.image_size), 102, dtype=torch.uint8)
    pixels = torch.tensor([0.3 / 0.9, 0.2 / 0.8, 0.1 / 0.7]).view(3, 1, 1).expand_as(grey)
    ours = frozen_network(chosen.backbone, chosen.image_size)
    assert torch.allclose(ours(grey), theirs(pixels), atol=1e-4)


def test_a_sweep_is_made_again_when_the_folders_weights_are_replaced(table):
    settings = f"data = '{table}', backbone = 'local-dir:net', image_size = 32, epochs = 1"
    Path("study.toml").write_text(f"settings = {{ {settings} }}")
    for runs in (1, 2):
        folder_of()
        for _ in range(2):
            sweep("study.toml", "out")
        assert len([*Path("out/runs").glob("*.json")]) == runs


def test_a_name_on_the_hub_is_passed_to_timm(table, monkeypatch):
    folder_of()
    monkeypatch.setattr(
        "timm.models._hub.hf_hub_download", lambda repo_id, filename, **_: f"net/{filename}"
    )
    assert run(table, backbone="hf-hub:someone/net", image_size=32, epochs=1).metrics["parameters"]


class ChannelsLast(nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels).permute(0, 2, 3, 1)


UNTRAINED = {"finetune": True, "pretrained": False}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {"backbone": "inception_v4", "image_size": 40, **UNTRAINED}, "40 px.*is 299"),
        (lambda: {"backbone": "resnet200"}, "No weights have been published"),
        (lambda: {"backbone": "resnet18.no_such_tag"}, "Unknown backbone"),
        (lambda: {"backbone": "timm/resnet18"}, "Did you mean 'hf-hub:timm/resnet18'"),
        (lambda: {"backbone": folder_of().partition(":")[2]}, "Did you mean 'local-dir:net'"),
        (lambda: {"backbone": "local-dir:nowhere"}, "needs config.json"),
        (lambda: {"backbone": folder_of(safe=False)}, "a pickle. Convert them with safetensors"),
        (lambda: {"backbone": ChannelsLast(3, 5, 8, 8), "image_size": 32}, "channels last"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused_before_an_image_is_read(
    table, monkeypatch, settings, message
):
    monkeypatch.setattr("cpo_tutorial.data.images.open_rgb", None)
    with pytest.raises(InputError, match=message):
        run(table, **settings())
