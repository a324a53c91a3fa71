"""Learning from a stream of concept labels, with the class head frozen (§5.4, App. F)."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import torch

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.evaluation import scores
from cpo_tutorial.experiments.comparisons import VALIDATION, best_try
from cpo_tutorial.metrics import validation_score
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.running.evaluate import evaluate
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.fit import fit
from cpo_tutorial.running.predict import predict
from cpo_tutorial.running.settings import Settings

ROUNDS = 4
#: Each way of updating: its loss, and whether the model so far is the prior.
UPDATES = {"BCE": ("bce", False), "CPO": ("cpo", False), "CPO + prior": ("cpo", True)}
#: What a tuned update tries, as factors of the first round's learning rate.
RATE_FACTORS = (1.0, 0.1, 0.01, 0.001)


def stream_updates(
    data: ConceptData,
    settings: Settings,
    *,
    updates: Sequence[str] = tuple(UPDATES),
    shares: Sequence[float] = (0.5, 1.0),
    rate_factors: Sequence[float] = (1.0,),
) -> pd.DataFrame:
    """Train on a quarter of the data, then update on each later quarter's concepts alone.

    An update keeps the settings' optimiser, λ and early stopping, and changes the loss.

    Args:
        updates: Any of ``"BCE"``, ``"CPO"`` and ``"CPO + prior"``.
        shares: The shares of the concept groups that the stream has labels for.
        rate_factors: The learning rates to update with, as factors of the first round's. Each
            stream keeps the one whose last model has the best validation score.

    Returns:
        Test scores for each ``update``, ``share`` and ``round`` from 1 to 4, with the
        ``update_rate``, and with ``drift``: the mean change in a concept's probability since
        round 1.
    """
    for update in updates:
        check_name("update", update, UPDATES)
    if not all(0 < share <= 1 for share in shares):
        raise InputError(f"A share of the groups is above 0 and at most 1, unlike {shares}.")
    first = first_round(data, settings.seed)
    start = new_model(first, settings)
    fit(start, first, settings, seed=settings.seed, calibrate=False, progress=False)
    at_start = predict(start, data.test.inputs).concept_probs
    rates, rows = [factor * settings.learning_rate for factor in rate_factors], []
    for share in shares:
        arriving = _partly_labelled(data, share, settings.seed)
        for update in updates:
            tries = {
                rate: _updated(start, arriving, replace(settings, learning_rate=rate), update)
                for rate in rates
            }
            validated = pd.DataFrame(_validated(tries[rate][-1], arriving.val) for rate in rates)
            best = rates[best_try(validated)]
            for number, model in enumerate(tries[best], 1):
                drift = (predict(model, data.test.inputs).concept_probs - at_start).abs().mean()
                row = {"update": update, "share": share, "round": number, "update_rate": best}
                rows.append(row | {"drift": drift.item()} | evaluate(model, data.test))
    return pd.DataFrame(rows)


def first_round(data: ConceptData, seed: int) -> ConceptData:
    return replace(data, train=_rounds(data.train, seed)[0])


def _partly_labelled(data: ConceptData, share: float, seed: int) -> ConceptData:
    order = torch.randperm(len(data.group_names), generator=stream(seed, "groups"))
    labelled = torch.isin(data.groups, order[: max(1, round(share * len(order)))])
    return data.map_splits(
        lambda split: replace(split, concepts=split.concepts.where(labelled, torch.nan))
    )


def _updated(
    start: ConceptModel, data: ConceptData, settings: Settings, update: str
) -> list[ConceptModel]:
    """The model after each round, beginning with ``start``."""
    (loss, use_prior), models = UPDATES[update], [start]
    for fresh in _rounds(data.train, settings.seed)[1:]:
        model = copy.deepcopy(models[-1])
        fit(
            model,
            replace(data, train=fresh),
            replace(settings, loss=loss),
            seed=settings.seed,
            stages=("concepts",),
            prior=models[-1] if use_prior else None,
            calibrate=False,
            progress=False,
        )
        models.append(model)
    return models


def _validated(model: ConceptModel, validation: Split) -> dict[str, float]:
    found = scores(model, validation)
    accuracy, auc = found["task_accuracy"], found["concept_auc"]
    return dict(zip(VALIDATION, (validation_score(accuracy, auc), accuracy, auc), strict=True))


def _rounds(split: Split, seed: int) -> list[Split]:
    order = torch.randperm(len(split), generator=stream(seed, "blocks"))
    return [split.take(rows) for rows in order.tensor_split(ROUNDS)]
