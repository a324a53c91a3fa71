from dataclasses import replace

import pytest
import torch
from folders import write_image

from cpo_tutorial import InputError
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.files import atomic, cache_folder
from cpo_tutorial.models.backbones import SmallCNN


@pytest.fixture
def images(tmp_path):
    paths = tuple(tmp_path / f"{n}.jpg" for n in range(40))
    for n, path in enumerate(paths):
        write_image(path, 6 * n, "L" if n == 1 else "RGB")
    return ImageFiles(paths, size=32)


def test_features_are_computed_again_only_when_something_that_shapes_them_changes(images):
    network, calls = SmallCNN(32, "pooled").eval(), []
    network.register_forward_hook(lambda *_: calls.append(1))

    def computed(files):
        calls.clear()
        features = cached_features(files, network, torch.device("cpu"), progress=False)
        was_computed = bool(calls)
        assert torch.allclose(features, network(files[:]), atol=1e-6)
        return was_computed

    assert computed(images)
    assert not computed(images)
    assert computed(replace(images, size=40))
    assert computed(replace(images, keep=0.5))
    assert computed(replace(images, paths=images.paths[::-1]))
    write_image(images.paths[0], 255, size=(90, 70))
    assert computed(images)
    network.layers[0].weight.data += 1
    assert computed(images)
    for path in (cache_folder() / "features").iterdir():
        path.write_bytes(path.read_bytes()[:50])
    assert computed(images)
    assert not computed(images)


def test_a_failure_midway_leaves_no_cache(images):
    images.paths[-1].write_text("not an image")
    with pytest.raises(InputError, match=r"39\.jpg"):
        cached_pixels(images, progress=False)
    assert list((cache_folder() / "pixels").iterdir()) == []


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.txt", "old")]
