"""Write what a release offers and stores, for later versions to be held to.

Run it once, with the release's own package and reference page:

    python tests/promises/freeze.py book/reference.md tests/promises/version_2_COMMIT
"""

import json
import os
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from interface import listed_names, snapshot
from PIL import Image
from safetensors.torch import save_file

from cpo_tutorial import bce_loss, from_arrays, load_table, predict, run, save_model, sweep
from cpo_tutorial.cli import main
from cpo_tutorial.models import CBM, MODELS, Architecture, build_model
from cpo_tutorial.storage.checkpoints import Checkpoint

TRAIN = "train --data labels.csv --backbone cnn --image-size 32 --epochs 4 --noise 0.1 --quiet"
ON_FEATURES = {"epochs": 4, "model": "cbm_sequential", "noise": 0.1, "repair": True}
STUDY = """[settings]
data = "labels.csv"
backbone = "cnn"
image_size = 32
optimizer = "sgd"
epochs = 2

[grid]
loss = ["bce", "cpo"]

[tune]
concept_weight = [1, 5]
"""


def small_features():
    numbers = np.arange(60)
    concepts = np.stack([numbers % 2, numbers // 2 % 2], axis=1)
    features = np.column_stack([2 * concepts - 1, numbers % 7 / 8])
    return from_arrays(features, concepts, concepts.sum(1), report=False)


def own_parts(scale=2):
    """A reader's own code. Another scale is an edit to it."""

    def scaled(logits, labels):
        return bce_loss(scale * logits, labels)

    class Steep(CBM):
        def classify(self, encoding, corrections=None):
            return scale * super().classify(encoding, corrections)

    class Colours(torch.nn.Module):
        def forward(self, pixels):
            return pixels.mean((2, 3)) ** scale

    return {"loss": scaled, "model": Steep, "backbone": Colours()}


def own_run(folder, part, scale=2):
    settings = {part: own_parts(scale)[part], "epochs": 3, "progress": False}
    data = "labels.csv" if part == "backbone" else small_features()
    return run(data, out=f"{folder}/{part}", **settings)


@contextmanager
def stopped_after(checkpoints):
    write, written = Checkpoint.write, []

    def write_and_stop(*arguments):
        write(*arguments)
        written.append(1)
        if len(written) == checkpoints:
            raise KeyboardInterrupt

    each_epoch = patch.object(Checkpoint, "is_due", return_value=True)
    with each_epoch, patch.object(Checkpoint, "write", write_and_stop), suppress(KeyboardInterrupt):
        yield


def write_table():
    Path("images").mkdir()
    rows = ["image,class,red,shade"]
    for n in range(30):
        red, light = n % 2, n // 2 % 2
        Image.new("RGB", (8, 8), (200 * red + n, 200 * light, 3 * n)).save(f"images/{n}.png")
        rows.append(f"images/{n}.png,kind {red + light},{red},{('dark', 'light')[light]}")
    Path("labels.csv").write_text("\n".join(rows) + "\n")


def write_models():
    features, images = small_features(), load_table("labels.csv", report=False)
    trained = {name: (features, {"model": name, "embedding_samples": 2}) for name in MODELS}
    trained["cnn"] = images, {"backbone": "cnn", "image_size": 32}
    for name, (data, settings) in trained.items():
        model = run(data, epochs=2, progress=False, **settings).model
        save_model(model, f"models/{name}")
        answers = predict(model, data.test.inputs)._asdict()
        save_file(answers, f"models/{name}/answers.safetensors")
    # A ResNet's weights are too large to keep, so only their names and shapes are.
    shapes = {}
    for name, last_stage in {"finetuned": False, "last_stage": True}.items():
        spec = Architecture("cbm", ("a",), ("x", "y"), "test_resnet", 32, last_stage=last_stage)
        weights = build_model(spec, pretrained=False).state_dict()
        shapes[name] = {"model": asdict(spec), "weights": {k: v.shape for k, v in weights.items()}}
    Path("resnets.json").write_text(json.dumps(shapes) + "\n")


def write_runs():
    main([*TRAIN.split(), "--out", "finished/table"])
    with stopped_after(2):
        main([*TRAIN.split(), "--out", "stopped/table"])
    run(small_features(), out="finished/features", progress=False, **ON_FEATURES)
    with stopped_after(6):
        run(small_features(), out="stopped/features", progress=False, **ON_FEATURES)
    Path("study.toml").write_text(STUDY)
    sweep("study.toml", "finished_sweep", progress=False)
    with stopped_after(11):  # After the tuning and the first run, and halfway through the second.
        sweep("study.toml", "stopped_sweep", progress=False)
    for part in ("loss", "backbone", "model"):
        own_run("own_finished", part)
        with stopped_after(1):
            own_run("own_stopped", part)


if __name__ == "__main__":
    offered = snapshot(listed_names(Path(sys.argv[1]).read_text(encoding="utf-8")))
    Path(sys.argv[2]).mkdir()
    os.chdir(sys.argv[2])
    torch.set_num_threads(1)
    Path("interface.json").write_text(json.dumps(offered, indent=1) + "\n")
    with tempfile.TemporaryDirectory() as os.environ["CPO_CACHE"]:
        write_table()
        write_models()
        write_runs()
        main(["audit", "labels.csv", "--out", "audit", "--backbone", "cnn", "--quiet"])
