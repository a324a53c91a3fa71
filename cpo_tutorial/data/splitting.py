"""Dividing a user's rows into training, validation and test, the same way in every run."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cpo_tutorial.data.dataset import Split
from cpo_tutorial.errors import InputError
from cpo_tutorial.randomness import stream

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
#: Of the training rows, in this order, so that with no splits given they are 70/10/20.
DRAWN_SHARES = {"test": 1 / 5, "val": 1 / 8}


def divide(everything: Split, given: Sequence[str] | None) -> tuple[Split, Split, Split]:
    """The given splits. One that is not given is drawn from each class's training rows."""
    names = given or ["train"] * len(everything)
    rows = {n: torch.tensor([name == n for name in names]) for n in ("train", "val", "test")}
    for name, share in DRAWN_SHARES.items():
        if not rows[name].any():
            drawn = _draw(rows["train"].nonzero()[:, 0], everything.classes, share)
            rows[name][drawn], rows["train"][drawn] = True, False
    train, val, test = map(everything.take, rows.values())
    return train, val, test.hardened()


def unseen_in_training(classes: Tensor, splits: Sequence[str] | None) -> int | None:
    """The first row whose class no training row has."""
    if splits is None:
        return None
    unseen = ~torch.isin(classes, classes[torch.tensor([name == "train" for name in splits])])
    return int(unseen.nonzero()[0]) if unseen.any() else None


def _draw(rows: Tensor, classes: Tensor, share: float) -> Tensor:
    """Evenly spaced picks from the rows in order of class, sparing each class's first."""
    rows = rows[torch.randperm(len(rows), generator=stream(0, "split"))]
    ordered, order = classes[rows].sort(stable=True)
    spare = rows[order][1:][ordered[1:] == ordered[:-1]]
    if not len(spare):
        raise InputError(
            "No class has a training row to spare for validation or testing. Add more rows, "
            "and check that the classes are not ids."
        )
    count = min(len(spare), max(1, round(share * len(rows))))
    return spare[((torch.arange(count).double() + 0.5) * len(spare) / count).long()]
