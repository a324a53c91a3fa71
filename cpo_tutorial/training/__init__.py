"""Training: its settings, what it minimises, the one loop, and how it is resumed."""
