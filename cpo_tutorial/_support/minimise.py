"""Fitting a few smooth parameters to convergence."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def minimise(cost: Callable[[], Tensor], weights: Iterable[Tensor], steps: int = 100) -> None:
    """By L-BFGS, in place. Its tolerances suit a cost from about 0.1 to 100."""
    free = [weight for weight in weights if weight.numel()]
    optimizer = torch.optim.LBFGS(free, max_iter=steps, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        (total := cost()).backward()
        return total

    with torch.enable_grad():
        optimizer.step(closure)
