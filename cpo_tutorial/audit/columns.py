"""The unit of an audit. A *cell* is one row's answer in one column, and holds one *value*.

A column of words has a value for each word, and perhaps one for "none of these". A yes-or-no
column is the smallest case: one word, and "none". Inside an audit the rows are the second
dimension, as in ``(values, rows)``, since sums over a column's values are then fast.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


class Columns:
    """Which concepts are the words of one column.

    Args:
        choices: Each concept's column, numbered from 0.
        optional: For each column, whether a cell may hold none of its words.
        groups: Each concept's group. Yes-or-no columns may share one, as a wing's colours do.

    Attributes:
        of_value: Each value's column. The concepts come first, and then the "none"s.
        widths: For each value, how many values its column has.
    """

    def __init__(self, choices: Sequence[int], optional: Sequence[bool], groups: Tensor) -> None:
        self.groups = groups
        self.of_concept, self.optional = torch.tensor(choices), torch.tensor(optional)
        self.of_value = torch.cat([self.of_concept, self.optional.nonzero()[:, 0]])
        self.widths = self.of_value.bincount()[self.of_value]
        self.members = self.of_value.argsort(stable=True).split(self.of_value.bincount().tolist())

    @classmethod
    def yes_or_no(cls, concepts: int) -> "Columns":
        return cls(range(concepts), [True] * concepts, torch.arange(concepts))

    def __len__(self) -> int:
        return len(self.optional)

    def values(self, by_concept: Tensor, whole: Tensor | float = 1.0) -> Tensor:
        """From ``(rows, concepts)`` to ``(values, rows)``. "None" gets the rest of the ``whole``.

        A cell is unknown if any of its words is.
        """
        words = by_concept.transpose(0, 1).contiguous()
        sums = self.total(words)
        unknown = self.spread(sums)[: len(words)].isnan()
        return torch.cat([words.masked_fill(unknown, torch.nan), (whole - sums)[self.optional]])

    def concepts(self, by_value: Tensor) -> Tensor:
        """The way back."""
        return by_value[: len(self.of_concept)].T.contiguous()

    def total(self, by_value: Tensor) -> Tensor:
        """The sum in each cell, ``(columns, rows)``. It also takes the concepts' values alone."""
        empty = by_value.new_zeros(len(self), *by_value.shape[1:])
        return empty.index_add_(0, self.of_value[: len(by_value)], by_value)

    def of_the_others(self, by_value: Tensor) -> Tensor:
        """For each concept, the sum over the other concepts of its group, ``(concepts, rows)``."""
        words = by_value[: len(self.groups)]
        return torch.zeros_like(words).index_add_(0, self.groups, words)[self.groups] - words

    def spread(self, by_column: Tensor) -> Tensor:
        """Each column's entry, repeated for its values."""
        return by_column.index_select(0, self.of_value)

    def most(self, by_value: Tensor) -> Tensor:
        return torch.stack([by_value[members].amax(0) for members in self.members])

    def shares(self, weights: Tensor) -> Tensor:
        return weights / self.spread(self.total(weights))

    def softmax(self, logits: Tensor) -> Tensor:
        return self.shares((logits - self.spread(self.most(logits))).exp())

    def likeliest(self, by_value: Tensor) -> Tensor:
        """1 for each cell's highest value, and 0 for its others. The first wins a tie."""
        chosen = torch.zeros_like(by_value)
        for members in self.members:
            chosen.scatter_(0, members[by_value[members].max(0, keepdim=True).indices], 1)
        return chosen.masked_fill_(~by_value.isfinite(), torch.nan)

    def any_of(self, by_concept: Tensor) -> Tensor:
        """The cells, ``(rows, columns)``, in which any concept of ``(rows, concepts)`` is true."""
        return self.total(by_concept.T.to(torch.int16)).T > 0
