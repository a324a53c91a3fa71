"""The optimiser with its loss scaler, and the learning rate's schedule."""

import math
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from cpo_tutorial._support.devices import compute_type
from cpo_tutorial._support.errors import InputError
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.training.recipe import Recipe

PLATEAU_EPOCHS = 10


class Optimiser:
    """SGD or AdamW. A weight that the loss does not reach gets no gradient, and so no step."""

    def __init__(self, model: ConceptModel, recipe: Recipe, class_head_only: bool = False) -> None:
        self.recipe, self.device = recipe, model.device
        self.dtype = compute_type(recipe.precision, self.device)
        self.weights = dict(model.named_parameters())
        by_factor: dict[float, list[torch.nn.Parameter]] = {}
        factors = {"backbone": recipe.backbone_rate_factor, "class_head": recipe.class_rate_factor}
        for name, weight in self.weights.items():
            factor = factors.get(name.partition(".")[0], 1.0)
            if name.startswith("class_head.") or not class_head_only:
                by_factor.setdefault(factor, []).append(weight)
        groups = [{"params": weights, "factor": factor} for factor, weights in by_factor.items()]
        # A fused optimiser skips an overflowed step on the device, without telling the host.
        options: dict[str, Any] = {"fused": self.device.type in ("cpu", "cuda")}
        options["weight_decay"] = recipe.weight_decay
        self.inner: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self.inner = torch.optim.SGD(groups, momentum=0.9, **options)
            # Fused SGD leaves these uninitialised if float16 overflows in the first step.
            for weight in chain(*by_factor.values()):
                self.inner.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        else:
            self.inner = torch.optim.AdamW(groups, **options)
        # Small gradients vanish in float16 unless the loss is scaled up. bfloat16 keeps them.
        self.scaler = torch.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        if self.dtype == torch.float16 and self.device.type == "mps":
            _check_scaler(self.device)
        self.set_rate(recipe.learning_rate)

    def zero_grad(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    def backward(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()

    def step(self) -> None:
        self.scaler.step(self.inner)
        self.scaler.update()

    def end_epoch(self, losses: list[float], best_epoch: int) -> None:
        """``losses`` are those of the training split, one for each epoch so far."""
        epoch, epochs_since_best = len(losses), len(losses) - best_epoch
        if self.recipe.schedule == "cosine":
            left = (1 + math.cos(math.pi * epoch / self.recipe.epochs)) / 2
            self.set_rate(self.recipe.learning_rate * left)
        elif self.recipe.schedule == "training_plateau":
            self.set_rate(_after_plateaus(self.recipe.learning_rate, losses))
        elif epochs_since_best > 0 and epochs_since_best % PLATEAU_EPOCHS == 0:
            self.set_rate(self.rate / 10)

    def set_rate(self, rate: float) -> None:
        self.rate = rate
        for group in self.inner.param_groups:
            group["lr"] = rate * group["factor"]


def _after_plateaus(rate: float, losses: list[float]) -> float:
    """Torch's scheduler with its defaults, as ``cem`` uses it. Replayed, it needs no saving."""
    stand_in = torch.optim.SGD([torch.zeros(())], lr=rate)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(stand_in)
    for loss in losses:
        schedule.step(loss)
    return stand_in.param_groups[0]["lr"]


def _check_scaler(device: torch.device) -> None:
    weight = torch.ones((), device=device, requires_grad=True)
    scaler = torch.GradScaler(device.type)
    try:
        scaler.scale(2 * weight).backward()
        scaler.step(torch.optim.SGD([weight]))
    except (AssertionError, RuntimeError, TypeError) as error:
        raise InputError(
            f"torch {torch.__version__} cannot train in float16 on an Apple GPU. Leave precision "
            "out, or upgrade torch."
        ) from error
