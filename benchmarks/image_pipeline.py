"""The host's work for a training image, and the speed of feature extraction. Needs CPO_DATA."""

import os
import tempfile
from dataclasses import replace

import torch
from _timing import print_machine, race, report
from PIL import Image
from torchvision.transforms import v2

from cpo_tutorial.data import load_cub
from cpo_tutorial.data.augmentation import random_crops
from cpo_tutorial.data.features import BATCH, cached_features
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.pixels import cached_pixels
from cpo_tutorial.models.backbones import DINO_SIZE, FROZEN_BACKBONE, frozen_network

SIZE, IMAGES = 299, 256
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


def training_images(files: ImageFiles) -> None:
    decoded = cached_pixels(replace(files, size=SIZE), progress=False, whole=True)
    generator, batches = torch.Generator(), torch.randperm(len(files)).split(64)

    def theirs() -> None:
        for rows in batches:
            paths = files.take(rows).paths
            torch.stack([PER_IMAGE(Image.open(path).convert("RGB")) for path in paths])

    def ours() -> None:
        for rows in batches:
            random_crops(decoded.uncropped(rows), SIZE, generator)

    times = race({"theirs": theirs, "ours": ours}, rounds=3)
    print({name: f"{1000 * each / len(files):.2f} ms an image" for name, each in times.items()})
    report("host time, PIL and torchvision / ours", times["theirs"] / times["ours"], at_least=10)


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
        training_images(files)
    feature_extraction(files.take(slice(IMAGES // 2)))
    print_machine()


if __name__ == "__main__":
    main()
