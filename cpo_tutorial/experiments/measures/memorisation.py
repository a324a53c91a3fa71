"""Does a model learn the wrong labels by heart? Only injected noise lets us ask."""

from functools import partial

import pandas as pd
from torch import Tensor

from cpo_tutorial._support.devices import on_device
from cpo_tutorial._support.errors import InputError
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.experiments.comparisons import VALIDATION
from cpo_tutorial.metrics import task_accuracy
from cpo_tutorial.models import ConceptModel, build_model
from cpo_tutorial.running.evaluate import evaluate
from cpo_tutorial.running.inputs import Source
from cpo_tutorial.running.labels import with_noise, with_repair
from cpo_tutorial.running.predict import predict
from cpo_tutorial.running.result import Run
from cpo_tutorial.running.run import pipeline
from cpo_tutorial.running.settings import Settings


def memorisation_history(source: Source, settings: Settings) -> pd.DataFrame:
    """Train on noised labels, and count after each epoch how many the model repeats.

    Returns:
        The history, with the share among the ``flipped`` and the ``unflipped`` training labels.
    """
    clean = source.prepared
    data = with_repair(with_noise(clean, settings), settings)
    if not (data.train.hardened().concepts == 1 - clean.train.hardened().concepts).any():
        raise InputError("No label was flipped, so none can be memorised. Set a noise rate.")
    watch = partial(repeated, data=data, clean=clean)
    return pipeline(source, settings, score_on="val", watch=watch).history


def repeated(model: ConceptModel, data: ConceptData, clean: ConceptData) -> dict[str, float]:
    """The shares of the flipped and of the unflipped training labels that the model repeats."""
    labels, truth = data.train.hardened().concepts, clean.train.hardened().concepts
    agrees = ((predict(model, data.train.inputs).concept_logits > 0) == labels).float()
    return {
        "flipped": agrees[labels == 1 - truth].mean().item(),
        "unflipped": agrees[labels == truth].mean().item(),
    }


def best_and_last(result: Run, last_weights: dict[str, Tensor], clean: ConceptData) -> pd.DataFrame:
    """A finished run's scores with the ``weights`` of its best epoch, and with those of its last.

    ``rounded_accuracy`` is through concepts rounded to 0 and 1. What the plain accuracy has
    beyond it was carried by the probabilities' exact values, past the concepts' meaning.
    """
    data, test, history = result.data, result.data.test, result.history
    last = build_model(result.settings.architecture(data), pretrained=False)
    last.load_state_dict(last_weights)
    kept = dict(history[history["best"]].iloc[-1])
    if result.settings.start_frozen and not result.model.architecture.start_frozen:
        kept = result.metrics | {"epoch": 0}  # Fine-tuning did not beat the frozen model.
    ends = {
        "best": (result.model, kept),
        "last": (on_device(last, result.model.device), dict(history.iloc[-1])),
    }
    rows = []
    for name, (model, epoch) in ends.items():
        guesses = (predict(model, test.inputs).concept_logits > 0).float()
        rounded = predict(model, test.inputs, guesses).class_logits
        rows.append(
            {
                "weights": name,
                "epoch": int(epoch["epoch"]),
                **evaluate(model, test),
                "rounded_accuracy": task_accuracy(rounded, test.classes),
                **repeated(model, data, clean),
                **{key: epoch[key] for key in VALIDATION},
            }
        )
    return pd.DataFrame(rows)
