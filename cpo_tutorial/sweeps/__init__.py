"""Many runs: an experiment file in, a tidy table out."""
