"""One colour for each method, and one wording for each quantity."""

from collections.abc import Iterable
from typing import Any, NamedTuple

INK, MUTED, FAINT = "#222222", "#6b6b6b", "#e4e4e4"
# After Okabe and Ito's palette, but each has a contrast of 3 to 1 on a light page and on a dark
# one. That leaves little difference in lightness, so markers and dashes repeat the message.
VERMILION, ORANGE, BLUE, SKY = "#D55E00", "#AD7F00", "#0F7CC4", "#2A93A8"
PINK, GREEN, INDIGO, OLIVE, WINE = "#CC4F9A", "#009468", "#7B6FE0", "#7A8A1E", "#D1505F"
VIOLET, BROWN, GREY = "#A565C8", "#A6744A", "#808080"


class Look(NamedTuple):
    colour: str
    marker: str = "o"
    dashed: bool = False


_METHODS = {
    ("BCE", "CBM-BCE", "Sequential BCE", "Independent BCE"): Look(VERMILION, "s"),
    ("BCE + RandInt", "CBM-BCE + RandInt", "Sequential BCE + RandInt"): Look(ORANGE, "D"),
    ("CPO", "CPO gumbel", "CBM-CPO", "Sequential CPO", "Independent CPO"): Look(BLUE),
    ("CPO expected", "CPO sampled"): Look(SKY, "^"),
    ("CBM-CPO, no RandInt",): Look(VIOLET, "v"),
    ("CPO + prior", "CPO + class prior"): Look(INDIGO, "v"),
    ("Label smoothing",): Look(GREY, "v", dashed=True),
    ("Focal",): Look(SKY, "D", dashed=True),
    ("GCE",): Look(WINE, "^"),
    ("Posterior", "Posterior, BCE", "chosen images"): Look(PINK, "D"),
    ("Class vote",): Look(INDIGO, "s", dashed=True),
    ("No concepts",): Look(GREY, "s"),
    ("Forward, told 0.3", "Forward correction"): Look(OLIVE, "D", dashed=True),
    ("CBM-BCE + temperature",): Look(WINE, "s", dashed=True),
    ("CBM-CPO + temperature",): Look(INDIGO, dashed=True),
    ("CEM-BCE",): Look(VIOLET, "s", dashed=True),
    ("CEM-CPO",): Look(GREEN, dashed=True),
    ("Coop-CBM",): Look(OLIVE, "v"),
    ("ProbCBM",): Look(BROWN, "^"),
    ("ProbCBM sequential",): Look(BROWN, "v", dashed=True),
}
LOOKS = {name: look for names, look in _METHODS.items() for name in names}
# Whatever is not a method is grey, so that a colour never means two things.
_OTHERS = [Look(INK, dashed=True), Look(GREY, "s"), Look("#949494", "^", True), Look(INK, "v")]
#: A reader's own methods, on the benchmark's figure.
NEWCOMERS = [Look("#000000", "*"), Look("#000000", "P", True), Look("#000000", "X")]

WORDING = {
    "calibration_error": "calibration error",
    "task_accuracy": "task accuracy",
    "concept_auc": "concept ROC-AUC",
    "concept_balanced_accuracy": "concept balanced accuracy",
    "concept_auc_as_reported": "“concept AUC”",
    "corrected_accuracy": "accuracy, all corrected",
    "rounded_accuracy": "accuracy, concepts rounded",
    "intervention_gain": "intervention gain",
    "val_task_accuracy": "validation task accuracy",
    "val_concept_auc": "validation concept ROC-AUC",
    "val_score": "validation score",
    "train_loss": "training loss",
    "noise": "flip rate",
    "corrected": "groups corrected",
    "concept_weight": "λ",
    "min_area": "smallest crop, share of the image",
    "clean_norm": "norm of the noise-free gradient",
    "noisy_norm": "norm of the noisy gradient",
    "rising_0.2": "side 0.2",
    "rising_0.4": "side 0.4",
    "rising_0.6": "side 0.6",
    "flipped": "flipped labels repeated",
    "rise_hidden": "rise, hidden part",
    "rise_others": "rise, other parts",
    "own_block": "lost to a block on the part",
    "other_block": "lost to a block on another",
    "pointing": "on the right part",
    "hidden_auc": "tells them apart",
}

MATPLOTLIB: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "text.color": INK,
    "text.parse_math": False,  # A "$" in a user's name is a dollar sign.
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
}


def wording(column: object) -> str:
    return WORDING.get(str(column), str(column).replace("_", " "))


def looks(names: Iterable[object]) -> dict[Any, Look]:
    """A look for each distinct name, in order of appearance."""
    distinct = list(dict.fromkeys(names))
    others = [name for name in distinct if name not in LOOKS]
    return {
        name: LOOKS.get(str(name)) or _OTHERS[others.index(name) % len(_OTHERS)]
        for name in distinct
    }
