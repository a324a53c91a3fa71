"""A run's report: may I trust this model, and where not?"""

import math
from collections import Counter
from functools import cached_property
from itertools import count
from textwrap import fill
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.data.dataset import ConceptData, group_numbers
from cpo_tutorial.evaluation import answers, corrected_in_turn, seen_in_training
from cpo_tutorial.metrics import calibration_error, reliability
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.reports.intervals import aucs, share
from cpo_tutorial.reports.pages import render
from cpo_tutorial.running.calibration import Calibration

#: A concept is not learned below this ROC-AUC, and a value is rarely found below this recall.
LEARNED, FOUND = 0.6, 0.25
#: Fewer test images than this say too little of a value, or of what corrections do.
ENOUGH = 10
CURVE_POINTS = 30
SCORES = {
    "task_accuracy": "task accuracy",
    "concept_auc": "concept ROC-AUC",
    "concept_balanced_accuracy": "concept balanced accuracy",
    "corrected_accuracy": "task accuracy, all concepts corrected",
}


class Report:
    """Every score is of the test split, and nothing is chosen on it."""

    def __init__(
        self,
        model: ConceptModel,
        data: ConceptData,
        history: pd.DataFrame,
        baseline: tuple[Tensor, Tensor],
        repaired: bool,
    ) -> None:
        """``baseline`` is logistic regression's concept logits and class logits."""
        self.model, self.data, self.history, self.repaired = model, data, history, repaired
        self.test = test = data.test.hardened()
        self.raw = answers(model, test.inputs)
        self.calibration = model.calibration or Calibration.none(model.concepts)
        self.probs = self.calibration.concept_probs(self.raw.concept_logits)
        self.guesses = self.raw.class_logits.argmax(1)
        self.sureness = self.calibration.class_prob(self.raw.class_logits, self.guesses[:, None])
        self.right = self.guesses == test.classes
        self.accuracy = share(self.right)
        self.auc, self.aucs = aucs(self.raw.concept_logits, test.concepts)
        corrected = answers(model, test.inputs, test.concepts).class_logits.argmax(1)
        self.before = self.right[test.has_labels]
        self.after = (corrected == test.classes)[test.has_labels]
        self.corrected = share(self.after)
        self.seen_in_training = seen_in_training(model, test)
        self.has_concepts = bool(self.raw.concept_logits.any())
        concept_logits, class_logits = baseline
        self.baseline = {
            "accuracy": share(class_logits.argmax(1) == test.classes),
            "auc": aucs(concept_logits, test.concepts)[0],
        }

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
        return "\n\n".join(["\n".join(lines), *(fill(warning, 80) for warning in self.warnings)])

    @cached_property
    def warnings(self) -> list[str]:
        text = render("warnings.txt", report=self, LEARNED=LEARNED, FOUND=FOUND)
        return [" ".join(each.split()) for each in text.decode().split("\n¶") if each.strip()]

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
        table["worst"] = table[["value", "recall", "specificity"]].min(axis=1, skipna=False)
        table["unlearned"] = table.value < LEARNED
        missed = (table.recall < FOUND) & (table.ones >= ENOUGH / 2)
        overcalled = (table.specificity < FOUND) & (table.zeros >= ENOUGH / 2)
        table["rarely_right"] = (missed | overcalled) & ~table.unlearned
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

    @cached_property
    def doubt(self) -> float:
        return self._floor(self.probs, self.test.concepts)

    @cached_property
    def random_errors(self) -> float:
        """The floor in the validation labels, which come from where the training labels do."""
        val = self.data.val.hardened()
        probs = self.calibration.concept_probs(answers(self.model, val.inputs).concept_logits)
        return 0.0 if self.repaired else self._floor(probs, val.concepts) or self.doubt

    def _floor(self, probs: Tensor, labels: Tensor) -> float:
        """The share of labels that go against the model's surest answers, if it is a floor.

        A model's own mistakes thin out as it gets surer. Wrong labels do not.
        """
        learned = torch.tensor([each.value > LEARNED for each in self.aucs])
        rank = (-(probs - 0.5).abs()).where(labels.isfinite(), 1).argsort(0).argsort(0)
        quarter = (4 * rank // labels.isfinite().sum(0).clamp(min=1)).where(learned, -1)
        surest, next_surest = (share((probs.round() != labels)[quarter == n]) for n in (0, 1))
        is_floor = surest.low > 0.02 and surest.value > 0.75 * next_surest.value
        return surest.value if is_floor else 0.0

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
