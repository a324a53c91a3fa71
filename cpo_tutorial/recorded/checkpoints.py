"""The small trained models that the widgets use."""

from pathlib import Path
from typing import Any

from cpo_tutorial.models import ConceptModel
from cpo_tutorial.storage.models import load_model

__all__ = ["toy_models"]

FOLDER = Path(__file__).parent / "toy_models"
#: Each model's folder and settings. The rest are the defaults: clean labels, and seed 0.
TOY_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "CBM-BCE": ("cbm_bce", {"loss": "bce", "randint": 0}),
    "CBM-BCE + RandInt": ("cbm_bce_randint", {"loss": "bce"}),
    "CBM-CPO": ("cbm_cpo", {"loss": "cpo"}),
    "ProbCBM": ("probcbm", {"model": "probcbm", "embedding_samples": 4, "learning_rate": 0.005}),
}


def toy_models() -> dict[str, ConceptModel]:
    """Four models trained on the toy birds, by the name of their method."""
    return {name: load_model(FOLDER / folder) for name, (folder, _) in TOY_MODELS.items()}
