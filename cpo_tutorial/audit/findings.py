"""What an audit found, and how it says so. Every rate and count is of cells."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.mistakes import Said
from cpo_tutorial.audit.signs import Signs
from cpo_tutorial.audit.spot_checks import CellNames, first, lots_of
from cpo_tutorial.data.answers import Answers

#: A round of review has so many questions, and a label with more doubt than this is a suspect.
QUESTIONS, SUSPECT = 200, 0.4
#: What a rate can rest on, and how a report says so.
GROUNDS = {
    "evidence": "It assumes that errors are random flips. An unusual but correct label can look "
    "like a flip, so have a person check some of the doubted labels.",
    "nothing": "With one answer each, a mistake looks like an unusual image. A review of 200 "
    "labels would settle it, as would a second rater, or a rate that you state.",
    "raters": "It rests on how often the raters disagree, and misses a mistake that all make.",
    "classes": "It rests on your word that the class determines the concepts.",
    "stated": "It rests on the rate that you stated.",
    "review": "It rests on the review's spot checks, and the range is a 95% interval.",
    "images": "It rests on the images that were reviewed in full. They may be no random sample, "
    "so only spot checks can narrow the range.",
}


@dataclass(frozen=True, repr=False)
class Audit:
    """What an audit found. In its rates and counts, a cell of words is one label.

    Attributes:
        flip_rate: The estimated share of labels that are wrong. If it is not ``settled``, this
            is only the share that the labels show to be.
        disagreement: The share that the evidence would have guessed otherwise.
        labels: As they were given, ``(n, concepts)``. Of several answers, the commonest.
        p_wrong: Each label's probability of being wrong, and NaN for an unknown one. What cannot
            be told from an unusual image gets up to a half. A cell's own word has the cell's.
        posterior: The probability that each concept is truly there, even where its label is
            unknown, ``(n, concepts)``.
        repaired: The labels, with each cell's likeliest value. No value vanishes from a column.
        rate_range: The least and the most that the share of wrong labels may be.
        grounds: What the rate rests on: ``"evidence"``, ``"raters"``, ``"classes"``,
            ``"stated"``, ``"review"``, ``"images"`` or ``"nothing"``.
        columns: For each column its ``answers``, the share that is ``wrong``, and the ``most``
            that may be.
        concepts: The same for each concept, with the shares of its true 1s that were ``missed``
            and of its true 0s that were ``added``.
        raters: The same for each rater, worst first. ``careless`` marks those far worse than
            the others.
        classes: Each ``row`` whose image and concepts both contradict its ``class``, with the
            ``likely`` class. The rates are of concept labels alone, and no class is changed.
    """

    flip_rate: float
    disagreement: float
    labels: Tensor
    p_wrong: Tensor
    repaired: Tensor
    _: KW_ONLY
    posterior: Tensor = field(default_factory=Tensor)
    rate_range: tuple[float, float] = (0.0, 1.0)
    grounds: str = "evidence"
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    concepts: pd.DataFrame = field(default_factory=pd.DataFrame)
    raters: pd.DataFrame = field(default_factory=pd.DataFrame)
    classes: pd.DataFrame = field(default_factory=pd.DataFrame)
    #: Which concepts share a cell, if any do.
    words: Columns | None = None
    #: What orders the spot checks, and the answers so far.
    names: CellNames = ((), ())
    reviewed: Tensor | None = None
    #: What the surest cells show, in the rows that are evidence and in any that are not.
    signs: Signs | None = None
    silent_signs: Signs | None = None

    @cached_property
    def layout(self) -> Columns:
        return self.words or Columns.yes_or_no(self.labels.shape[1])

    @cached_property
    def doubt(self) -> Tensor:
        """``p_wrong`` by cell, ``(n, columns)``: its own word's or, with none, all its words'."""
        own, has_word, all_words = (
            self.layout.total(each.T).T
            for each in (self.p_wrong * self.labels, self.labels, self.p_wrong)
        )
        return own.where(has_word > 0, all_words)

    @property
    def settled(self) -> bool:
        return self.grounds != "nothing"

    @property
    def changed(self) -> Tensor:
        return self.repaired == 1 - self.labels

    @property
    def changed_cells(self) -> int:
        return int(self.layout.any_of(self.changed).sum())

    @property
    def to_review(self) -> Tensor:
        """Which labels a person should check next, ``(n, concepts)``: about 200 cells."""
        asked = torch.zeros(self.doubt.shape, dtype=torch.bool)
        asked.view(-1)[torch.cat(self.questions())] = True
        return asked[:, self.layout.of_concept]

    @property
    def open_doubt(self) -> Tensor:
        """``doubt``, flat, and NaN for a cell that a review has settled."""
        if self.reviewed is None:
            return self.doubt.flatten()
        return self.doubt.where(self.layout.any_of(self.reviewed.isnan()), torch.nan).flatten()

    def questions(self) -> tuple[Tensor, Tensor]:
        """Places in ``open_doubt``: the worst suspects, and the next spot checks."""
        doubt = self.open_doubt
        is_open = doubt.isfinite().nonzero()[:, 0]
        in_order = is_open[first(lots_of(*self.names).T.ravel()[is_open.numpy()], QUESTIONS)]
        suspects = min(int((doubt > SUSPECT).sum()), len(in_order) // 3)
        worst = doubt.nan_to_num(-1).topk(suspects).indices
        # A suspect whose turn has come is a spot check like any other.
        checks = in_order[: QUESTIONS - suspects]
        worst = worst[~torch.isin(worst, checks)]
        later = in_order[len(checks) :]
        later = later[~torch.isin(later, worst)][: suspects - len(worst)]
        return worst, torch.cat([checks, later])

    def ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and the concept of every known cell, most suspect first.

        The concept is the word that the cell holds or, if it has none, the likeliest.
        """
        order = np.argsort(-self.doubt.numpy().ravel(), kind="stable")  # NaN goes last.
        rows, columns = np.divmod(order[: int(self.doubt.isfinite().sum())], len(self.layout))
        named = torch.empty(self.doubt.shape, dtype=torch.int32)
        for column, values in enumerate(self.layout.members):
            words = values[values < self.labels.shape[1]]
            named[:, column] = words[(2 * self.labels[:, words] + self.p_wrong[:, words]).argmax(1)]
        return rows, named.numpy()[rows, columns]

    def __repr__(self) -> str:
        span = "{:.1%} to {:.1%}".format(*self.rate_range)
        rate = f"An estimated {self.flip_rate:.1%} of the concept labels are wrong ({span})."
        if not self.settled:
            rate = f"These labels cannot settle how many are wrong: anything from {span}."
        lines = [rate, GROUNDS[self.grounds]]
        if self.settled and len(self.raters) and self.raters["careless"].any():
            careless = self.raters["wrong"][self.raters["careless"]]
            named = [f"{name!r} ({wrong:.0%} wrong)" for name, wrong in careless.head().items()]
            lines.append(f"Careless raters: {len(careless)}, led by {', '.join(named)}.")
        if len(self.classes):
            rows = self.classes.get("image", self.classes["row"])
            lines.append(
                f"Classes are not counted or changed. Rows whose image and concepts both point to "
                f"another class: {len(rows):,}, such as {rows.tolist()[0]!r}."
            )
        known = int(self.doubt.isfinite().sum())
        lines.append(f"The repair changes {self.changed_cells:,} of {known:,} known labels.")
        return "\n".join(lines)


