"""Charts of how sure models are: calibration, and what a block does to uncertainty."""

import json
from collections.abc import Mapping

import pandas as pd
from torch import Tensor

from cpo_tutorial.metrics import reliability
from cpo_tutorial.studies.uncertainty import SIDES, THRESHOLDS
from cpo_tutorial.views.charts import lines
from cpo_tutorial.views.plates import Plate


def reliability_diagram(
    panels: Mapping[str, Mapping[str, Tensor]], labels: Tensor, *, alt: str, event: str = "present"
) -> Plate:
    """Observed against stated probability, beside the diagonal.

    Args:
        panels: For each panel's title, probabilities by the name of what gave them.
        event: What a label of 1 means.
    """
    x, y = "stated probability", f"share that were {event}"
    parts = []
    for title, named in panels.items():
        points = {"calibrated": ([0.0, 1.0], [0.0, 1.0])}
        for name, probs in named.items():
            stated, observed, _ = reliability(probs, labels)
            points[name] = (stated.tolist(), observed.tolist())
        parts += [
            pd.DataFrame({x: xs, y: ys, "method": name, "panel": title}).dropna()
            for name, (xs, ys) in points.items()
        ]
    return lines(pd.concat(parts), x, y, panels="panel", alt=alt)


def change_tails(runs: pd.DataFrame, *, alt: str, reach: float = 1.0) -> Plate:
    """Rows of ``block_summary``: the share of changes that exceed each value (Fig. 15)."""
    x, y = "change in uncertainty", "share of changes above it"
    parts = [
        pd.DataFrame({x: THRESHOLDS, y: json.loads(curve), "method": method, "block side": side})
        for side in SIDES
        for method, curve in zip(runs["method"], runs[f"above_{side}"], strict=True)
    ]
    return lines(pd.concat(parts), x, y, panels="block side", xlim=(-reach, reach), alt=alt)


def concept_responses(runs: pd.DataFrame, *, alt: str) -> Plate:
    """Rows of ``block_summary``: how often each concept grew less certain, in order (Fig. 16)."""
    x, y = "concepts, from least to most responsive", "share that rose"
    rows = [
        {x: rank, y: share, "method": method}
        for method, shares in zip(runs["method"], runs["rising_by_concept"], strict=True)
        for rank, share in enumerate(sorted(json.loads(shares)), 1)
    ]
    return lines(pd.DataFrame(rows), x, y, level=0.5, ylim=(0, 1), alt=alt)
