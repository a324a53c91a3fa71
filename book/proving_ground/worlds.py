"""Small worlds whose truth is known. A seed decides everything about one.

Defaults are designed on the worlds with even seeds, and reported on those with odd ones.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch

from cpo_tutorial import ConceptData, Split, from_arrays
from cpo_tutorial.data import cebab_features, cub_features, wbcatt_features
from cpo_tutorial.data.dataset import group_numbers
from cpo_tutorial.noise import flip_by_certainty, flip_labels, swap_within_groups

PACKED = {"cub": cub_features, "wbcatt": wbcatt_features, "cebab": cebab_features}
KINDS = ("profiles", "exceptions", "conjunctions", "wbcatt", "cub", "cebab")
KIND_SHARES = (0.2, 0.2, 0.2, 0.2, 0.1, 0.1)
NOISES = ("none", "uniform", "one_sided", "group", "certainty", "borderline", "classes")
NOISE_SHARES = (0.35, 0.25, 0.08, 0.08, 0.08, 0.08, 0.08)
#: New rows for each class of a made-up world, on which a model's true scores are measured.
NEW_ROWS = 8000
#: With fewer rows than this, a class might have none to train on.
LEAST_OF_A_CLASS = 8

#: What a trial on a world measures.
Findings = dict[str, float]


@dataclass(frozen=True)
class World:
    """A user's table, and what its user does not know.

    Attributes:
        facts: What kind of world it is.
        truth: The table's rows, with their true concepts and classes.
        given: The same rows as they were labelled. Test rows are labelled no better than others.
        new: Other rows, with their true concepts and classes.
    """

    facts: dict[str, Any]
    truth: Split
    given: Split
    new: Split
    concept_names: tuple[str, ...]

    def table(self) -> ConceptData:
        """As a user would load it. Each split's ``ids`` are its rows in ``truth``."""
        given = self.given
        return from_arrays(
            given.inputs,
            given.concepts,
            given.classes,
            groups=None if given.groups is None else list(given.groups),
            concept_names=self.concept_names,
            report=False,
        )


def world(seed: int) -> World:
    lots = np.random.default_rng(seed)
    facts: dict[str, Any] = {
        "world": seed,
        "kind": str(lots.choice(KINDS, p=KIND_SHARES)),
        "rows": round(10 ** lots.uniform(2, 4)),
        "rare_class": float(lots.choice([0, 0.02, 0.05, 0.1])),
        "units": float(lots.choice([1, 1, 1e-10, 1e6])),
        "noise": str(lots.choice(NOISES, p=NOISE_SHARES)),
        "rate": float(lots.choice([0.1, 0.2, 0.3, 0.4])),
    }
    make = _subsample if facts["kind"] in PACKED else _made_up
    truth, new, names = make(facts, lots)
    truth, new = (replace(each, inputs=each.inputs * facts["units"]) for each in (truth, new))
    facts["rows"] = len(truth)
    if facts["noise"] in ("none", "certainty", "classes"):
        facts["rate"] = 0.0
    return World(facts, truth, _labelled(truth, names, facts, lots), new, names)


Rows = tuple[Split, Split, tuple[str, ...]]


