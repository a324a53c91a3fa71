"""A released import path. The code is in ``sweeps``."""

from cpo_tutorial.experiments import comparisons as comparisons
