"""The small trained models that the widgets use, and the command that trains them again.

python -m cpo_tutorial.recorded.checkpoints DIR
"""

import argparse
from pathlib import Path
from typing import Any

from cpo_tutorial.files import write_json
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.storage import load_model, save_model
from cpo_tutorial.runs.provenance import provenance
from cpo_tutorial.runs.single_run import run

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


def train_again(out: Path) -> None:
    for name, (folder, settings) in TOY_MODELS.items():
        result = run("birds", **settings)
        # Half precision halves the files, and is what a web page is given anyway.
        save_model(result.model.half(), out / folder, overwrite=True)
        write_json(out / folder / "settings.json", result.settings.as_dict())
        write_json(out / folder / "metrics.json", result.metrics | provenance())
        print(f"{name}: task accuracy {result.metrics['task_accuracy']:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train the widgets' models again.")
    parser.add_argument("out", type=Path, help="a folder; models already in it are replaced")
    train_again(parser.parse_args().out)
