"""The one rule for whether two runs are the same: checkpoints, results and sweeps all use it."""

import json
from dataclasses import MISSING, fields
from typing import Any


class RunIdentity:
    """A run's settings and data, less what cannot change its result.

    A setting at its default is left out, so a run that was stored before the setting existed is
    still the same run. So is a field with ``compare=False``, which only says where the data are.

    Args:
        kinds: The dataclasses that declare the settings.
    """

    def __init__(self, values: dict[str, Any], *kinds: type) -> None:
        declared = {field.name: field for kind in kinds for field in fields(kind)}
        defaults = {k: f.default for k, f in declared.items() if f.default is not MISSING}
        self.values, self.defaults = json.loads(json.dumps([values, defaults]))
        self.ignored = {name for name, field in declared.items() if not field.compare}

    @property
    def essence(self) -> dict[str, Any]:
        kept = {name: value for name, value in self.values.items() if name not in self.ignored}
        return {name: v for name, v in kept.items() if v != self.defaults.get(name, MISSING)}

    def differences(self, stored: dict[str, Any]) -> str:
        """How a stored run differs from this one, in words. Empty if it is the same."""
        ours, theirs = self.defaults | self.values, self.defaults | stored
        changed = [n for n in ours | theirs if ours.get(n) != theirs.get(n)]
        said = {name: repr(theirs.get(name)) for name in changed if name not in self.ignored}
        return ", ".join(f"{n} was {v}" if len(v) < 20 else f"other {n}" for n, v in said.items())
