"""One run, from its settings to its report. Start at ``run.py``."""
