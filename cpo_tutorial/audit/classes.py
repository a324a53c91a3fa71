"""Rows whose class is contradicted by their image and by their concept labels alike."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.audit.evidence import ROWS_AT_ONCE, Evidence, Votes

#: In nats, about twenty to one: the lead that another class needs, with each of the two witnesses.
CLEAR_LEAD = 3


def doubted_classes(labels: Tensor, classes: Tensor, evidence: Evidence) -> pd.DataFrame:
    """Each such ``row``, with its ``class`` and the ``likely`` one."""
    batches = torch.arange(len(classes)).split(ROWS_AT_ONCE)
    usual = evidence.votes.labels.nanmean(0).nan_to_num(0.5)
    seen = torch.cat([(evidence.others[0](rows) + usual > 0.5).float() for rows in batches])
    by_labels, by_image = _rival_classes(labels, classes), _rival_classes(seen, classes)
    rows = ((by_labels != classes) & (by_labels == by_image)).nonzero()[:, 0]
    found = {"row": rows, "class": classes[rows], "likely": by_labels[rows]}
    return pd.DataFrame({name: each.numpy() for name, each in found.items()})


def _rival_classes(labels: Tensor, classes: Tensor) -> Tensor:
    """By naive Bayes on the other rows: a class with a clear lead, or else the row's own."""
    votes, log_sizes, found = Votes(labels, classes), (classes.bincount() + 1.0).log(), []
    yeses, count = votes.totals
    rates = (yeses + 0.5) / (count + 1)
    for rows in torch.arange(len(classes)).split(ROWS_AT_ONCE):
        own, yes, no = classes[rows], labels[rows].nan_to_num(), (1 - labels[rows]).nan_to_num()
        fits = yes @ rates.log().T + no @ (1 - rates).log().T + log_sizes
        yeses, count = votes[rows]
        own_rates = (yeses + 0.5) / (count + 1)
        own_fit = (yes * own_rates.log() + no * (1 - own_rates).log()).sum(1) + log_sizes[own]
        best = fits.scatter(1, own[:, None], -torch.inf).max(1)
        found.append(best.indices.where(best.values > own_fit + CLEAR_LEAD, own))
    return torch.cat(found)


def named_classes(
    doubted: pd.DataFrame, images: Sequence[Any], class_names: Sequence[str]
) -> pd.DataFrame:
    if doubted.empty:
        return doubted
    named = {name: [class_names[n] for n in doubted[name]] for name in ("class", "likely")}
    return doubted.assign(image=[images[row] for row in doubted["row"]], **named)
