"""A run's report: may I trust this model, and where not?"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.data.dataset import ConceptData, group_numbers
from cpo_tutorial.evaluation import answers, corrected_in_turn
from cpo_tutorial.metrics import calibration_error, reliability
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.reports.changes import changes_in_words
from cpo_tutorial.reports.intervals import Score, aucs, share
from cpo_tutorial.reports.pages import render
from cpo_tutorial.reports.verdict import LEARNED, Verdict
from cpo_tutorial.running.calibration import Calibration
from cpo_tutorial.running.leaks import seen_in_training

#: Fewer test images than this say too little of a probability, or of what corrections do.
ENOUGH = 10
CURVE_POINTS = 30
SCORES = {
    "task_accuracy": "task accuracy",
    "concept_auc": "concept ROC-AUC",
    "concept_balanced_accuracy": "concept balanced accuracy",
    "corrected_accuracy": "task accuracy, all concepts corrected",
}


@dataclass(frozen=True)
class LabelCheck:
    """What an audit says of a run's labels. A share is 0 where it gives no cause for a warning.

    Attributes:
        contradicted: The share of labels that the evidence would have guessed otherwise.
        flip_rate: The share that look like random flips.
        floor: If they do not, the share that dissent even where the evidence is surest.
        test_floor: The same share, of the test labels.
    """

    contradicted: float
    flip_rate: float = 0.0
    floor: float = 0.0
    test_floor: float = 0.0


class Report:
    """Every score is of the test split, and nothing is chosen on it."""

    def __init__(
        self,
        model: ConceptModel,
        data: ConceptData,
        history: pd.DataFrame,
        baseline: tuple[Tensor, Tensor],
        labels: LabelCheck | None,
        changes: pd.DataFrame | None,
    ) -> None:
        """
        Args:
            baseline: Logistic regression's concept logits and class logits.
            labels: ``None`` if there are too few to check.
            changes: What the repair changed, if the run had one.
        """
        self.model, self.data, self.history = model, data, history
        self.labels, self.changes = labels, changes
        self.test = test = data.test.hardened()
        self.raw = answers(model, test.inputs)
        self.calibration = model.calibration or Calibration.none(model.concepts)
        self.probs = self.calibration.concept_probs(self.raw.concept_logits)
        self.guesses = self.raw.class_logits.argmax(1)
        self.sureness = self.calibration.class_prob(self.raw.class_logits, self.guesses[:, None])
        self.right = self.guesses == test.classes
        self.accuracy = share(self.right, test.groups)
        self.auc, self.aucs = aucs(self.raw.concept_logits, test.concepts, test.groups)
        corrected = answers(model, test.inputs, test.concepts).class_logits.argmax(1)
        self.before = self.right[test.has_labels]
        self.after = (corrected == test.classes)[test.has_labels]
        self.corrected = self._share(corrected == test.classes, test.has_labels)
        self.seen_in_training = seen_in_training(model, test)
        self.has_concepts = bool(self.raw.concept_logits.any())
        concept_logits, class_logits = baseline
        self.baseline = {
            "accuracy": share(class_logits.argmax(1) == test.classes, test.groups),
            "auc": aucs(concept_logits, test.concepts, test.groups)[0],
        }

    def _share(self, hits: Tensor, rows: Tensor) -> Score:
        groups = self.test.groups
        return share(hits[rows], None if groups is None else groups[rows.numpy()])

    def page(self, settings: Any) -> bytes:
        return render("report.html", report=self, settings=settings, span=_span)

    def text(self, settings: Any, metrics: dict[str, Any]) -> str:
        """The scores and the warnings, as the command prints them."""
        lines = [
            f"{settings.model} with {settings.loss} on {settings.backbone}, "
            f"{settings.noise_kind} noise {settings.noise:g}: "
            f"{metrics['epochs_run']} epochs in {metrics['seconds']:.0f} s"
        ]
        for name, label in SCORES.items():
            score = f"{metrics[name]:.3f}"
            if math.isnan(metrics[name]):
                why = "has a label" if name == "corrected_accuracy" else "has both of its values"
                score = f"none: no concept {why} in the test split"
            lines.append(f"  {label:<40}{score}")
        labelled, rows = int(self.test.has_labels.sum()), len(self.test)
        if 0 < labelled < rows:
            lines.append(
                f"  Only {labelled:,} of {rows:,} test rows have concept labels to correct."
            )
        said = [*self.fine_tuning(settings), *self.verdict.paragraphs]
        paragraphs = ["\n".join(lines), *(fill(each, 80) for each in said)]
        if self.changes is not None and len(self.changes):
            paragraphs.append(f"What the repair changed:\n{changes_in_words(self.changes)}")
        return "\n\n".join(paragraphs)

    def fine_tuning(self, settings: Any) -> list[str]:
        """Which model was kept, if there were two."""
        if not settings.start_frozen:
            return []
        if self.model.architecture.start_frozen:
            return ["Fine-tuning beat the frozen model on the validation split, so it was kept."]
        return [
            "Fine-tuning did not clearly beat the frozen model on the validation split, so this "
            "is the frozen model."
        ]

    @cached_property
    def verdict(self) -> Verdict:
        return Verdict(self)

    @property
    def warnings(self) -> list[str]:
        return self.verdict.warnings

    @cached_property
    def classes(self) -> pd.DataFrame:
        """Worst first, with each one's recall as ``value``, ``low`` and ``high``."""
        members = [self.test.classes == number for number in range(len(self.data.class_names))]
        table = pd.DataFrame([self._share(self.right, rows) for rows in members])
        table["name"] = self.data.class_names
        table["size"] = [int(rows.sum()) for rows in members]
        table["found"] = [int(self.right[rows].sum()) for rows in members]
        return table.sort_values(["value", "size"], ascending=[True, False], kind="stable")

    @property
    def shared_groups(self) -> list[str]:
        """Those that have rows in the test split, and in one that the model learned from."""
        seen = [each.groups for each in (self.data.train, self.data.val) if each.groups is not None]
        if self.test.groups is None or not seen:
            return []
        return np.intersect1d(self.test.groups, np.concatenate(seen)).tolist()

    @cached_property
    def concepts(self) -> pd.DataFrame:
        """Worst first. ``found`` and ``cleared`` count the 1s and the 0s that it gets right."""
        said, labels = self.calibration.decisions(self.probs), self.test.concepts
        ones, zeros = labels == 1, labels == 0
        counts = {"ones": ones, "found": ones & said, "zeros": zeros, "cleared": zeros & ~said}
        table = pd.DataFrame({name: each.sum(0).numpy() for name, each in counts.items()})
        table = table.join(pd.DataFrame(self.aucs)).assign(name=self.data.concept_names)
        table["recall"] = table.found / table.ones
        table["specificity"] = table.cleared / table.zeros
        table["unlearned"] = table.value < LEARNED
        lowest = table[["value", "recall", "specificity"]].min(axis=1, skipna=False)
        table["worst"] = lowest.mask(table.unlearned, table.value)
        return table.sort_values(["unlearned", "worst"], ascending=[False, True], kind="stable")

    @property
    def confusions(self) -> list[tuple[str, str, int, int]]:
        """The commonest mistakes: the class, the guess, how often, and the class's test images."""
        pairs = torch.stack([self.test.classes, self.guesses], 1)[~self.right].tolist()
        names, sizes = self.data.class_names, self.test.classes.bincount().tolist()
        return [
            (names[a], names[b], n, sizes[a])
            for (a, b), n in Counter(map(tuple, pairs)).most_common(10)
        ]

    @property
    def chance(self) -> float:
        """The accuracy of always answering the commonest class."""
        return int(self.test.classes.bincount().max()) / len(self.test)

    @property
    def corrections_fail(self) -> bool:
        """Whether they do clear harm, or mend under a tenth of many mistakes."""
        before, after = int((~self.before).sum()), int((~self.after).sum())
        harm = after - before > 2 * math.sqrt(after + before)
        idle = after >= ENOUGH and after > 0.9 * before and self.corrected.value < 0.95
        return self.has_concepts and (harm or idle)

    @property
    def correction_curve(self) -> pd.DataFrame:
        groups = group_numbers(self.data.concept_names)
        stride = math.ceil((int(groups.max()) + 1) / CURVE_POINTS)
        return corrected_in_turn(self.model, self.test, groups, "uncertain", 0, stride)

    @cached_property
    def reliabilities(self) -> dict[str, tuple[float, list[tuple[float, float]]]]:
        """For each kind of probability, its calibration error and its reliability diagram."""
        kinds = {
            "concepts": (self.probs, self.test.concepts),
            "the chosen class": (self.sureness, self.right[:, None].float()),
            "concepts, before calibration": (self.raw.concept_probs, self.test.concepts),
        }
        return {name: (calibration_error(*pair), _diagram(*pair)) for name, pair in kinds.items()}


def _diagram(probs: Tensor, labels: Tensor) -> list[tuple[float, float]]:
    stated, observed, weight = reliability(probs, labels)
    enough = weight * labels.isfinite().sum() > ENOUGH - 0.5
    return list(zip(stated[enough].tolist(), observed[enough].tolist(), strict=True))


def _span(lines: dict[str, list[tuple[float, float]]]) -> tuple[float, float]:
    heights = [y for points in lines.values() for _, y in points if not math.isnan(y)]
    low, high = min(heights), max(heights)
    steps = (base * 10.0**power for power in count(-2) for base in (1, 2, 2.5, 5))
    step = next(s for s in steps if math.ceil(high / s) - math.floor(low / s) <= 4)
    top = max(math.ceil(high / step), 4) * step
    return top - 4 * step, top
