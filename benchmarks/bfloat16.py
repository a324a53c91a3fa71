"""What bfloat16 gains in feature extraction, and what it costs in accuracy. Needs CPO_DATA."""

import os
import tempfile
from functools import partial

import pandas as pd
import torch
from _timing import print_machine, race, report

from cpo_tutorial import recorded, run
from cpo_tutorial._support.devices import cpu_has_bfloat16
from cpo_tutorial.data import load_cub
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.models.backbones import TUNED_BACKBONE, frozen_network

PRECISIONS, IMAGES = ("float32", "bfloat16"), 128


def main() -> None:
    data = load_cub(classes=50, labels="percentages")
    files, network = data.train.inputs.take(slice(IMAGES)), frozen_network(TUNED_BACKBONE, 224)

    def extract(precision: str) -> None:
        with tempfile.TemporaryDirectory() as os.environ["CPO_CACHE"]:
            cached_features(files, network, torch.device("cpu"), False, precision)

    times = race({name: partial(extract, name) for name in PRECISIONS}, rounds=2)
    report(
        "images a second, bfloat16 / float32", times["float32"] / times["bfloat16"], at_least=1.8
    )

    recipe = recorded.recipe("cub_default", "CBM-CPO") | {"progress": False}
    recipe = {
        k: v
        for k, v in recipe.items()
        if k not in ("data", "classes", "labels", "seed", "precision")
    }
    os.environ["CPO_DEVICE"] = "cpu"
    with tempfile.TemporaryDirectory() as os.environ["CPO_CACHE"]:
        accuracy = pd.DataFrame(
            {
                name: run(data, precision=name, seed=seed, **recipe).metrics["task_accuracy"]
                for name in PRECISIONS
            }
            for seed in range(5)
        )
    gap = abs(accuracy["bfloat16"].mean() - accuracy["float32"].mean())
    report("gap in accuracy / spread over seeds", gap / accuracy["float32"].std(), at_most=1)
    print_machine()


if __name__ == "__main__":
    if cpu_has_bfloat16():
        main()
    else:
        print("This processor has no bfloat16, so there is nothing to gain or to measure.")
