"""A tiny fine-tuning run of each kind, to be taken a step at a time."""

import torch

from cpo_tutorial._support.devices import on_device
from cpo_tutorial.losses import LOSSES
from cpo_tutorial.models import MODELS
from cpo_tutorial.running.inputs import settle
from cpo_tutorial.running.run import new_model
from cpo_tutorial.training.loop import Stage
from cpo_tutorial.training.objective import Objective

TINY = {"backbone": "test_resnet", "finetune": True, "pretrained": False, "batch_size": 16}
TINY |= {"embedding_samples": 2, "rotation": 10, "image_size": 32}
CASES = [
    *({"model": name} for name in MODELS),
    *({"loss": name} for name in LOSSES if name != "cpo"),
    {"class_prior": True, "imbalance_weights": True},
    {"whole_set": True, "samples": 2},
    {"sharpness": 0.1},
]


def stages_on(device, data, settings, with_prior=False):
    chosen, data = settle(data, settings)
    model = on_device(new_model(data, chosen), torch.device(device))
    prior = on_device(new_model(data, chosen), torch.device(device)) if with_prior else None
    for name in model.stages:
        stage = Stage(Objective(name, model, chosen, data, prior), 0)
        yield stage, stage.batches(data.train)
