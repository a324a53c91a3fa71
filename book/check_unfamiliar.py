"""Does a model of birds, of cells or of faces flag the other two, and pass its own test images?

It writes ``unfamiliar.csv`` into the current folder.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import torch
from check_defaults import WBCATT

from cpo_tutorial import ConceptData, Split, fit, load_table, predict_table
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data import load_celeba, load_cub
from cpo_tutorial.experiments.results import write_results
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.running.provenance import provenance

SIZES, FOREIGN, SPECIES = {"train": 600, "val": 150, "test": 300}, 60, 25
BACKBONES: dict[str, dict[str, Any]] = {
    "DINOv2, frozen": {},
    "DINOv2, fine-tuned": {"finetune": True, "epochs": 1},
    "ResNet-18, from the first step": {
        "finetune": True,
        "start_frozen": False,
        "image_size": 96,
        "epochs": 6,
    },
    "small CNN": {"backbone": "cnn"},
}


def sample(split: Split, count: int) -> Split:
    return split.take(torch.randperm(len(split), generator=stream(2, "unfamiliar"))[:count])


def trained(data: ConceptData, given: dict[str, Any]) -> ConceptModel:
    """Unlike ``run``, this keeps a fine-tuned model even if the frozen one validates better."""
    source = resolve(replace(data, test=data.val), given)
    model = new_model(source.prepared, source.settings)
    fit(model, source.prepared, source.settings, progress=False)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("wbcatt", "cub", "celeba"):
        parser.add_argument(f"--{name}", required=True, help="its folder")
    given = parser.parse_args()
    sets = {
        "birds": load_cub(given.cub, classes=SPECIES, labels="paper"),
        "cells": load_table(given.wbcatt, report=False, **WBCATT),
        "faces": load_celeba(given.celeba),
    }
    more = load_cub(given.cub, classes=2 * SPECIES, labels="paper").test
    unseen = sample(more.take(more.classes >= SPECIES), 100)
    noise = torch.randint(256, (20, 3, 168, 168), generator=stream(0, "noise")).byte()
    rows = []
    for (name, whole), backbone in product(sets.items(), BACKBONES):
        parts: dict[str, Any] = {key: sample(whole.splits[key], n) for key, n in SIZES.items()}
        model = trained(replace(whole, **parts), BACKBONES[backbone])
        shown = {other: sample(sets[other].test, FOREIGN) for other in sets if other != name}
        shown |= {"own": parts["test"], "noise": noise} | (
            {"unseen": unseen} if name == "birds" else {}
        )
        for kind, images in shown.items():
            flagged = predict_table(model, images, progress=False)["unfamiliar"]
            row = {"data": name, "backbone": backbone, "shown": kind, "images": len(flagged)}
            rows.append(row | {"flagged": int(flagged.sum())} | provenance())
            print(rows[-1], flush=True)
    write_results(rows, Path("unfamiliar.csv"))


if __name__ == "__main__":
    main()
