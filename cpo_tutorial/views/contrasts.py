"""Paired differences between methods, with their intervals."""

import pandas as pd
from matplotlib.ticker import MaxNLocator

from cpo_tutorial.views.plates import Plate
from cpo_tutorial.views.style import FAINT, MUTED, looks, wording


def differences(
    found: pd.DataFrame, *, alt: str, rows: str = "method", by: str = "noise", margin: float = 0.01
) -> Plate:
    """Rows of ``compare``: a panel for each score, and in it a line for each value of ``rows``.

    Args:
        by: A column whose values are drawn one under another, within each line.
        margin: Half the width of the band in which a difference is a tie.
    """
    names = list(dict.fromkeys(found[rows]))
    kinds = found[by].map(lambda v: v if isinstance(v, str) else f"{wording(by)} {v:g}")
    plate = Plate(alt, legend=looks(kinds))
    step = 0.7 / len(plate.legend)
    height = 0.75 + len(names) * (0.1 + 0.11 * len(plate.legend))
    for score, part in found.assign(kind=kinds).groupby("score", sort=False):
        with plate.panel(3.8, height) as axes:
            axes.axvspan(-margin, margin, color=FAINT, linewidth=0)
            axes.axvline(0, color=MUTED, linewidth=0.9)
            for place, (kind, look) in enumerate(plate.legend.items()):
                each = part[part["kind"] == kind]
                y = each[rows].map(names.index) + step * (place + 0.5) - 0.35
                axes.hlines(y, each["low"], each["high"], look.colour, linewidth=1.4)
                axes.plot(each["difference"], y, look.marker, color=look.colour, markersize=4)
            axes.set_yticks(range(len(names)), names)
            axes.xaxis.set_major_locator(MaxNLocator(4))
            axes.grid(False, axis="y")
            axes.set(title=wording(score), xlabel="difference", ylim=(len(names) - 0.5, -0.5))
    seeds = " or ".join(map(str, sorted(set(found["seeds"]))))
    plate.note = f"Means of {seeds} paired seeds, with their intervals. The grey band is a tie."
    return plate
