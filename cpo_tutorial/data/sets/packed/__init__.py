"""Real data sets as features, small enough to come with the package. See NOTICE.md for terms.

``book/pack_features.py`` makes the files from the official archives.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from cpo_tutorial._support.errors import check_name
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.sets.folders import class_count

FOLDER = Path(__file__).parent
#: The share of birds that the machine says yes to, for each concept. It is not told the true one.
MACHINE_YESES = 0.2
EXPERT_IMAGES = 96
LABEL_SOURCES = ("paper", "raw", "machine", "machine_expert")
Pack = dict[str, np.ndarray]


def cub_features(*, labels: str | None = None, classes: int | None = None) -> ConceptData:
    """CUB's 11,788 birds, each cut to its box, as 128 numbers. The splits are ``load_cub``'s.

    Args:
        labels: ``"paper"``, the default, gives each bird its species' concepts as Koh et al.
            released them. ``"raw"`` gives the crowd's own answers for 1,198 birds, and unknown
            labels for the other training and validation birds. With ``"machine"`` those are
            model-labelled, by SigLIP. ``"machine_expert"`` adds the paper's labels for 96 random
            training birds, as an expert's review. Test labels are always the paper's.
        classes: Keep only the first so many species.
    """
    check_name("label source", labels := labels or "paper", LABEL_SOURCES)
    pack = _read("cub")
    species, answered = (torch.tensor(pack[name]).long() for name in ("classes", "answered"))
    concepts = species_concepts()[species]
    if labels == "raw":
        concepts[torch.tensor(pack["split"] < 2)] = torch.nan
        concepts[answered] = torch.tensor(pack["answers"]).float()
    certainty: Tensor | None = torch.tensor(pack["certainty"])[_lenders(species, answered)]
    if labels.startswith("machine"):
        scores, certainty = torch.tensor(_read("cub_machine")["scores"]).float(), None
        least = scores[: (pack["split"] == 0).sum()].quantile(1 - MACHINE_YESES, dim=0)
        concepts[: len(scores)] = (scores > least).float()
    data = _data("cub_features", pack, concepts, labels, classes, certainty)
    return _with_expert(data) if labels == "machine_expert" else data


def wbcatt_features(*, classes: int | None = None) -> ConceptData:
    """WBCAtt's 10,298 white blood cells, each as 128 numbers, with the published labels."""
    pack = _read("wbcatt")
    return _data("wbcatt_features", pack, torch.tensor(pack["concepts"]), "given", classes)


def cebab_features(*, labels: str | None = None) -> ConceptData:
    """CEBaB's restaurant reviews, each as 128 numbers. The class is the number of stars.

    Args:
        labels: ``"vote"``, the default, is the majority of five raters. ``"raw"`` is one rater's
            answer. Test labels are the majority's. With no majority, a label is unknown.
    """
    check_name("label source", labels := labels or "vote", ("vote", "raw"))
    pack = _read("cebab")
    votes = torch.tensor(pack["votes"])  # (texts, aspects, raters), and -1 where none was asked
    each = (votes[..., None] == torch.arange(3)).float()
    words = each.mean(2).round()
    if labels == "raw":
        words = words.where(torch.tensor(pack["split"] == 2)[:, None, None], each[:, :, 0])
    concepts = words.where(words.any(2, keepdim=True), torch.nan).flatten(1)
    return _data("cebab_features", pack, concepts, labels)


def species_concepts() -> Tensor:
    """The paper's labels for CUB, ``(200, 112)``."""
    return torch.tensor(_read("cub")["species_concepts"]).float()


def _with_expert(data: ConceptData) -> ConceptData:
    train = data.train
    rows = torch.randperm(len(train), generator=stream(0, "expert"))[:EXPERT_IMAGES]
    answers = torch.full_like(train.concepts, torch.nan)
    answers[rows] = species_concepts()[train.classes[rows]]
    return replace(data, train=replace(train, reviewed=answers))


def _lenders(species: Tensor, answered: Tensor) -> Tensor:
    """Whose certainties each bird takes: its own, or those of an answered bird of its species."""
    lots = torch.rand(len(species), generator=stream(0, "certainty"))
    counts = species[answered].bincount()
    within = (lots * counts[species]).long()
    lenders = species[answered].argsort(stable=True)[(counts.cumsum(0) - counts)[species] + within]
    return lenders.index_put((answered,), torch.arange(len(answered)))


def _read(name: str) -> Pack:
    with np.load(FOLDER / f"{name}.npz") as file:
        return dict(file)


def _data(
    name: str,
    pack: Pack,
    concepts: Tensor,
    label_source: str,
    classes: int | None = None,
    certainty: Tensor | None = None,
) -> ConceptData:
    features = torch.tensor(pack["features"] * pack["scale"])
    everything = Split(features, concepts, torch.tensor(pack["classes"]), certainty)
    count = class_count(classes, len(pack["class_names"]))
    kept = pack["classes"] < count
    train, val, test = (
        everything.take(torch.tensor(kept & (pack["split"] == n))) for n in range(3)
    )
    names = tuple(pack["concept_names"].tolist()), tuple(pack["class_names"][:count].tolist())
    return ConceptData(name, train, val, test, *names, label_source)
