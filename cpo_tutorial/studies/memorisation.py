"""Does a model learn the wrong labels by heart? Only injected noise lets us ask."""

import pandas as pd

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.errors import InputError
from cpo_tutorial.evaluation import predict
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.runs.label_noise import with_noise
from cpo_tutorial.runs.settings import Settings
from cpo_tutorial.runs.single_run import new_model
from cpo_tutorial.training.fit import fit


def memorisation_history(clean: ConceptData, settings: Settings) -> pd.DataFrame:
    """Train on noised labels, and count after each epoch how many the model repeats.

    Returns:
        The history, with the share among the ``flipped`` and the ``unflipped`` training labels.
    """
    data = with_noise(clean, settings)
    labels = data.train.concepts
    unflipped, flipped = labels == clean.train.concepts, labels == 1 - clean.train.concepts
    if not flipped.any():
        raise InputError("No label was flipped, so none can be memorised. Set a noise rate.")

    def repeated(model: ConceptModel) -> dict[str, float]:
        agrees = ((predict(model, data.train.inputs).concept_logits > 0) == labels).float()
        return {
            "flipped": agrees[flipped].mean().item(),
            "unflipped": agrees[unflipped].mean().item(),
        }

    model = new_model(data, settings)
    return fit(model, data, settings, seed=settings.seed, watch=repeated, progress=False)
