"""The models, by name."""

from cpo_tutorial.errors import check_name
from cpo_tutorial.models.base import Architecture, ConceptModel, Prediction
from cpo_tutorial.models.cbm import CBM, CoopCBM, IndependentCBM, NoConcepts, SequentialCBM
from cpo_tutorial.models.cem import CEM
from cpo_tutorial.models.probcbm import ProbCBM, SequentialProbCBM
from cpo_tutorial.randomness import seeded

__all__ = ["Architecture", "ConceptModel", "Prediction", "build_model"]

MODELS: dict[str, type[ConceptModel]] = {
    "cbm": CBM,
    "cbm_sequential": SequentialCBM,
    "cbm_independent": IndependentCBM,
    "cem": CEM,
    "coop": CoopCBM,
    "probcbm": ProbCBM,
    "probcbm_sequential": SequentialProbCBM,
    "no_concepts": NoConcepts,
}


def build_model(
    architecture: Architecture, *, seed: int = 0, pretrained: bool = True
) -> ConceptModel:
    """A new model, whose initial weights follow from the seed.

    Args:
        pretrained: Whether a timm backbone starts from its published weights. If they
            cannot be had, that is an error.
    """
    check_name("model", architecture.model, MODELS)
    with seeded(seed, "weights"):
        return MODELS[architecture.model](architecture, pretrained)
