"""Checks of the paper's theory that need no training. Each gives a number, and whether it fits."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cpo_tutorial._support.randomness import stream
from cpo_tutorial.losses import bce_loss, cpo_loss

MARGINS = torch.linspace(-6, 6, 25, dtype=torch.float64)[:, None]


def _gradient(
    loss: Callable[..., Tensor], logits: Tensor, label: float, **options: object
) -> Tensor:
    logits = logits.clone().requires_grad_()
    total = loss(logits, torch.full_like(logits, label), reduction="sum", **options)
    return torch.autograd.grad(total, logits)[0]


def bce_or_constant() -> tuple[float, bool]:
    """The furthest that one draw's loss lies from both BCE and log 2."""
    logits = MARGINS.expand(-1, 200)
    ones, draws = torch.ones_like(logits), stream(0, "scorecard")
    ours = cpo_loss(logits, ones, estimator="sampled", generator=draws, reduction="none")
    from_bce = (ours - bce_loss(logits, ones, reduction="none")).abs()
    gap = from_bce.minimum((ours - math.log(2)).abs()).max().item()
    return gap, gap < 1e-9


def _largest_ratio(**options: object) -> tuple[float, bool]:
    ratio = (_gradient(cpo_loss, MARGINS, 1, **options) / _gradient(bce_loss, MARGINS, 1)).abs()
    return ratio.max().item(), bool(ratio.max() <= 1)


def gradient_with_draw_fixed() -> tuple[float, bool]:
    return _largest_ratio(estimator="expected")


def gradient_through_draw() -> tuple[float, bool]:
    return _largest_ratio(estimator="gumbel", samples=50_000, generator=stream(0, "scorecard"))


def gradient_of_shared_logit() -> tuple[float, bool]:
    """CPO's gradient less BCE's, in size, for one logit at 0.9 and labels that are 90% 1s."""
    logit = torch.tensor([[0.9]], dtype=torch.float64).logit()
    ours, theirs = (
        abs(0.9 * _gradient(loss, logit, 1, **options) + 0.1 * _gradient(loss, logit, 0, **options))
        for loss, options in [(cpo_loss, {"estimator": "expected"}), (bce_loss, {})]
    )
    return (ours - theirs).item(), bool(ours <= theirs)


def _resting_probability(ones: float, prior: float) -> float:
    logits = torch.linspace(-5, 5, 10_001, dtype=torch.float64)[:, None]
    options = {"estimator": "expected", "prior_logits": torch.tensor(prior).logit()}
    up, down = (_gradient(cpo_loss, logits, label, **options) for label in (1, 0))
    return logits[(ones * up + (1 - ones) * down).abs().argmin()].sigmoid().item()


def prior_moves_the_answer() -> tuple[float, bool]:
    rise = _resting_probability(0.7, prior=0.7) - _resting_probability(0.7, prior=0.5)
    return rise, rise > 0.01


def rests_at_the_posterior() -> tuple[float, bool]:
    """CPO's probability less Bayes' rule's, when the labels and the prior both say 0.7."""
    gap = _resting_probability(0.7, prior=0.7) - 0.7**2 / (0.7**2 + 0.3**2)
    return gap, abs(gap) < 0.01