def _made_up(facts: dict[str, Any], lots: np.random.Generator) -> Rows:
    """The features are a random mixture of the true concepts, the class, and noise."""
    concepts, width = int(lots.integers(6, 16)), int(lots.integers(24, 96))
    facts["rare_concept"] = bool(lots.random() < 0.4)
    facts["group_size"] = int(lots.choice([1, 1, 1, 5, 15])) if facts["rows"] >= 600 else 1
    facts["exceptions"] = float(lots.choice([0.1, 0.25])) if facts["kind"] == "exceptions" else 0.0
    # In deviations of the noise: how far apart the rows with and without each concept lie.
    facts["faint"] = bool(facts["exceptions"] and lots.random() < 0.3)
    clarity = lots.uniform(0.5, 1, concepts) if facts["faint"] else lots.uniform(2, 6, concepts)
    chances = _chances(facts, concepts, lots)
    classes = len(chances)
    look_of_class = lots.normal(size=(classes, 8)) * (1.5 if facts["exceptions"] else 0)
    rare_clarity, mixing = lots.uniform(0, 4), np.linalg.qr(lots.normal(size=(width, width)))[0]

    def rows(kinds: np.ndarray, groups: np.ndarray) -> Split:
        truth = _draw_concepts(chances, kinds, facts["kind"] == "conjunctions", lots)
        noise = lots.normal(size=(len(kinds), width))
        if facts["group_size"] > 1:
            noise = (noise + lots.normal(size=(groups.max() + 1, width))[groups]) / 2**0.5
        noise[:, :concepts] += truth * clarity
        noise[:, -8:] += look_of_class[kinds]
        if facts["rare_concept"]:
            rare = lots.random(len(kinds)) < 0.04
            noise[:, concepts] += rare * rare_clarity
            truth = np.column_stack([truth, rare])
        features = torch.tensor(noise @ mixing).float()
        return Split(features, torch.tensor(truth).float(), torch.tensor(kinds))

    size = facts["group_size"]
    kinds = _draw_classes(facts["rows"] // size, classes, facts["rare_class"], lots)
    groups = np.repeat(np.arange(len(kinds)), size)
    table = rows(kinds[groups], groups)
    table = replace(table, groups=groups.astype(str)) if size > 1 else table
    new_kinds = np.repeat(np.arange(classes), NEW_ROWS)
    names = tuple(f"concept {number}" for number in range(table.concepts.shape[1]))
    return table, rows(new_kinds, np.arange(len(new_kinds))), names


def _chances(facts: dict[str, Any], concepts: int, lots: np.random.Generator) -> np.ndarray:
    """Each class's chance of each concept. The first class is the rare one, if there is one."""
    if facts["kind"] == "conjunctions":
        # One class is three concepts together, and the other is everything else.
        chances = np.full((2, concepts), lots.uniform(0.3, 0.5))
        chances[0, :3] = 1
        return chances
    classes = int(lots.integers(3, min(12, facts["rows"] // 20)))
    codes = lots.choice(2**concepts, classes, replace=False)
    profiles = codes[:, None] >> np.arange(concepts) & 1
    facts["even"] = bool(facts["exceptions"] and lots.random() < 0.4)
    if facts["even"]:  # Exceptions that are spread as evenly as flips are the hardest to tell.
        return np.abs(profiles - facts["exceptions"])
    # Half of the pairs of a class and a concept have exceptions.
    varies = lots.random(profiles.shape) < 0.5
    return np.abs(profiles - 2 * facts["exceptions"] * varies * lots.random(profiles.shape))


def _draw_concepts(
    chances: np.ndarray, kinds: np.ndarray, conjunction: bool, lots: np.random.Generator
) -> np.ndarray:
    truth = lots.random((len(kinds), chances.shape[1])) < chances[kinds]
    if conjunction:
        strays = np.flatnonzero((kinds == 1) & truth[:, :3].all(1))
        truth[strays, lots.integers(3, size=len(strays))] = False
    return truth


def _draw_classes(count: int, classes: int, rare: float, lots: np.random.Generator) -> np.ndarray:
    first = max(round(count * (rare or 1 / classes)), LEAST_OF_A_CLASS)
    others = 1 + np.arange(count - first) % (classes - 1)
    return lots.permutation(np.concatenate([np.zeros(first, int), others]))


@cache
def _packed(name: str) -> ConceptData:
    return PACKED[name]()


def _subsample(facts: dict[str, Any], lots: np.random.Generator) -> Rows:
    """Of a packed set's training split. Its published labels stand for the truth."""
    data = _packed(facts["kind"])
    order = lots.permutation(len(data.class_names))
    if facts["kind"] == "cub":  # A species has only 24 training rows.
        order = order[: min(max(facts["rows"] // 24, 5), 50)]
    number = torch.full((len(data.class_names),), -1)
    number[order] = torch.arange(len(order))
    pool, new = (
        replace(split, classes=number[split.classes], certainty=None, names=None).take(
            number[split.classes] >= 0
        )
        for split in (data.train, data.test)
    )
    shuffled = lots.permutation(len(pool))
    is_first = pool.classes.numpy()[shuffled] == 0
    count = min(facts["rows"], len(pool))
    first = max(round(count * (facts["rare_class"] or is_first.mean())), LEAST_OF_A_CLASS)
    rows = np.concatenate([shuffled[is_first][:first], shuffled[~is_first][: count - first]])
    return pool.take(torch.tensor(lots.permutation(rows))), new, data.concept_names


def _labelled(
    truth: Split, names: tuple[str, ...], facts: dict[str, Any], lots: np.random.Generator
) -> Split:
    labels, rate = truth.concepts, facts["rate"]
    generator = torch.Generator().manual_seed(int(lots.integers(2**31)))
    match facts["noise"]:
        case "uniform":
            labels = flip_labels(labels, rate, generator=generator)
        case "one_sided":
            labels = flip_labels(labels, rate, on_zeros=0, generator=generator)
        case "group":
            labels = swap_within_groups(labels, group_numbers(names), rate, generator=generator)
        case "certainty":
            certainty = lots.choice([4, 3, 2, 1], labels.shape, p=[0.55, 0.27, 0.07, 0.11])
            labels = flip_by_certainty(labels, torch.tensor(certainty), generator=generator)
        case "borderline":
            labels = _misjudged(truth, rate, generator)
        case "classes":
            others = truth.classes[torch.randperm(len(truth), generator=generator)]
            wrong = torch.rand(len(truth), generator=generator) < 0.05
            return replace(truth, classes=others.where(wrong, truth.classes))
    return replace(truth, concepts=labels)


def _misjudged(truth: Split, rate: float, generator: torch.Generator) -> torch.Tensor:
    """A person's errors: they gather in the rows that look most like the other answer."""
    features = truth.inputs[:].double()
    features = (features - features.mean(0)) / features.std(0)
    signs = (2 * truth.concepts.double() - 1).nan_to_num()
    looks = features @ features.T.mm(signs - signs.mean(0))
    rank = (signs * looks).argsort(0).argsort(0) / len(truth)
    flipped = torch.rand(rank.shape, generator=generator) < (1 - rank / rate / 2).clamp(min=0)
    return torch.where(flipped, 1 - truth.concepts, truth.concepts)
