"""A model's answers for a person to read: one explanation, the page and the table."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from PIL import Image

from cpo_tutorial._support.files import csv_parts, write_files
from cpo_tutorial._support.text import inert, inert_table
from cpo_tutorial.reports.pages import render, thumbnail

PAGE, TABLE = "predictions.html", "predictions.csv"


@dataclass(frozen=True, repr=False, eq=False)
class Explanation:
    """Why a model chose a class for one image.

    Attributes:
        probability: Of the class. Like the concepts', it is calibrated if ``calibrated``.
        baseline: The class's ``logit`` if every concept stood at even odds.
        concepts: By name, the ``probability`` of each, its ``part`` (what the logit would lose
            if it stood at even odds) and its ``stake`` (how far checking it is expected to move
            the class's probability).
        check_first: The concept with the most at stake, if any has some.
        runner_up: The class with the next highest logit.
        reasons: A row for each column of the table, the weightiest first. It has the model's
            ``answer`` with its ``probability``, and the next likeliest answer, ``otherwise``.
            ``favours`` is what the class's lead over the runner-up, in logits, would lose if an
            expert corrected the column to that.
        unfamiliar: Whether the image lies far from the training set. ``None`` is not known.
        exact: Whether, as in a CBM, the baseline is the same for every image and the parts
            make up the rest of the logit.
    """

    image: str
    class_name: str
    probability: float
    logit: float
    baseline: float
    concepts: pd.DataFrame
    check_first: str | None
    exact: bool
    calibrated: bool = True
    runner_up: str = ""
    runner_up_probability: float = 0.0
    reasons: pd.DataFrame = field(default_factory=pd.DataFrame)
    unfamiliar: bool | None = None

    def __repr__(self) -> str:
        return render("explanation.txt", why=self).decode().strip()


def write_predictions(
    out: Path,
    words: pd.DataFrame,
    numbers: pd.DataFrame,
    explained: list[tuple[Explanation, Image.Image | None]],
    skipped: list[str],
) -> None:
    """``words`` and ``numbers`` are the table's columns. Each of ``explained`` gets a card."""
    cards = [(why, image and thumbnail(image)) for why, image in explained]
    strange = int(numbers["unfamiliar"].sum())
    page = render(PAGE, cards=cards, count=len(words), strange=strange, skipped=skipped)
    table = inert_table(words).join(numbers.rename(columns=inert))
    write_files({out / PAGE: page, out / TABLE: csv_parts(table, "%.4f")})
