"""Timing that compares fairly on a busy machine: one thread, CPU time, rivals in turns."""

import statistics
import time
from collections.abc import Callable

import torch

from cpo_tutorial.running.provenance import provenance


def race(rivals: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median CPU seconds of each, after a round to warm up."""
    torch.set_num_threads(1)
    times: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds + 1):
        for name, work in rivals.items():
            start = time.process_time()
            work()
            times[name].append(time.process_time() - start)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def report(what: str, ratio: float, *, at_least: float = 0, at_most: float = float("inf")) -> None:
    target = f"≥ {at_least:g}" if at_least else f"≤ {at_most:g}"
    outcome = "met" if at_least <= ratio <= at_most else "MISSED"
    print(f"{what}: {ratio:.3g} (target {target}: {outcome})", flush=True)


def print_machine() -> None:
    print(provenance())
