"""A notebook's "Run all" on a GPU, real or stand-in. ``../rehearse.py`` is its command."""

#: The kernel reports to the runner in outputs of this type.
NOTE = "application/x-rehearsal+json"
