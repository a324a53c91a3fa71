"""Training: its settings, what it minimises, the optimiser and the one loop."""
