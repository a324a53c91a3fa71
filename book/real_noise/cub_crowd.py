"""Audit the crowd's answers for CUB, and train on what each kind of knowledge makes of them.

It writes `cub_crowd_audits.csv` and `cub_crowd_cures.csv`, from the packed features. The species'
labels stand in for the truth: they answer the reviews, and judge the results.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score

from cpo_tutorial import recorded, run
from cpo_tutorial.audit import TableAudit, audit_table, repair
from cpo_tutorial.data import cub_features
from cpo_tutorial.running.provenance import provenance

BINS = [0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]
CROWD = cub_features(labels="raw")
FEATURES, ANSWERS, CLASSES, CERTAINTY, TRUTH = (
    torch.cat([getattr(data.train, part), getattr(data.val, part)]).numpy()
    for data, part in [
        *((CROWD, part) for part in ("inputs", "concepts", "classes", "certainty")),
        (cub_features(), "concepts"),
    ]
)


def table(rows: np.ndarray, long: bool = False) -> pd.DataFrame:
    wide = pd.DataFrame(ANSWERS[rows], columns=CROWD.concept_names)
    wide = wide.assign(**{"image": rows, "class": CLASSES[rows]})
    if not long:
        return wide
    answers = wide.melt(["image", "class"], var_name="concept", value_name="label")
    return answers.assign(certainty=CERTAINTY[rows].ravel("F"))


def audit(labels: pd.DataFrame, review: bool = False, **options: Any) -> TableAudit:
    """With ``review``, the truth answers the first audit's questions, and it is run again."""
    with tempfile.TemporaryDirectory() as out:
        np.savez(file := Path(out, "features.npz"), features=FEATURES, image=range(len(FEATURES)))
        options |= {"features": str(file), "report": False}
        found = audit_table(labels, out if review else None, **options)
        if not review:
            return found
        asked = pd.read_csv(Path(out, "review.csv"))
        truth = TRUTH[asked["image"], asked["concept"].map(CROWD.concept_names.index)]
        return audit_table(labels, reviewed=asked.assign(truth=truth), **options)


def judged(found: TableAudit, truth: np.ndarray) -> dict[str, Any]:
    wrong, p_wrong = (found.labels.numpy() != truth).ravel(), found.p_wrong.flatten()
    labels = pd.DataFrame({"stated": p_wrong.numpy(), "observed": wrong})
    bins = labels.groupby(pd.cut(labels["stated"], BINS, include_lowest=True), observed=True)
    calibration = bins.mean().assign(size=bins.size()).round(4)
    return {
        "images": len(truth),
        "grounds": found.grounds,
        "wrong_before": wrong.mean(),
        "estimated_rate": found.flip_rate,
        **dict(zip(("least", "most"), found.rate_range, strict=True)),
        "wrong_after": (wrong != (p_wrong.numpy() > 0.5)).mean(),
        "average_precision": average_precision_score(wrong, p_wrong),
        "calibration": json.dumps(calibration.to_dict("list")),
    }


def audits() -> pd.DataFrame:
    results = []
    for species in (50, 200):
        rows = np.flatnonzero(np.isfinite(ANSWERS).any(1) & (species > CLASSES))
        for name, found in {
            "the labels alone": audit(table(rows)),
            "200 reviews": audit(table(rows), review=True),
            "200 reviews, and certainties": audit(table(rows, long=True), review=True),
            "the class determines them": audit(table(rows), class_determines=True),
        }.items():
            results.append({"given": name, **judged(found, TRUTH[rows])})
    return pd.DataFrame(results)


def cures() -> pd.DataFrame:
    """The posterior in the main setting, with one thing changed at a time."""
    everything = table(np.arange(len(ANSWERS)))
    alone = repair(CROWD, bounded=False, progress=False)[1]
    arms = {
        "the labels alone": (alone, {}),
        "200 reviews": (audit(everything, review=True), {}),
        "the class determines them": (audit(everything, class_determines=True), {}),
        "RandInt 0.5": (alone, {"randint": 0.5}),
        "sequential class head": (alone, {"model": "cbm_sequential"}),
        "independent class head": (alone, {"model": "cbm_independent"}),
    }
    recipe = recorded.recipe("cub_controls", "CPO expected") | {"concept_weight": 15}
    recipe = {name: value for name, value in recipe.items() if name not in ("data", "labels")}
    results = []
    for name, (found, changes) in arms.items():
        labels = found.posterior[: len(CROWD.train)].clamp(0, 1)
        data = replace(CROWD, train=replace(CROWD.train, concepts=labels, soft_labels=True))
        for seed in range(3):
            scores = run(data, progress=False, **recipe | changes | {"seed": seed}).metrics
            kept = ("task_accuracy", "concept_auc", "corrected_accuracy")
            results.append({"method": name, "seed": seed} | {key: scores[key] for key in kept})
    return pd.DataFrame(results)


if __name__ == "__main__":
    audits().assign(**provenance()).to_csv("cub_crowd_audits.csv", index=False)
    cures().assign(**provenance()).to_csv("cub_crowd_cures.csv", index=False)
