"""A run, a sweep of runs, and what they measure."""

from cpo_tutorial.experiments import comparisons as comparisons
