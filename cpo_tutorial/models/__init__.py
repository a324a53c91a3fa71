"""The models, by name."""

from typing import Any

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.own_code import OWN, Own, code_of, title_of
from cpo_tutorial._support.randomness import seeded
from cpo_tutorial.losses import loss_named
from cpo_tutorial.models.base import Architecture, ConceptModel, Encoding, Prediction
from cpo_tutorial.models.cbm import CBM, CoopCBM, IndependentCBM, NoConcepts, SequentialCBM
from cpo_tutorial.models.cem import CEM
from cpo_tutorial.models.probcbm import ProbCBM, SequentialProbCBM

__all__ = ["CBM", "Architecture", "ConceptModel", "Encoding", "Prediction", "build_model"]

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
    kind = model_class(model_name(architecture.model))
    with seeded(seed, "weights"):
        return kind(architecture, pretrained)


def model_name(given: Any) -> Any:
    """The value of the setting ``model``, for a name or a class."""
    if not callable(given):
        return given
    if not (isinstance(given, type) and issubclass(given, ConceptModel)):
        raise InputError("model must be a name, or a subclass of ConceptModel, not yet called.")
    return next((name for name, kind in MODELS.items() if kind is given), None) or Own.of(given)


def model_class(name: str) -> type[ConceptModel]:
    if name.startswith(OWN):
        return code_of(name, "Give its class, in Python: load_model(folder, model=Class).")
    check_name("model", name, MODELS)
    return MODELS[name]


def method_name(model: str, loss: str, randint: bool) -> str:
    """The book's name for a method. It mentions RandInt only where that differs from the paper."""
    kind, used = MODELS.get(model, ConceptModel), loss_named(loss)
    title = kind.title or (kind.__name__ if model in MODELS else title_of(model)) + "-{loss}"
    name = title.format(loss=used.title).replace("Coop-CBM-BCE", "Coop-CBM")  # As published.
    if randint == (kind.implies_randint or used.implies_randint):
        return name
    return name + (" + RandInt" if randint else ", no RandInt")
