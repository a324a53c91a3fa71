"""Write the tables of `cub_crowd`, and audit CUB's real answers against its class labels.

Every training image that the file of answers covers is used.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import average_precision_score

from cpo_tutorial.audit import TableAudit, audit_table
from cpo_tutorial.data.sets.cub import ANSWERS, find_cub, load_cub, read_answers, read_index
from cpo_tutorial.experiments.inputs import settle
from cpo_tutorial.experiments.provenance import provenance

FEATURES = "cub_features.npz"
BINS = [0, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1]


def audit(table: pd.DataFrame, **options: Any) -> TableAudit:
    return audit_table(table, features=FEATURES, repair=True, report=False, **options)


def with_review(table: pd.DataFrame, truth: pd.DataFrame) -> TableAudit:
    """Audit, answer the review's questions from the truth, and audit again."""
    with tempfile.TemporaryDirectory() as out:
        audit(table, out=out)
        review = pd.read_csv(Path(out, "review.csv"))
    asked = zip(review["image"], review["concept"], strict=True)
    return audit(table, reviewed=review.assign(truth=[truth.at[cell] for cell in asked]))


def judged(found: TableAudit, truth: pd.DataFrame) -> dict[str, Any]:
    wrong, p_wrong = (found.labels.numpy() != truth.to_numpy()).ravel(), found.p_wrong.flatten()
    labels = pd.DataFrame({"stated": p_wrong.numpy(), "observed": wrong})
    bins = labels.groupby(pd.cut(labels["stated"], BINS, include_lowest=True), observed=True)
    calibration = bins.mean().assign(size=bins.size()).round(4)
    return {
        "images": len(truth),
        "grounds": found.grounds,
        "wrong_before": wrong.mean(),
        "estimated_rate": found.flip_rate,
        **dict(zip(("least", "most"), found.rate_range, strict=True)),
        "wrong_after": (found.repaired.numpy() != truth.to_numpy()).mean(),
        "average_precision": average_precision_score(wrong, p_wrong),
        "calibration": json.dumps(calibration.to_dict("list")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="CUB's folder (default: $CPO_DATA)")
    parser.add_argument("--answers", type=Path, help=f"default: the archive's {ANSWERS}")
    parser.add_argument("--truth", help="200 x 112 class labels to judge the audit by")
    given = parser.parse_args()
    folder = find_cub(given.root)
    files, answers = load_cub(folder, labels="percentages", boxes=True), given.answers
    answers = answers or folder / ANSWERS
    splits = settle(files, {"backbone": "resnet18.a1_in1k"})[1].splits.values()
    features, concepts, classes = (
        torch.cat([getattr(split, part) for split in splits]).numpy()
        for part in ("inputs", "concepts", "classes")
    )
    names = [path.name for split in files.splits.values() for path in split.inputs.paths]
    index = read_index(folder).reset_index()
    index = index.set_index(index["path"].str.split("/").str[-1].rename("image")).loc[names]
    training = index["training"] == 1
    seen = training & index["id"].isin(np.loadtxt(answers, usecols=0))
    scaled = (features - features[seen].mean(0)) / features[seen].std(0).clip(1e-6)
    np.savez(FEATURES, features=scaled, image=names)

    def frame(values: Any, rows: Any = seen) -> pd.DataFrame:
        return pd.DataFrame(np.asarray(values, int), index.index[rows], files.concept_names)

    def table(labels: pd.DataFrame) -> pd.DataFrame:
        return index[["class"]].join(labels, how="right").reset_index()

    own, certainty = map(frame, read_answers(answers, index["id"][seen].to_numpy()))
    by_class = frame(concepts[seen])
    missed, added = ((own != by_class).to_numpy()[by_class == value].mean() for value in (1, 0))
    print(f"Against the percentages, {missed:.3f} of the 1s and {added:.3f} of the 0s differ.")
    test = table(frame(concepts[~training], ~training)).assign(split="test")
    for name, labels in {
        "own": own,
        "class": by_class,
        "reviewed": frame(with_review(table(own), by_class).repaired),
        "pooled": frame(audit(table(own), class_determines=True).repaired),
    }.items():
        rows = pd.concat([table(labels).assign(split="train"), test])
        rows.to_csv(f"cub_{name}.csv", index=False)

    truth = frame(np.loadtxt(given.truth)[classes[seen]]) if given.truth else by_class
    results = []
    for species in (50, 200):
        rows = classes[seen] < species
        wide = table(own[rows])
        long = wide.melt(["image", "class"], var_name="concept", value_name="label")
        long["certainty"] = certainty[rows].to_numpy().ravel("F")
        for name, found in {
            "the labels alone": audit(wide),
            "200 reviews": with_review(wide, truth),
            "200 reviews, and certainties": with_review(long, truth),
            "the class determines them": audit(wide, class_determines=True),
        }.items():
            results.append({"given": name, **judged(found, truth[rows]), **provenance()})
    pd.DataFrame(results).to_csv("cub_crowd_audits.csv", index=False)


if __name__ == "__main__":
    main()
