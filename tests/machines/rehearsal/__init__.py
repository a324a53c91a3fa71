"""A notebook's "Run all" on a GPU, real or stand-in. ``../rehearse.py`` is its command."""
