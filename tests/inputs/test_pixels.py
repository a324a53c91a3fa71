"""The cache of decoded pixels, and the augmentation that reads it."""

import errno
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms.v2 import functional

from cpo_tutorial import InputError, Split, run
from cpo_tutorial.data.augmentation import jitter, random_crops
from cpo_tutorial.data.crops import Strip, all_at_once, one_by_one
from cpo_tutorial.data.images import ImageFiles, save_images
from cpo_tutorial.data.pixels import cached_pixels


@pytest.fixture
def files(tmp_path):
    paths = []
    for number, size in enumerate([(160, 80), (70, 140), (20, 30)]):
        paths.append(tmp_path / f"{number}.png")
        Image.radial_gradient("L").resize(size).save(paths[-1])
    return ImageFiles(tuple(paths), size=32, keep=0.8)


def seed(number=0):
    return torch.Generator().manual_seed(number)


def test_cached_squares_are_the_decoded_images_and_are_decoded_once(files, monkeypatch):
    expected = files[:]
    cached_pixels(files, progress=False)
    monkeypatch.setattr("cpo_tutorial.data.images.open_rgb", None)
    decoded = cached_pixels(files, progress=False)
    assert torch.equal(decoded[:], expected) and torch.equal(decoded[1], expected[1])
    assert torch.equal(decoded.take(torch.tensor([2, 0]))[:], expected[[2, 0]])


def test_whole_images_keep_their_shape_and_are_never_enlarged(files):
    decoded = cached_pixels(files, progress=False, whole=True)
    cached, read = (each.uncropped(torch.tensor([2, 0, 1])) for each in (decoded, files))
    assert cached.places[:, 1:].tolist() == [[30, 20], [40, 80], [80, 40]]
    assert all(map(torch.equal, cached, read))
    assert torch.equal(decoded[:], files[:])


def test_a_cut_off_cache_is_made_again(files):
    file = cached_pixels(files, progress=False).file
    file.write_bytes(file.read_bytes()[:-100])
    assert torch.equal(cached_pixels(files, progress=False)[:], files[:])


def test_a_full_disk_is_named_and_leaves_nothing(files, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(InputError, match="is full"):
        cached_pixels(files, progress=False)
    assert list(Path("cache/pixels").iterdir()) == []


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc")
def test_the_cache_is_mapped_only_while_a_batch_is_read(files):
    decoded = cached_pixels(files, progress=False, whole=True)

    def mapped():
        return decoded.file.name in Path("/proc/self/maps").read_text()

    batch = decoded.uncropped(torch.arange(2))
    assert len(batch.places) == 2 and not mapped()
    held = np.memmap(decoded.file, mode="r")
    assert len(held) and mapped()


@given(st.integers(0, 10**6), st.integers(2, 50))
def test_a_gpus_crops_are_those_of_a_cpu_for_images_of_any_shape(number, size):
    lots = seed(number)
    shapes = torch.randint(1, 90, (5, 2), generator=lots)
    images = [torch.randint(256, (3, *shape), generator=lots).byte() for shape in shapes.tolist()]
    (pixels, places), sides = Strip.of(images), shapes.flip(1)
    corners = (sides * torch.rand(5, 2, generator=lots)).long()
    extents = 1 + ((sides - corners) * torch.rand(5, 2, generator=lots)).long()
    windows = torch.cat([places, corners, extents], dim=1)
    looped, batched = (cut(pixels, windows, size).int() for cut in (one_by_one, all_at_once))
    (left, top), (width, height) = corners[3].tolist(), extents[3].tolist()
    theirs = functional.resized_crop(images[3], top, left, height, width, [size, size])
    assert (looped - batched).abs().max() <= 1 and (batched[3] - theirs).abs().max() <= 1


def test_a_gentle_crop_keeps_most_of_the_image():
    halves = torch.zeros(300, 3, 40, 40, dtype=torch.uint8)
    halves[..., :20] = 200
    usual, gentle = (random_crops(Strip.of(halves), 16, seed(), each) for each in (False, True))
    shows_both = [
        (each.amin((1, 2, 3)) < 50) & (each.amax((1, 2, 3)) > 150) for each in (usual, gentle)
    ]
    assert shows_both[1].all() and not shows_both[0].all()


def test_crops_are_fresh_for_each_image_and_reach_the_ends_of_a_wide_one():
    ramp = torch.arange(200, dtype=torch.uint8).expand(3, 100, 200)
    ramps, generator = Strip.of([ramp] * 200), seed()
    crops = random_crops(ramps, 16, generator)
    assert crops.dtype == torch.uint8 and crops.shape == (200, 3, 16, 16)
    assert crops.min() < 10 and crops.max() > 190
    assert len(crops.unique(dim=0)) > 190
    assert not torch.equal(crops, random_crops(ramps, 16, generator))
    assert torch.equal(crops, random_crops(ramps, 16, seed()))


def test_jitter_matches_torchvision_image_by_image(few_birds):
    images = few_birds.train.inputs[:12]
    flip, brightness, saturation, _ = torch.rand(4, 12, generator=seed())
    assert 0 < (flip < 0.5).sum() < 12
    for row, ours in enumerate(jitter(images, seed())):
        image = (images[row].flip(-1) if flip[row] < 0.5 else images[row]) / 255
        image = functional.adjust_brightness(image, 1 + (2 * brightness[row] - 1) * 32 / 255)
        image = functional.adjust_saturation(image, 0.5 + saturation[row])
        assert (ours - 255 * image).abs().max() < 1


def test_rotation_stays_within_its_limit():
    line = torch.zeros(100, 3, 65, 65, dtype=torch.uint8)
    line[:, :, 32] = 200
    rise = jitter(line, seed(), rotation=20)[:, 0, :, 57].argmax(1) - 32
    degrees = torch.rad2deg(torch.atan(rise / 25))
    assert -22 < degrees.min() < -15 and 15 < degrees.max() < 22


def test_fine_tuning_reads_no_file_again_for_an_epoch(few_birds, monkeypatch):
    names = iter("abc")
    data = few_birds.map_splits(
        lambda s: Split(save_images(s.inputs, next(names)), s.concepts, s.classes)
    )
    opened, open_image = [], Image.open
    monkeypatch.setattr(Image, "open", lambda path: opened.append(path) or open_image(path))
    run(data, backbone="test_resnet", finetune=True, pretrained=False, epochs=2)
    # The summary of the training set sees its images once more, as a prediction would.
    assert len(opened) - len(data.train) == len(set(opened)) == 96
