"""Several answers to one label: who gave each, and how sure they were."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Answers(NamedTuple):
    """Three tensors of ``(images, concepts, answers)``. A label that has fewer is padded with NaN.

    Attributes:
        raters: Each answer's place in ``rater_names``, and ``certainty`` its level, from 0.
    """

    labels: Tensor
    raters: Tensor
    certainty: Tensor
    rater_names: tuple[str, ...] = ()

    @classmethod
    def of(cls, labels: Tensor) -> "Answers":
        """From plain labels, or from ``(images, concepts, raters)``."""
        labels = labels if labels.ndim == 3 else labels[..., None]
        raters = torch.arange(labels.shape[2], dtype=torch.int32)
        names = tuple(map(str, raters.tolist())) if len(raters) > 1 else ()
        return cls(labels, raters.expand_as(labels), (0 * raters).expand_as(labels), names)

    @property
    def shares(self) -> Tensor:
        """The share of yeses among each label's answers, ``(images, concepts)``."""
        return self.labels.nanmean(2) if self.labels.shape[2] > 1 else self.labels[..., 0]

    def take(self, index: Any) -> "Answers":
        return Answers(self.labels[index], self.raters[index], self.certainty[index], self[3])


def hardened(shares: Tensor) -> Tensor:
    """The majority. A tie is unknown."""
    return shares.round().where(shares != 0.5, torch.nan)
