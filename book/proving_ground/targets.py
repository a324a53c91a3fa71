"""What the defaults must show on the proving ground, and how often they do."""

import pandas as pd

#: What is counted as an interval's ``held`` and ``intervals``, and how it is called.
SCORES = {"accuracy": "accuracy", "recall": "a class's recall", "auc": "a concept's ROC-AUC"}
REVIEWS = {
    "thorough": "three rounds",
    "suspects": "only suspects after the first round",
    "mending": "a table mended after each round",
}
CLEAN = ("none", "classes")


def tally(worlds: pd.DataFrame) -> pd.DataFrame:
    """For each target, how often it was ``met``, ``of`` how many, and the share ``wanted``."""
    can_match = worlds[worlds.worst_recall_of_true_concepts >= worlds.worst_recall_plain]
    clean, noisy = worlds[worlds.noise.isin(CLEAN)], worlds[~worlds.noise.isin(CLEAN)]
    flipped = worlds[(worlds.noise == "uniform") & (worlds.rows >= 300)]
    chance = 2 * noisy.changed**0.5  # Two standard errors, if each change were a toss of a coin.
    outcomes = {
        "The worst class's recall is within 0.1 of logistic regression's": (
            can_match.worst_recall >= can_match.worst_recall_plain - 0.1,
            0.95,
        ),
        "The worst concept's ROC-AUC is within 0.05 of logistic regression's": (
            worlds.worst_auc >= worlds.worst_auc_plain - 0.05,
            None,
        ),
        "The repair changes at most 0.5% of clean labels": (clean.changed <= clean.labels / 200, 1),
        "No class with clean labels loses half of a value": (clean.erased == 0, 1),
        "The repair leaves no more labels wrong, beyond chance": (
            noisy.wrong_after <= noisy.wrong_before + chance,
            1,
        ),
        "A failing class or concept gets no all-clear": (~worlds.all_clear[worlds.is_failing], 1),
        "The report leads with a leak": (worlds.leads_with_leak.dropna(), 1),
        "The report warns of 10% to 40% flips, from 300 rows": (flipped.warns_of_labels, 0.9),
        "It does not warn of clean labels": (~clean.warns_of_labels, 0.95),
    }
    rows = {name: (met.sum(), len(met), wanted) for name, (met, wanted) in outcomes.items()}
    grouped = worlds[worlds.group_size > 1]
    for key, name in SCORES.items():
        rows[f"The interval of {name} holds"] = _covered(worlds, key)
        rows[f"The interval of {name} holds, with groups"] = _covered(grouped, key)
    for key, name in REVIEWS.items():
        rows[f"The review's interval holds, with {name}"] = _covered(worlds, key)
    table = pd.DataFrame(rows.values(), index=[*rows], columns=["met", "of", "wanted"])
    return table.astype({"met": int, "of": int})


def _covered(worlds: pd.DataFrame, key: str) -> tuple[int, int, float]:
    return worlds[f"{key}_held"].sum(), worlds[f"{key}_intervals"].sum(), 0.9
