"""What an expert's answers for a few whole images buy, when the other labels err systematically.

It writes ``expert_budget.csv`` into the current folder. If it is stopped, it goes on where it was.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cpo_tutorial import ConceptData, Split, run
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit import images_to_review, repair
from cpo_tutorial.audit.data_sets import with_labels
from cpo_tutorial.audit.experts import spread
from cpo_tutorial.data import cub_features, wbcatt_features
from cpo_tutorial.experiments.results import write_results
from cpo_tutorial.running.provenance import provenance

SEEDS = range(5)
BUDGETS = {"cub": (48, 96, 150, 200), "wbcatt": (62, 124, 200)}
#: Every arm trains alike. On validation data, λ = 15 cost concept ROC-AUC and λ = 40 accuracy.
RECIPE = {"estimator": "expected", "concept_weight": 25, "standardise": False, "progress": False}
SCORES = ("task_accuracy", "concept_auc", "corrected_accuracy")
NO_LABELS = "none"


def by_class(data: ConceptData) -> ConceptData:
    """Each cell gets its class's usual words, which is as systematic as an error can be."""
    labels, classes = data.train.concepts, data.train.classes
    shares = torch.stack([labels[classes == n].mean(0) for n in range(len(data.class_names))])
    most = torch.stack([shares[:, data.groups == group].amax(1) for group in data.groups], 1)
    usual = (
        (shares == most) & ((shares > 0.5) | (data.groups.bincount()[data.groups] > 1))
    ).float()
    return with_labels(data, usual[classes], usual[data.val.classes], soft=False)


def unlabelled(data: ConceptData) -> ConceptData:
    train, val = (torch.full_like(split.concepts, torch.nan) for split in (data.train, data.val))
    return with_labels(data, train, val, soft=False)


def spread_alone(data: ConceptData, answers: Tensor) -> ConceptData:
    """The same Gaussian process, with no other labels to go by."""
    features, classes = (
        torch.cat([getattr(data.train, part), getattr(data.val, part)])
        for part in ("inputs", "classes")
    )
    truth = torch.cat([answers, data.val.concepts])
    nothing = torch.full_like(truth, torch.nan)
    found = spread(features, nothing, classes, nothing, truth).where(truth.isnan(), truth)
    return with_labels(data, found[: len(answers)], found[len(answers) :], soft=True)


def labelled(given: ConceptData, truth: Split, arm: str, images: int, seed: int) -> ConceptData:
    if not images:
        return repair(given, soft=True, progress=False)[0] if arm == "spread" else given
    if arm == "spread, random images":
        rows = torch.randperm(len(truth), generator=stream(seed, "random images"))[:images]
    else:
        rows = images_to_review(given, images, seed=seed)
    answers = torch.full_like(truth.concepts, torch.nan).index_put((rows,), truth.concepts[rows])
    data = replace(given, train=replace(given.train, reviewed=answers))
    if arm == "not spread":
        return data
    if given.train.concepts.isnan().all():
        return spread_alone(given, answers)
    return repair(data, soft=True, progress=False)[0]


def trials() -> Iterator[tuple[str, str, str, int, int]]:
    for name, sources in {"cub": ("machine", "crowd"), "wbcatt": ("by class",)}.items():
        with_others = product(sources, ("spread", "spread, random images"), BUDGETS[name])
        without = product([NO_LABELS], ("spread", "not spread"), BUDGETS[name])
        no_expert = product(sources, ("spread", "not spread"), [0])
        for (labels, arm, images), seed in product([*no_expert, *with_others, *without], SEEDS):
            yield name, labels, arm, images, seed


def main() -> None:
    birds, cells = cub_features(), wbcatt_features()
    truths = {"cub": birds.train, "wbcatt": cells.train}
    given = {
        ("cub", "machine"): cub_features(labels="machine"),
        ("cub", "crowd"): cub_features(labels="raw"),
        ("cub", NO_LABELS): unlabelled(birds),
        ("wbcatt", "by class"): by_class(cells),
        ("wbcatt", NO_LABELS): unlabelled(cells),
    }
    kept = Path("expert_budget.unfinished")
    rows = [*map(json.loads, kept.read_text().splitlines())] if kept.exists() else []
    for name, labels, arm, images, seed in [*trials()][len(rows) :]:
        data = labelled(given[name, labels], truths[name], arm, images, seed)
        metrics = run(data, seed=seed, **RECIPE).metrics
        row: dict[str, Any] = {"data": name, "labels": labels, "method": arm, "images": images}
        rows.append(
            row | {"seed": seed} | {score: metrics[score] for score in SCORES} | provenance()
        )
        with kept.open("a") as file:
            file.write(json.dumps(rows[-1]) + "\n")
    write_results(rows, Path("expert_budget.csv"))
    kept.unlink()


if __name__ == "__main__":
    main()
