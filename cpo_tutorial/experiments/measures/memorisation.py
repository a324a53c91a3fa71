"""Does a model learn the wrong labels by heart? Only injected noise lets us ask."""

from functools import partial

import pandas as pd

from cpo_tutorial._support.errors import InputError
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.evaluation import evaluate
from cpo_tutorial.metrics import task_accuracy
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.labels import with_noise
from cpo_tutorial.running.predict import predict
from cpo_tutorial.running.run import new_model
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.training.loop import Stage, history, train_stages


def memorisation_history(clean: ConceptData, settings: Settings) -> pd.DataFrame:
    """Train on noised labels, and count after each epoch how many the model repeats.

    Returns:
        The history, with the share among the ``flipped`` and the ``unflipped`` training labels.
    """
    data = with_noise(clean, settings)
    if not (data.train.hardened().concepts == 1 - clean.train.hardened().concepts).any():
        raise InputError("No label was flipped, so none can be memorised. Set a noise rate.")
    model, watch = new_model(data, settings), partial(repeated, data=data, clean=clean)
    return history(train_stages(model, data, settings, settings.seed, watch=watch))


def repeated(model: ConceptModel, data: ConceptData, clean: ConceptData) -> dict[str, float]:
    """The shares of the flipped and of the unflipped training labels that the model repeats."""
    labels, truth = data.train.hardened().concepts, clean.train.hardened().concepts
    agrees = ((predict(model, data.train.inputs).concept_logits > 0) == labels).float()
    return {
        "flipped": agrees[labels == 1 - truth].mean().item(),
        "unflipped": agrees[labels == truth].mean().item(),
    }


def best_and_last(stage: Stage, data: ConceptData, clean: ConceptData) -> pd.DataFrame:
    """A finished run's scores with the ``weights`` of its best epoch, and with those of its last.

    ``rounded_accuracy`` is through concepts rounded to 0 and 1. What the plain accuracy has
    beyond it was carried by the probabilities' exact values, past the concepts' meaning.
    """
    model, test, rows = stage.model, data.test, []
    for name, weights, epoch in [
        ("best", stage.best_weights, stage.best_epoch),
        ("last", stage.last_weights, len(stage.rows)),
    ]:
        model.load_state_dict(weights)
        guesses = (predict(model, test.inputs).concept_logits > 0).float()
        rounded = predict(model, test.inputs, guesses).class_logits
        rows.append(
            {
                "weights": name,
                "epoch": epoch,
                **evaluate(model, test),
                "rounded_accuracy": task_accuracy(rounded, test.classes),
                **repeated(model, data, clean),
                **{key: stage.rows[epoch - 1][key] for key in ("val_task_accuracy", "val_score")},
            }
        )
    return pd.DataFrame(rows)
