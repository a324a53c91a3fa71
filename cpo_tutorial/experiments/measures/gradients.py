"""How far label noise moves each loss's gradient during training (App. D, Fig. 9)."""

from collections.abc import Callable
from functools import partial

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from cpo_tutorial._support.errors import check_positive
from cpo_tutorial._support.randomness import seeded, stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.losses import bce_loss, cpo_loss, loss_named
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.running.labels import with_noise, with_repair
from cpo_tutorial.running.settings import Settings

LOSSES: dict[str, Callable[..., Tensor]] = {
    "BCE": lambda logits, labels, generator: bce_loss(logits, labels, reduction="sum"),
    "CPO expected": partial(cpo_loss, estimator="expected", reduction="sum"),
    "CPO gumbel": partial(cpo_loss, estimator="gumbel", reduction="sum"),
}


def gradients_under_noise(
    data: ConceptData, noise: float, *, steps: int = 100, every: int = 5, seed: int = 0
) -> pd.DataFrame:
    """Train a CBM's concepts on ½(CPO + BCE), and compare noisy with noise-free gradients.

    There is no task loss and no augmentation. All the gradients of a step are taken at the
    same weights, on the same batch and with the same draws. Each is a sum over labels,
    divided by the number of labels in the batch.

    Args:
        noise: The flip rate.
        every: Measure at every so many steps.

    Returns:
        A row for each ``step``, loss (``method``) and noise-free ``reference``: ``"original"``
        for all the labels as they were (App. D), ``"unflipped"`` for only those that the noise
        spared (App. C.2). It has both gradients' norms, their ``distance``, that over the
        reference's norm, and their ``cosine``.
    """
    check_positive("steps", steps)
    check_positive("every", every)
    source = resolve(data, {"seed": seed, "noise": noise})
    return compare_gradients(source.prepared, source.settings, steps, every)


def compare_gradients(
    clean: ConceptData, settings: Settings, steps: int, every: int
) -> pd.DataFrame:
    """The same, for any model and kind of noise."""
    clean = clean.map_splits(Split.hardened)
    noise, seed = settings.noise, settings.seed
    noisy = with_repair(with_noise(clean, settings), settings)
    model = new_model(clean, settings).train()
    model.check_loss(loss_named("cpo"))
    weights = [w for name, w in model.named_parameters() if not name.startswith("class_head")]
    optimizer = torch.optim.Adam(weights, lr=0.01)
    batches, draws = stream(seed, "batches"), stream(seed, "draws")

    def gradient(method: str, logits: Tensor, labels: Tensor, step: int) -> Tensor:
        loss = LOSSES[method](logits, labels, generator=stream(seed, f"step {step}"))
        parts = torch.autograd.grad(
            loss / labels.numel(), weights, retain_graph=True, materialize_grads=True
        )
        return torch.cat([part.flatten() for part in parts])

    rows = []
    for step in range(steps + 1):
        batch = torch.randperm(len(clean.train), generator=batches)[: settings.batch_size]
        truth, labels = (each.train.concepts[batch].to(model.device) for each in (clean, noisy))
        with seeded(seed, f"dropout {step}"):
            logits = model.encode(clean.train.inputs[batch].to(model.device)).logits
        references = {"original": truth, "unflipped": truth.where(truth == labels, torch.nan)}
        for method in LOSSES if step % every == 0 else ():
            actual = gradient(method, logits, labels, step)
            for reference, ideal_labels in references.items():
                row = {"noise": noise, "seed": seed, "step": step, "method": method}
                ideal = gradient(method, logits, ideal_labels, step)
                rows.append(row | {"reference": reference} | _compare(actual, ideal))
        optimizer.zero_grad()
        ((cpo_loss(logits, labels, generator=draws) + bce_loss(logits, labels)) / 2).backward()
        optimizer.step()
    return pd.DataFrame(rows)


def _compare(noisy: Tensor, clean: Tensor) -> dict[str, float]:
    return {
        "clean_norm": clean.norm().item(),
        "noisy_norm": noisy.norm().item(),
        "distance": (noisy - clean).norm().item(),
        "relative_distance": ((noisy - clean).norm() / clean.norm()).item(),
        "cosine": cosine_similarity(noisy, clean, dim=0).item(),
    }
