"""A released import path. The code is in ``sweeps``."""

from cpo_tutorial.sweeps.comparisons import Rule, compare

__all__ = ["Rule", "compare"]