def rates(
    columns: Columns, answers: Answers, given: Tensor, posterior: Tensor, most: Tensor
) -> dict[str, Any]:
    """An audit's three tables. ``given`` and ``posterior`` are ``(values, rows)``."""
    words = len(columns.of_concept)
    wrong = 1 - columns.total(given * posterior)
    by_column = {"answers": wrong.isfinite().sum(1), "wrong": wrong.nanmean(1).relu(), "most": most}
    concepts = _by_word(given[:words], posterior[:words], lambda each: each.nansum(1))
    return {
        "columns": pd.DataFrame({name: each.numpy() for name, each in by_column.items()}),
        "concepts": concepts.assign(most=most[columns.of_concept].numpy()),
        "raters": _raters(columns, answers, posterior) if answers.rater_names else pd.DataFrame(),
    }


def _by_word(labels: Tensor, truth: Tensor, total: Callable[[Tensor], Tensor]) -> pd.DataFrame:
    """``total`` adds up by concept or by rater. ``truth`` is the probability of a 1."""
    agreed, count = total(truth * labels), total(labels.isfinite().float())
    ones = total(truth.where(labels.isfinite(), 0))
    missed, added = (ones - agreed).relu(), (total(labels) - agreed).relu()
    shares = {"answers": count.long(), "wrong": (missed + added) / count}
    shares |= {"missed": missed / ones, "added": added / (count - ones)}
    return pd.DataFrame({name: each.numpy() for name, each in shares.items()})


def _raters(columns: Columns, answers: Answers, posterior: Tensor) -> pd.DataFrame:
    said, names = Said.of(answers, columns), answers.rater_names

    def total(values: Tensor) -> Tensor:
        who = said.raters[: len(values)].flatten()
        return who.bincount(values.nan_to_num().flatten().double(), len(names))

    truth = posterior[..., None]
    raters = _by_word(answers.labels.transpose(0, 1), truth[: len(columns.of_concept)], total)
    count = total(said.chosen).numpy()
    wrong = total(said.chosen * (1 - truth)).numpy() / count.clip(min=1)
    others = ((wrong * count).sum() - wrong * count) / (count.sum() - count).clip(min=1)
    chance = 2 * (wrong * (1 - wrong) / count.clip(min=1)).clip(min=0) ** 0.5
    careless = (wrong - chance > 1.5 * others + 0.02) & (count < count.sum())
    raters = raters.assign(answers=count.astype(int), wrong=wrong, careless=careless)
    return raters.set_axis(pd.Index(names)).sort_values("wrong", ascending=False)
