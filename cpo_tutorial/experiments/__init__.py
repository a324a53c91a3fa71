"""Many runs: sweeps, comparisons and the benchmark, and what they measure."""

from cpo_tutorial.experiments import comparisons as comparisons
