"""Dividing rows into training, validation and test, the same way in every run."""

from collections.abc import Sequence

import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import Split

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
#: Of the training rows, in this order, so that with no splits given they are 70/10/20.
DRAWN_SHARES = {"test": 1 / 5, "val": 1 / 8}


def divide(
    everything: Split, given: Sequence[str] | None, class_names: Sequence[str], numbers: Sequence
) -> tuple[Split, Split, Split]:
    """The given splits. One that is not given is drawn from each class's training rows.

    Args:
        numbers: Those by which the user knows the rows.
    """
    names, classes = given or ["train"] * len(everything), everything.classes
    rows = {n: torch.tensor([name == n for name in names]) for n in ("train", "val", "test")}
    if unseen := (~torch.isin(classes, classes[rows["train"]])).nonzero()[:, 0].tolist():
        row, name = numbers[unseen[0]], class_names[int(classes[unseen[0]])]
        raise InputError(
            f"Row {row}: the class {name!r} is in no training row, so it cannot be learned. Check "
            "its spelling, move some of its rows to 'train', or leave them out."
        )
    for name, share in DRAWN_SHARES.items():
        if not rows[name].any():
            drawn = _draw(rows["train"].nonzero()[:, 0], classes, share)
            rows[name][drawn], rows["train"][drawn] = True, False
    train, val, test = map(everything.take, rows.values())
    return train, val, test.hardened()


def split_70_10_20(everything: Split) -> tuple[Split, Split, Split]:
    """The paper's shares for training, validation and test, the same in every run."""
    count = len(everything)
    order = torch.randperm(count, generator=stream(0, "split"))
    train, val, test = order.tensor_split([round(0.7 * count), round(0.8 * count)])
    return everything.take(train), everything.take(val), everything.take(test)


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
