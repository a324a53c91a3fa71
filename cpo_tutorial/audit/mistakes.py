"""How an answer comes to differ from the truth.

A rater gives the true value a weight of 1, and every other value ``v`` a weight ``w[v]`` below 1.
The answer is drawn in proportion to the weights. For yes and no, that is two flip rates.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.data.answers import Answers

LEAST_WEIGHT = 1e-4
#: A ceiling under which no mistake is left.
NEVER = -20.0
#: In nats: what the highest rate costs, so that of two rates that fit alike the lower wins.
RATE_PRIOR = 10


class Said(NamedTuple):
    """Answers by value. Each tensor is ``(values, rows, answers)``, and 0 where none was given."""

    chosen: Tensor
    given: Tensor
    raters: Tensor
    certainty: Tensor

    @classmethod
    def of(cls, answers: Answers, columns: Columns) -> "Said":
        chosen = columns.values(answers.labels)
        first = torch.stack([members[0] for members in columns.members])[columns.of_value]
        raters, certainty = (each.transpose(0, 1)[first].long() for each in answers[1:3])
        return cls(chosen.nan_to_num(), chosen.isfinite().float(), raters, certainty)


class Mistakes(nn.Module):
    """Columns, raters and certainties share their weights, until the answers object.

    Each has a *size*, which raises all its weights, and a *pull* towards each value.

    Attributes:
        ceiling: On each value's log-odds of a mistake, before raters and certainties.
    """

    def __init__(self, columns: Columns, answers: Answers, rate: float) -> None:
        super().__init__()
        self.columns, self.ceiling = columns, torch.full((len(columns.of_value),), torch.inf)
        # Values are of one kind if they stand at the same place in columns of the same shape.
        places = torch.zeros_like(columns.widths)
        for members in columns.members:
            places[members] = torch.arange(len(members))
        shapes = torch.stack([columns.widths, columns.spread(columns.optional).long(), places])
        self.kinds = shapes.unique(dim=1, return_inverse=True)[1]
        kinds, levels = int(self.kinds.max()) + 1, int(answers.certainty.max()) + 1
        # The sigmoid of a size is a mistake's weight, which is the odds of a mistake.
        self.size = nn.Parameter(torch.tensor(rate / (1 - rate)).logit())
        self.sizes, self.pulls, self.own_pulls = (
            nn.Parameter(torch.zeros(count)) for count in (len(columns), kinds, len(places))
        )
        self.moving = nn.Parameter(torch.ones(()))
        # Only several raters can show that one true word is mistaken more often than another.
        self.leaving = nn.Parameter(torch.zeros(kinds * (answers.labels.shape[2] > 1)))
        # Row 0 of each is the size, and the others are the pulls.
        self.raters = nn.Parameter(torch.zeros(1 + kinds, len(answers.rater_names)))
        self.levels = nn.Parameter(torch.zeros(1 + kinds, levels * (levels > 1)))

    def effects(self) -> Tensor:
        pulls = self.pulls[self.kinds] + self.own_pulls
        centre = self.columns.spread(self.columns.total(pulls)) / self.columns.widths
        return (self.size + self.columns.spread(self.sizes) + pulls - centre).minimum(self.ceiling)

    def weights(self, effects: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's weight as a mistake, and the sum of all weights if it is the truth."""
        others = (self.columns.widths - 1).view(-1, *[1] * (effects.ndim - 1))
        weights = LEAST_WEIGHT / others + 0.999 * (effects - others.log()).sigmoid()
        return weights, 1 + self.columns.spread(self.columns.total(weights)) - weights

    def forward(self, said: Said, company: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The log-probability of a cell's answers, in two parts that are ``(values, rows)``.

        The first is what they say for each value as the truth. The second is summed over the
        cell, and is the same whatever the truth.

        Args:
            company: Where words move within a group, the log of how many there are to move.
        """
        effects = self.effects()[:, None, None]
        if company is not None:
            effects = effects + self.moving * company[..., None]
        for table, index in (self.raters, said.raters), (self.levels, said.certainty):
            if table.numel():
                own = (table[0] + table[1:])[self.kinds]
                effects = effects + own.gather(1, index.flatten(1)).view_as(index)
        weights, sums = self.weights(effects)
        as_mistake = (said.chosen * weights.log()).sum(2)
        if not len(self.leaving):
            return -as_mistake - (said.given * sums.log()).sum(2), as_mistake
        leaving = (self.leaving[self.kinds] * (self.columns.widths > 2))[:, None, None]
        sums = 1 + (sums - 1) * leaving.exp()
        left = (said.given - said.chosen) * leaving - said.given * sums.log()
        return left.sum(2) - as_mistake, as_mistake

    def neutral(self) -> Tensor:
        """Each value's share of the answers if all values were equally often true."""
        weights, sums = self.weights(self.effects())
        if_another = self.columns.spread(self.columns.total(1 / sums)) - 1 / sums
        return (1 / sums + weights * if_another) / self.columns.widths

    def worth(self) -> Tensor:
        """For each column, the log-odds that a usual answer adds to its own value."""
        return -self.columns.total(self.weights(self.effects())[0].log() / self.columns.widths)

    def penalty(self) -> Tensor:
        """Long tails, so that one column or one rater can be quite unlike the rest."""
        pulls = self.columns.total(self.own_pulls**2 / self.columns.widths)
        squares = self.sizes**2, pulls, self.raters[0] ** 2, (self.raters[1:] ** 2).mean(0)
        outliers = sum((16 * each).log1p().sum() for each in squares)
        shared = (100 * self.pulls.square().mean()).log1p() + self.levels.square().sum() / 2
        shared = shared + self.leaving.square().sum()
        floor = (-5 - self.size).relu() ** 2
        return outliers + shared + floor + RATE_PRIOR * self.effects().sigmoid().mean()
