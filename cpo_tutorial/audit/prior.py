"""The prior: a weighted sum of the class's and the image's evidence, before a label is heard."""

from copy import deepcopy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import Evidence

#: Added to a count of words before its logarithm is taken, since the count may be 0.
LEAST_COMPANY = 0.03
#: Limits on two logarithms, which keep a wild step of L-BFGS from overflowing.
LOG_WEIGHT_LIMITS, LOG_DOUBT_LIMITS = (-8, 8), (-2, 10)
#: A Gaussian penalty. It lets a column's weights differ from the shared ones by about 1.6 times.
OWN_WEIGHT_PENALTY = 2
#: The same for a bias, which is loose, since a value may well be rare.
BIAS_SLACK = 9


class Clues(NamedTuple):
    """Some rows' evidence by value: the class's votes of its ``voters``, and the ``others``."""

    votes: Tensor
    voters: Tensor
    others: Tensor

    @classmethod
    def of(cls, evidence: Evidence, rows: Tensor, columns: Columns) -> "Clues":
        yeses, count = evidence.votes[rows]
        count = columns.total(count.T) / columns.of_concept.bincount()[:, None]
        others = torch.stack([columns.values(each(rows), 0) for each in evidence.others])
        return cls(columns.values(yeses, count), columns.spread(count), others)

    def company(self, columns: Columns) -> Tensor:
        """For each word, the log of how many of its group's other words its class usually has."""
        others = columns.of_the_others(self.votes / self.voters.clamp(min=1))
        alone = columns.groups.bincount()[columns.groups] == 1
        found = torch.zeros_like(self.votes)
        found[: len(others)] = (others + LEAST_COMPANY).log() * ~alone[:, None]
        return found


class Prior(nn.Module):
    """The evidence's weights. Columns share them until their own labels say otherwise."""

    def __init__(self, columns: Columns, clues: Clues) -> None:
        super().__init__()
        self.columns, self.most_votes = columns, clues.voters.max().clamp(min=1)
        sources = 1 + len(clues.others)
        self.shared = nn.Parameter(torch.ones(sources, 1))
        self.own = nn.Parameter(torch.zeros(sources, len(columns)))
        self.doubt = nn.Parameter(torch.ones(()))
        self.bias = nn.Parameter(torch.zeros(len(columns.of_value)))

    def forward(self, clues: Clues, neutral: Tensor | None = None) -> Tensor:
        """``neutral`` is the share of votes that leaves the truth open. Mistakes can move it."""
        neutral = 1 / self.columns.widths if neutral is None else neutral
        # Evidence that leaves a label out leans slightly against it. A negative weight
        # could use that to read the label back, so there is none.
        by_column = softplus(self.shared) * self.own.clamp(*LOG_WEIGHT_LIMITS).exp()
        weights = by_column[:, self.columns.of_value]
        # With a small doubt a class's vote is its mean, and with a large one its lead.
        doubt = self.doubt.clamp(*LOG_DOUBT_LIMITS).exp()
        vote = (clues.votes - neutral[:, None] * clues.voters) / (clues.voters + doubt)
        from_class = (weights[0] * (1 + doubt / self.most_votes))[:, None] * vote
        logits = self.bias[:, None] + from_class
        return logits + torch.bmm(weights[1:].T[:, None], clues.others.transpose(0, 1))[:, 0]

    def steeper(self, factor: float) -> "Prior":
        """A copy whose log-odds are so many times as large."""
        other = deepcopy(self, {id(self.columns): self.columns})
        weights = softplus(self.shared.data) * factor
        other.shared.data = weights + (-(-weights).expm1()).log()  # The inverse of softplus.
        other.bias.data *= factor
        return other

    def temper(self, worth: Tensor) -> None:
        """Flatten the columns in which another image's vote counts for more than a cell's own.

        It cannot be worth more, but at high rates the fit is often too steep.
        """
        factor = (worth * self.most_votes / (softplus(self.shared[0]) * self.own[0].exp())).data
        self.own.data += factor.clamp_(max=1).log()
        self.bias.data *= self.columns.spread(factor)

    def penalty(self) -> Tensor:
        own, bias = self.own.square().sum(), self.bias.square().sum()
        return OWN_WEIGHT_PENALTY * own + bias / BIAS_SLACK
