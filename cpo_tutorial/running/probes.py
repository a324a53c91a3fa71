"""What a reader's own code computes on a fixed batch.

A stored run is reused only if these numbers are as they were. So an edit is noticed wherever it
was made: in a helper, in a package, or in a file that the code reads.
"""

import math
import random
from pathlib import Path

import torch
from torch import Tensor

from cpo_tutorial._support.devices import best_device
from cpo_tutorial._support.errors import InputError, explained, notice
from cpo_tutorial._support.own_code import Own
from cpo_tutorial._support.randomness import seeded, stream
from cpo_tutorial.data.dataset import Split
from cpo_tutorial.losses import loss_named
from cpo_tutorial.models import Architecture, build_model
from cpo_tutorial.models.backbones import frozen_network
from cpo_tutorial.models.timm_networks import weights_on_disk
from cpo_tutorial.storage.settings import PROBE, PROBE_TOLERANCE, Values
from cpo_tutorial.training.loop import Row, Stage

LOSS_ROWS, MODEL_ROWS = 64, 4
#: The deviation of the probe's logits, which then reach from even odds to near certainty.
LOGIT_SCALE = 4
#: How far a loss in half precision may differ between two GPUs.
HALF_TOLERANCE = 5e-3


def probe(architecture: Architecture, loss: str, train: Split) -> Values:
    """A part of a run's identity. It is empty if all of the run's code is ours or published."""
    owns_backbone = isinstance(architecture.backbone, Own)
    found: list[Tensor] = []
    try:
        if isinstance(loss, Own):
            found += _of_loss(loss, train.concepts)
        if isinstance(architecture.model, Own) or (owns_backbone and not architecture.frozen_part):
            found += _of_model(architecture, train)
        if owns_backbone:
            network = frozen_network(architecture.backbone, architecture.image_size)
            found.append(network.get_buffer("probe"))
    except Exception as error:  # What cannot be tried may have changed, so it never matches.
        notice(
            f"Your code failed on a probe batch, so this run cannot be reused. {explained(error)}"
        )
        return {PROBE: [random.SystemRandom().random() for _ in range(3)]}
    numbers = [*map(_summary, found)]
    if weights := weights_on_disk(architecture.backbone):
        numbers += [float(byte + 1) for byte in bytes.fromhex(weights)]
    return {PROBE: numbers} if numbers else {}


@seeded(0, "probe")
def _of_loss(loss: str, labels: Tensor) -> list[Tensor]:
    """Its value and its gradient, on labels that range from the best known to the least."""
    by_unknowns = labels.isnan().sum(1).argsort(stable=True)
    evenly_spaced = torch.linspace(0, len(labels) - 1, LOSS_ROWS).long()
    labels = labels[rows := by_unknowns[evenly_spaced]]
    logits = (LOGIT_SCALE * torch.randn(labels.shape)).to(best_device()).requires_grad_()
    used, given = loss_named(loss), [each.to(logits.device) for each in (labels, rows)]
    if used.takes_rows:  # Its state has a say only from the second call on.
        used.function(-logits, *given)
    value = used.function(logits, *given)
    return [value, *torch.autograd.grad(value, logits)]


@seeded(0, "probe")
def _of_model(architecture: Architecture, train: Split) -> list[Tensor]:
    """A new model's outputs in evaluation and in training, and the gradient that they pass back."""
    model, batch = build_model(architecture, pretrained=False), train.take(slice(MODEL_ROWS))
    # Real features would do less well, since their last digits differ between machines.
    inputs = torch.rand(batch.inputs[:].shape)
    inputs = (256 * inputs).byte() if batch.holds_images else inputs
    model.backbone.measure(inputs)
    outputs = [*model.eval()(inputs)]
    encoding = model.train().encode(inputs, torch.default_generator)
    shown = model.training_corrections(batch.concepts, 0.5, torch.default_generator)
    outputs += [encoding.logits, model.classify(encoding, shown)]
    if (extra := model.extra_loss(encoding, batch.classes)) is not None:
        outputs.append(extra)
    torch.stack([each.square().mean() for each in outputs]).sum().backward()
    heads = [w.grad for name, w in model.named_parameters() if not name.startswith("backbone")]
    return [*outputs, torch.cat([each.flatten() for each in heads if each is not None])]


def _summary(values: Tensor) -> float:
    """A random projection, lifted clear of 0 so that rounding changes it by a small share."""
    values = values.detach().cpu().double().flatten().nan_to_num(0, 0, 0)
    direction = torch.randn(len(values), generator=stream(0, "probe"), dtype=torch.float64)
    return float(values @ direction + 5 * values.norm())


def check_repeats(stage: Stage, row: Row, val: Split, folder: Path) -> None:
    """For a run that was stored without a probe: its weights must give the loss that they gave."""
    found = stage.validate(val)["val_loss"]
    tolerance = PROBE_TOLERANCE if stage.optimiser.dtype == torch.float32 else HALF_TOLERANCE
    if not math.isclose(found, row["val_loss"], rel_tol=tolerance):
        raise InputError(
            f"{folder} holds another run: your code gives it a validation loss of {found:.5g}, "
            f"where it had {row['val_loss']:.5g}. Undo the edit, or choose another folder."
        )
