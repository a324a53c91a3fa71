"""How a world's default model and its report fare, on rows that neither has seen."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from worlds import NEW_ROWS, Findings, World

from cpo_tutorial import Run, predict, run
from cpo_tutorial.metrics import concept_auc
from cpo_tutorial.reports.intervals import Score
from cpo_tutorial.reports.verdict import LEARNED, MOSTLY
from cpo_tutorial.running.baseline import logistic_regression


def try_model(world: World) -> Findings:
    result, new = run(world.table(), progress=False), world.new
    said = predict(result, new.inputs)
    recalls = _recalls(said.class_logits.argmax(1), new.classes)
    aucs = _aucs(said.concept_logits, new.concepts)
    plain_concepts, plain_classes = logistic_regression(
        result.model, replace(result.data, test=new)
    )
    labels = result.report.labels
    return {
        "worst_recall": recalls.min(),
        "worst_recall_plain": _recalls(plain_classes.argmax(1), new.classes).min(),
        "worst_recall_of_true_concepts": _recalls(_from_truth(world, result), new.classes).min(),
        "worst_auc": aucs.min(),
        "worst_auc_plain": _aucs(plain_concepts, new.concepts).min(),
        "is_failing": recalls.min() < MOSTLY or aucs.min() < LEARNED,
        "all_clear": not result.report.warnings,
        "warns_of_labels": bool(labels and (labels.flip_rate or labels.floor)),
        **_coverage(world, result, recalls, said.concept_logits),
        **_leak(world),
    }


def _recalls(guesses: Tensor, classes: Tensor) -> pd.Series:
    return pd.Series((guesses == classes).numpy()).groupby(classes.numpy()).mean()


def _aucs(logits: Tensor, truth: Tensor) -> pd.Series:
    pairs = zip(logits.split(1, 1), truth.split(1, 1), strict=True)
    return pd.Series([concept_auc(*pair) for pair in pairs])


def _from_truth(world: World, result: Run) -> Tensor:
    """The new rows' classes, by a linear head that is given the true concepts."""
    train = world.truth.take(torch.tensor(np.array(result.data.train.ids)))
    head = LogisticRegression(C=10, class_weight="balanced", max_iter=1000)
    head.fit(train.concepts.nan_to_num(0.5), train.classes)
    return torch.tensor(head.predict(world.new.concepts.nan_to_num(0.5)))


def _coverage(world: World, result: Run, recalls: pd.Series, logits: Tensor) -> Findings:
    """A score against wrong labels is another score, so only right ones are held to the truth."""
    if "group_size" not in world.facts or world.facts["noise"] == "classes":
        return {}
    report, sizes = result.report, world.truth.classes.bincount()
    accuracy = float(np.average(recalls, weights=sizes))
    # The new rows are thinned until each class is as common as it is in the table.
    kept = (
        torch.arange(len(logits)) % NEW_ROWS < (NEW_ROWS * sizes / sizes.max())[world.new.classes]
    )
    aucs = _aucs(logits[kept], world.new.concepts[kept])
    classes = report.classes.sort_index()[list(Score._fields)].itertuples(index=False)
    found = _held("accuracy", [report.accuracy], [accuracy]) | _held("recall", [*classes], recalls)
    return found | (_held("auc", report.aucs, aucs) if world.facts["noise"] == "none" else {})


def _held(name: str, scores: list[Score], truths: list[float] | pd.Series) -> Findings:
    pairs = zip(scores, truths, strict=True)
    holds = [score.low <= truth <= score.high for score, truth in pairs if score.low >= 0]
    return {f"{name}_intervals": len(holds), f"{name}_held": sum(holds)}


def _leak(world: World) -> Findings:
    """The rows are divided with no regard to their groups."""
    if world.given.groups is None:
        return {}
    fifths = torch.arange(len(world.given)) % 5
    parts = {"train": fifths < 3, "val": fifths == 3, "test": fifths == 4}
    data = replace(world.table(), **{name: world.given.take(rows) for name, rows in parts.items()})
    first = run(data, epochs=1, progress=False).report.verdict.paragraphs[0]
    return {"leads_with_leak": first.startswith("The scores are flattered")}
