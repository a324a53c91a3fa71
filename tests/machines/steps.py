"""A tiny fine-tuning run of each kind, to be taken a step at a time."""

import torch

from cpo_tutorial._support.devices import on_device
from cpo_tutorial.losses import LOSSES
from cpo_tutorial.models import MODELS
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.fit import new_stage
from cpo_tutorial.running.inputs import resolve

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
    source = resolve(data, settings)
    chosen, data = source.settings, source.prepared
    model = on_device(new_model(data, chosen), torch.device(device))
    prior = on_device(new_model(data, chosen), torch.device(device)) if with_prior else None
    for name in model.stages:
        stage = new_stage(name, model, data, chosen, 0, prior)
        yield stage, stage.batches(data.train)
