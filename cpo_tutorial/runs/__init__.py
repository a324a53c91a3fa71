"""One run: its settings, its inputs, and its folder."""
