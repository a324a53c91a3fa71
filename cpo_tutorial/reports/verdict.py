"""A report's checks. Each one passes, or gives a warning. What cannot be told does not pass."""

from functools import cached_property
from typing import Any

from cpo_tutorial.reports.pages import render

#: A concept is not learned below this ROC-AUC, and a value is rarely found below this recall.
LEARNED, FOUND = 0.6, 0.25
#: A class is mostly missed below this recall. It passes only if its interval lies above ``FOUND``.
MOSTLY = 0.5
#: Logistic regression is more accurate if it lies this far above the model's interval.
MARGIN = 0.01


class Verdict:
    """The attributes that are tables hold the classes or the concepts that fail a check."""

    def __init__(self, report: Any) -> None:
        self.report, classes, concepts = report, report.classes, report.concepts
        self.beats_chance = report.accuracy.low > report.chance
        self.trails = report.accuracy.high < report.baseline["accuracy"].value - MARGIN
        self.missed_classes = classes[classes.value < MOSTLY]
        self.untested_classes = classes[~(classes.value < MOSTLY) & ~(classes.low >= FOUND)]

        self.untested = concepts[concepts.value.isna()]
        concepts = concepts if report.has_concepts else concepts[:0]
        self.unlearned, learned = concepts[concepts.unlearned], concepts[concepts.value >= LEARNED]
        is_rare = (learned.recall < FOUND) | (learned.specificity < FOUND)
        self.rarely_found = learned[is_rare]
        self.unsure = learned[~is_rare & (learned.low < LEARNED)]

    @cached_property
    def paragraphs(self) -> list[str]:
        """Any leak, the worst class and concept, the other warnings, and then the labels."""
        return [text for _, text in self.marked]

    @property
    def warnings(self) -> list[str]:
        return [text for is_warning, text in self.marked if is_warning]

    @cached_property
    def marked(self) -> list[tuple[bool, str]]:
        """Each paragraph, and whether it is a warning."""
        text = render("verdict.txt", verdict=self, report=self.report, LEARNED=LEARNED, FOUND=FOUND)
        parts = [" ".join(each.split()) for each in text.decode().split("\n¶") if each.strip()]
        return [(each.startswith("!"), each.removeprefix("!")) for each in parts]

    @property
    def passed(self) -> list[str]:
        report, labels = self.report, self.report.labels
        of_model = {
            "No test image is a copy of a training image.": not report.seen_in_training,
            "No group has rows in training and in the test split.": (
                report.test.groups is not None and not report.shared_groups
            ),
            "The model beats chance.": self.beats_chance,
            "Logistic regression is not clearly more accurate.": not self.trails,
            "Every class is found at least half of the time.": (
                self.missed_classes.empty and self.untested_classes.empty
            ),
        }
        tested = report.has_concepts and self.untested.empty and self.unlearned.empty
        of_concepts = {
            "Every concept was learned.": tested and self.unsure.empty,
            "Both values of every concept are found.": tested and self.rarely_found.empty,
            "Correcting the concepts shows no leakage.": (
                report.has_concepts and len(report.after) and not report.corrections_fail
            ),
            "The training labels do not look wrong.": labels
            and not (labels.flip_rate or labels.floor),
            "The test labels do not look wrong.": labels and not labels.test_floor,
        }
        return [check for check, passes in (of_model | of_concepts).items() if passes]
