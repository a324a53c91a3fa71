"""Learning from a stream of concept labels, with the class head frozen (§5.4, App. F)."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd
import torch

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.evaluation import evaluate
from cpo_tutorial.experiments.inference import predict
from cpo_tutorial.experiments.run import train
from cpo_tutorial.experiments.settings import Settings
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.training.loop import train_stages

ROUNDS = 4
#: Each way of updating: its loss, and whether the model so far is the prior.
UPDATES = {"BCE": ("bce", False), "CPO": ("cpo", False), "CPO + prior": ("cpo", True)}


def stream_updates(
    data: ConceptData,
    settings: Settings,
    *,
    updates: Sequence[str] = tuple(UPDATES),
    shares: Sequence[float] = (0.5, 1.0),
) -> pd.DataFrame:
    """Train on a quarter of the data, then update on each later quarter's concepts alone.

    An update keeps the settings' optimiser, λ and early stopping, and changes the loss.

    Args:
        updates: Any of ``"BCE"``, ``"CPO"`` and ``"CPO + prior"``.
        shares: The shares of the concept groups that the stream has labels for.

    Returns:
        Test scores for each ``update``, ``share`` and ``round`` from 1 to 4, with ``drift``:
        the mean change in a concept's probability since round 1.
    """
    for update in updates:
        check_name("update", update, UPDATES)
    if not all(0 < share <= 1 for share in shares):
        raise InputError(f"A share of the groups is above 0 and at most 1, unlike {shares}.")
    start = train(first_round(data, settings.seed), settings)[-1].model
    at_start = predict(start, data.test.inputs).concept_probs
    rows = []
    for share in shares:
        for update in updates:
            for number, model in enumerate(_updated(start, data, settings, update, share), 1):
                drift = (predict(model, data.test.inputs).concept_probs - at_start).abs().mean()
                row = {"update": update, "share": share, "round": number, "drift": drift.item()}
                rows.append(row | evaluate(model, data.test))
    return pd.DataFrame(rows)


def first_round(data: ConceptData, seed: int) -> ConceptData:
    return replace(data, train=_rounds(data.train, seed)[0])


def _updated(
    model: ConceptModel, data: ConceptData, settings: Settings, update: str, share: float
) -> Iterator[ConceptModel]:
    loss, use_prior = UPDATES[update]
    order = torch.randperm(len(data.group_names), generator=stream(settings.seed, "groups"))
    labelled = torch.isin(data.groups, order[: max(1, round(share * len(order)))])

    def partly_labelled(split: Split) -> Split:
        return replace(split, concepts=split.concepts.where(labelled, torch.nan))

    yield model
    for fresh in _rounds(data.train, settings.seed)[1:]:
        previous, model = model, copy.deepcopy(model)
        train_stages(
            model,
            replace(data, train=partly_labelled(fresh), val=partly_labelled(data.val)),
            replace(settings, loss=loss),
            seed=settings.seed,
            names=("concepts",),
            prior=previous if use_prior else None,
        )
        yield model


def _rounds(split: Split, seed: int) -> list[Split]:
    order = torch.randperm(len(split), generator=stream(seed, "blocks"))
    return [split.take(rows) for rows in order.tensor_split(ROUNDS)]
