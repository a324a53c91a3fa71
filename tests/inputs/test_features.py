from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from folders import write_image, write_lines

from cpo_tutorial import InputError, evaluate, fit, predict, run
from cpo_tutorial._support.files import atomic, cache_folder
from cpo_tutorial.cli import main
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.models.backbones import TimmBackbone


@pytest.fixture
def images(tmp_path):
    paths = tuple(tmp_path / f"{n}.jpg" for n in range(40))
    for n, path in enumerate(paths):
        write_image(path, 6 * n, "L" if n == 1 else "RGB")
    return ImageFiles(paths, size=32)


@pytest.fixture
def network(monkeypatch):
    """A small frozen network in place of every pretrained one. It counts the images it sees."""
    frozen = TimmBackbone("test_resnet", 32, "pooled", pretrained=False).eval()
    frozen.seen = []
    frozen.register_forward_hook(lambda _, inputs, output: frozen.seen.extend(output))
    monkeypatch.setattr("cpo_tutorial.models.backbones._frozen_timm", lambda *_: frozen)
    return frozen


def test_features_are_computed_again_only_when_something_that_shapes_them_changes(images, network):
    def computed(files, precision="auto", tolerance=1e-5):
        network.seen.clear()
        features = cached_features(files, network, torch.device("cpu"), False, precision)
        count = len(network.seen)
        torch.testing.assert_close(features, network(files[:]), atol=tolerance, rtol=tolerance)
        return count

    assert computed(images.take(slice(39))) == 39
    assert computed(images) == 1
    assert computed(replace(images, paths=images.paths[::-1]), "float32") == 0
    assert computed(replace(images, size=40)) == computed(replace(images, keep=0.5)) == 40
    assert computed(replace(images, boxes=((0, 0, 9, 9),) * 40)) == 40
    assert computed(images, "bfloat16", 0.1) == 40
    assert (computed(images[:]), computed(images[:][5:])) == (40, 0)
    write_image(images.paths[0], 255, size=(90, 70))
    assert computed(images) == 1
    next(network.parameters()).data += 1
    assert computed(images) == 40
    for path in (cache_folder() / "features").glob("*/*"):
        path.write_bytes(path.read_bytes()[:50])
    assert (computed(images), computed(images)) == (40, 0)


@pytest.fixture
def table(images):
    rows = [f"{path.name},{n % 2},{n // 2 % 2}" for n, path in enumerate(images.paths)]
    write_lines(Path("labels.csv"), ["image,class,red", *rows])
    return "labels.csv"


def test_audit_and_train_share_an_images_features(table, network):
    options = ["--backbone", "test_resnet", "--image-size", "32", "--quiet"]
    assert main(["audit", table, "--out", "audit", *options]) == 0
    for data in (table, "audit/repaired.csv"):
        assert main(["train", "--data", data, "--epochs", "1", *options]) == 0
    assert len(network.seen) == 40


def test_bfloat16_reaches_features_and_predictions(table, network):
    model = run(table, backbone="test_resnet", image_size=32, epochs=1, precision="bfloat16").model
    predict(model, ["0.jpg"], precision="bfloat16")
    assert [each.dtype for each in network.seen] == [torch.bfloat16] * 41
    assert predict(model, ["0.jpg"]).class_logits.dtype == network.seen[-1].dtype == torch.float32


@pytest.mark.parametrize("other", [{"backbone": "test_vit"}, {"image_size": 48}])
def test_one_networks_features_are_not_taken_for_anothers(table, network, other):
    usual = {"backbone": "test_resnet", "image_size": 32, "epochs": 1}
    ours, theirs = run(table, **usual), run(table, **usual | other)
    assert evaluate(ours.model, ours.data.test)["task_accuracy"] == ours.metrics["task_accuracy"]
    with pytest.raises(InputError, match="takes those of test_resnet at 32 px"):
        evaluate(ours.model, theirs.data.test)
    with pytest.raises(InputError, match="takes those of"):
        fit(ours.model, theirs.data, ours.settings)


def test_the_pixel_cache_is_mapped_read_only(images, monkeypatch):
    maps, memmap = [], np.memmap
    monkeypatch.setattr(np, "memmap", lambda *a, **k: maps.append(memmap(*a, **k)) or maps[-1])
    assert cached_pixels(images, progress=False)[:3].equal(images[:3])
    assert [each.mode for each in maps] == ["r"]


def test_a_failure_midway_leaves_no_cache(images):
    images.paths[-1].write_text("not an image")
    with pytest.raises(InputError, match=r"39\.jpg"):
        cached_pixels(images, progress=False)
    assert list((cache_folder() / "pixels").iterdir()) == []


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "folder" / "result.txt"
    path.parent.mkdir()
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [
        ("result.txt", "old")
    ]
