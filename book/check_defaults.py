"""Train with no flags on three real data sets, beside scikit-learn's logistic regression.

It writes ``default_model.csv`` into the current folder. The book's results page has the command.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from cpo_tutorial import ConceptData, Run, predict_table, run
from cpo_tutorial.experiments.results import write_results
from cpo_tutorial.metrics import calibration_error, concept_auc
from cpo_tutorial.running.provenance import provenance

WBCATT = {"image_column": "path", "class_column": "label", "ignore_columns": ["img_name"]}
STRENGTHS = (0.001, 0.01, 0.1, 1)


def logistic_regression(data: ConceptData) -> dict[str, float]:
    """On standardised features. The classes and the concepts each choose C on validation."""
    scaler = StandardScaler().fit(data.train.inputs)
    train, val, test = (scaler.transform(split.inputs) for split in data.splits.values())
    accuracies, aucs = [], []
    for strength in STRENGTHS:
        classes, *concepts = (
            LogisticRegression(C=strength, max_iter=500).fit(train, labels)
            for labels in (data.train.classes, *data.train.concepts.T)
        )
        pairs = (val, data.val), (test, data.test)
        accuracies.append([classes.score(inputs, split.classes) for inputs, split in pairs])
        logits = [np.stack([c.decision_function(each) for c in concepts], 1) for each, _ in pairs]
        aucs.append(
            [
                concept_auc(torch.tensor(z), s.concepts)
                for z, (_, s) in zip(logits, pairs, strict=True)
            ]
        )
    return {"task_accuracy": _best(accuracies), "concept_auc": _best(aucs)}


def _best(val_and_test: list[list[float]]) -> float:
    return max(val_and_test, key=lambda pair: pair[0])[1]


def calibration(result: Run) -> dict[str, float]:
    """Of ``predictions.csv`` as it is written."""
    test = result.data.test
    with tempfile.TemporaryDirectory() as folder:
        predict_table(result, test, out=folder)
        said = pd.read_csv(Path(folder, "predictions.csv"), dtype={"class": str})
    right = said["class"] == [result.data.class_names[number] for number in test.classes]
    sure, hits = (
        torch.tensor(each.to_numpy(float))[:, None] for each in (said["probability"], right)
    )
    probs = torch.tensor(said.iloc[:, 3:-1].to_numpy())
    return {
        "concept_calibration": calibration_error(probs, test.concepts),
        "class_calibration": calibration_error(sure, hits),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("wbcatt", "cub", "celeba"):
        parser.add_argument(f"--{name}", required=True, help="its folder")
    given = parser.parse_args()
    sets: dict[str, dict[str, Any]] = {
        "WBCAtt": {"data": given.wbcatt, **WBCATT},
        "CUB": {"data": "cub", "root": given.cub, "labels": "percentages"},
        "CelebA": {"data": "celeba", "root": given.celeba},
    }
    rows = []
    for name, where in sets.items():
        for loss, seed in product(("cpo", "bce"), range(5)):
            result = run(**where, loss=loss, seed=seed, progress=False)
            scores = {
                k: result.metrics[k] for k in ("task_accuracy", "concept_auc", "corrected_accuracy")
            }
            rows.append(
                {"data": name, "method": loss.upper(), "seed": seed} | scores | calibration(result)
            )
        rows.append(
            {"data": name, "method": "logistic regression"} | logistic_regression(result.data)
        )
    write_results([row | provenance() for row in rows], Path("default_model.csv"))


if __name__ == "__main__":
    main()
