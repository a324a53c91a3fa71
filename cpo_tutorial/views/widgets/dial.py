"""The noise dial."""

import numpy as np
import pandas as pd
import torch
from PIL import Image

from cpo_tutorial._support.errors import InputError, check_name
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.sets.bird_drawing import draw_bird
from cpo_tutorial.data.sets.birds import CONCEPT_NAMES, traits_of
from cpo_tutorial.running.settings import SETTINGS
from cpo_tutorial.views.plates import data_url
from cpo_tutorial.views.style import wording
from cpo_tutorial.views.widgets.base import LiveFigure, methods

SPECIES = "sun shrike"
SCORES = ("task_accuracy", "concept_auc", "corrected_accuracy")


def noise_dial(runs: pd.DataFrame) -> LiveFigure:
    """Turn up the flip rate: a toy bird's labels go wrong, and the runs' scores follow.

    Args:
        runs: A sweep's table, with each method at each rate of ``noise``. If it also has each
            at several values of ``concept_weight``, that becomes a second control. Anything
            else that the grid varies, apart from the seed, must be held to one value.
    """
    for column in ("method", "noise", *SCORES):
        check_name("column", column, map(str, runs.columns))
    runs = runs.dropna(subset=list(SCORES))
    names, rates = list(runs["method"].unique()), sorted(set(runs["noise"]))
    if runs.empty or runs.groupby(["noise", "method"]).ngroups != len(names) * len(rates):
        raise InputError("The dial needs a finished run of every method at every noise rate.")
    weights = sorted(set(runs.get("concept_weight", [])))
    cells = len(names) * len(rates) * len(weights)
    full = len(weights) > 1 and runs.groupby(["concept_weight", "noise", "method"]).ngroups == cells
    # Seeds that each chose their own λ can fill every cell, and yet are no grid.
    tuned = "seed" in runs and not runs.duplicated(["noise", "method", "seed"]).any()
    if tuned or not full:
        _check_only_seeds_differ(runs, ["noise", "method"])
        runs, weights = runs.assign(concept_weight=0), [0]  # It was fixed, or tuned.
    _check_only_seeds_differ(runs, ["concept_weight", "noise", "method"])
    groups = runs.groupby(["noise", "concept_weight", "method"])[list(SCORES)]

    def by_weight(table: pd.DataFrame) -> list[object]:
        return [table.loc[weight].loc[names].to_numpy().T.tolist() for weight in weights]

    means, spreads = groups.mean(), groups.std().fillna(0)
    positions = [
        {"rate": rate, "means": by_weight(means.loc[rate]), "spreads": by_weight(spreads.loc[rate])}
        for rate in rates
    ]
    traits = traits_of(SPECIES)
    bird = draw_bird(traits, np.random.default_rng(3), size=380, leaves=False)
    config = {
        "picture": data_url(Image.fromarray(bird.pixels), "jpeg", quality=90),
        "species": SPECIES,
        "concepts": list(CONCEPT_NAMES),
        "truth": [traits[name.split("::")[0]] == name.split("::")[1] for name in CONCEPT_NAMES],
        "turns": torch.randperm(len(CONCEPT_NAMES), generator=stream(0, "dial")).tolist(),
        "methods": methods(names),
        "scores": [wording(score) for score in SCORES],
        "seeds": " or ".join(map(str, sorted(set(groups.size())))),
        "weights": [float(weight) for weight in weights],
        "positions": positions,
    }
    return LiveFigure("dial", config, lambda question: {}, offline={})


def _check_only_seeds_differ(runs: pd.DataFrame, keys: list[str]) -> None:
    """A bar is a mean over seeds, so no seed may be in it twice."""
    groups = runs.groupby([*keys, "seed"] if "seed" in runs else keys)
    columns = [column for column in (*SETTINGS, "weights") if column in runs]
    varied = [column for column in columns if groups[column].nunique(dropna=False).max() > 1]
    if varied or ("seed" in runs and groups.size().max() > 1):
        raise InputError(
            f"The dial would take runs that differ in {', '.join(varied) or 'no setting'} for "
            "seeds. Keep one run of each method, rate and seed, as with runs.query(...)."
        )
