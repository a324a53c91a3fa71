"""The host's work for a training image, and the speed of feature extraction. Needs CPO_DATA."""

import os
import tempfile
from dataclasses import replace
from functools import partial
from statistics import median
from timeit import repeat
from unittest.mock import patch

import torch
from _timing import print_machine, race, report
from PIL import Image
from torchvision.transforms import v2

from cpo_tutorial import ConceptData, Recipe, Split
from cpo_tutorial._support.devices import best_device, on_device
from cpo_tutorial.data import crops, load_cub
from cpo_tutorial.data.features import BATCH, cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.models import Architecture, build_model
from cpo_tutorial.models.backbones import DINO_SIZE, FROZEN_BACKBONE, TUNED_BACKBONE, frozen_network
from cpo_tutorial.running.fit import new_stage

SIZE, FEW_PIXELS, IMAGES, BATCH_SIZE = 299, 4, 256, 64
PER_IMAGE = v2.Compose(
    [
        v2.ColorJitter(brightness=32 / 255, saturation=(0.5, 1.5)),
        v2.RandomResizedCrop(SIZE),
        v2.RandomHorizontalFlip(),
        v2.ToImage(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


def host_time(files: ImageFiles) -> None:
    """What the host does for an image that lives on a GPU: it draws boxes, and calls kernels.

    That work does not depend on the image's size. So with no GPU, the CPU runs the GPU's code on
    images of a few pixels, and the little arithmetic that is left counts against us.
    """
    device = best_device()
    size = SIZE if device.type == "cuda" else FEW_PIXELS
    split = as_split(files, size)
    if device.type == "cuda":
        split = split.on(device)
    else:
        resident = split.inputs.uncropped(torch.arange(len(split))).pixels
        split = replace(split, inputs=replace(split.inputs, resident=resident))
    with patch.object(crops, "one_by_one", crops.all_at_once):
        seconds = race({"ours": partial(epoch, split, device, size)}, rounds=9)["ours"]
    report(f"host ms for an image, on {device.type}", 1000 * seconds / len(files), at_most=0.05)


def on_a_cpu(files: ImageFiles) -> None:
    def theirs() -> None:
        for rows in torch.randperm(len(files)).split(BATCH_SIZE):
            paths = files.take(rows).paths
            torch.stack([PER_IMAGE(Image.open(path).convert("RGB")) for path in paths])

    ours = partial(epoch, as_split(files, SIZE), torch.device("cpu"), SIZE)
    times = race({"theirs": theirs, "ours": ours}, rounds=3)
    print({name: f"{1000 * each / len(files):.2f} ms an image" for name, each in times.items()})
    report("on a CPU, PIL and torchvision / ours", times["theirs"] / times["ours"], at_least=2)


def on_a_gpu(files: ImageFiles) -> None:
    """An epoch of ResNet-18, fed by us and fed batches that are ready."""
    device = torch.device("cuda")
    split = as_split(files, 224).on(device)
    model = on_device(build_model(Architecture("cbm", ("c",), ("k",), TUNED_BACKBONE, 224)), device)
    data = ConceptData("birds", split, split, split, ("c",), ("k",))
    stage = new_stage("joint", model, data, Recipe(augment=True, learning_rate=1e-5), seed=0)
    ready = [*stage.batches(split)]
    seconds = {}
    for name, batches in {"bare": lambda: ready, "ours": lambda: stage.batches(split)}.items():
        rounds = repeat(lambda batches=batches: stage.train_on(batches()), number=1, repeat=9)
        seconds[name] = median(rounds)
    report("an epoch on the GPU, ours / bare", seconds["ours"] / seconds["bare"], at_most=1.25)


def as_split(files: ImageFiles, size: int) -> Split:
    decoded = cached_pixels(replace(files, size=size), progress=False, whole=True)
    return Split(decoded, torch.ones(len(files), 1), torch.zeros(len(files), dtype=torch.long))


def epoch(split: Split, device: torch.device, size: int) -> None:
    random = {"batches": torch.Generator(), "augmentation": torch.Generator()}
    for _ in split.batches(BATCH_SIZE, device, random, size):
        pass


def feature_extraction(files: ImageFiles) -> None:
    files = replace(files, size=DINO_SIZE)
    network = frozen_network(FROZEN_BACKBONE, files.size)
    ready = torch.randn(BATCH, 3, files.size, files.size).to(memory_format=torch.channels_last)

    def ours() -> None:
        with tempfile.TemporaryDirectory() as os.environ["CPO_CACHE"]:
            cached_features(files, network, torch.device("cpu"), progress=False)

    @torch.no_grad()
    def bare() -> None:
        for _ in range(len(files) // BATCH):
            network.network(ready)

    times = race({"ours": ours, "bare": bare}, rounds=3)
    print({name: f"{len(files) / each:.1f} images a second" for name, each in times.items()})
    report(
        "features from files, % of the bare rate", 100 * times["bare"] / times["ours"], at_least=90
    )


def main() -> None:
    files = load_cub(classes=50, labels="percentages").train.inputs.take(slice(IMAGES))
    with tempfile.TemporaryDirectory() as os.environ["CPO_CACHE"]:
        host_time(files)
        on_a_cpu(files)
        if best_device().type == "cuda":
            on_a_gpu(files)
    feature_extraction(files.take(slice(IMAGES // 2)))
    print_machine()


if __name__ == "__main__":
    main()
