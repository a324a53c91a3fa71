"""The concept embedding model (Espinosa Zarlenga et al., 2022)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from cpo_tutorial.interventions import intervene
from cpo_tutorial.models.base import Architecture, ConceptModel, Encoding

EMBEDDING = 16


class CEM(ConceptModel):
    """Each concept is a mix of an "on" and an "off" vector, both computed from the image."""

    # The published model keeps the backbone's ImageNet layer, and Table 5 counts it.
    reads = "logits"
    implies_randint = True

    def __init__(self, architecture: Architecture, pretrained: bool = True) -> None:
        super().__init__(architecture, pretrained)
        self.embed = nn.Linear(self.backbone.width, self.concepts * 2 * EMBEDDING)
        self.score = nn.Linear(2 * EMBEDDING, 1)
        self.class_head = nn.Linear(self.concepts * EMBEDDING, self.classes)

    def encode(self, inputs: Tensor, generator: torch.Generator | None = None) -> Encoding:
        pairs = leaky_relu(self.embed(self.backbone(inputs))).unflatten(1, (self.concepts, -1))
        return Encoding(self.score(pairs).squeeze(-1), pairs.chunk(2, dim=-1))

    def classify(self, encoding: Encoding, corrections: Tensor | None = None) -> Tensor:
        on, off = encoding.hidden
        probs = intervene(encoding.logits.sigmoid(), corrections)[..., None]
        return self.class_head((probs * on + (1 - probs) * off).flatten(1))
