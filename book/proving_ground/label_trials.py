"""How the repair and the review fare against a world's true labels."""

import numpy as np
import torch
from torch import Tensor
from worlds import Findings, World

from cpo_tutorial import Split
from cpo_tutorial.audit import Audit, repair
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.labels import audit_split
from cpo_tutorial.audit.review import Review
from cpo_tutorial.data.choices import choices_in
from cpo_tutorial.data.dataset import group_numbers

#: A class has a value if so many of its rows do.
HAD = 10
#: A review is tried on a world's first rows, of which three rounds answer a good part.
REVIEWED_ROWS, ROUNDS = 400, 3
REVIEWERS = ("thorough", "suspects", "mending")


def try_repair(world: World) -> Findings:
    data = world.table()
    audit = repair(data, progress=False)[1]
    truth = world.truth.take(torch.tensor(np.r_[data.train.ids, data.val.ids]))
    members = torch.nn.functional.one_hot(truth.classes).T.float()
    erased = 0
    for value in (0, 1):
        is_right = (audit.labels == value) & (truth.concepts == value)
        had, lost = (members @ cells.float() for cells in (is_right, is_right & audit.changed))
        erased += int(((had >= HAD) & (2 * lost >= had)).sum())
    return {
        "labels": int(audit.labels.isfinite().sum()),
        "wrong_before": int((audit.labels == 1 - truth.concepts).sum()),
        "wrong_after": int((audit.repaired == 1 - truth.concepts).sum()),
        "changed": int(audit.changed.sum()),
        "erased": erased,
    }


def try_review(world: World) -> Findings:
    """Each reviewer answers truthfully, and all of the first round's questions.

    After that, one answers them all again, and one only the suspects. The third answers all, and
    mends the table after each round.
    """
    rows = torch.arange(min(len(world.given), REVIEWED_ROWS))
    given, truth = world.given.take(rows), world.truth.concepts[rows]
    columns = Columns(
        *choices_in(world.concept_names, given.concepts), group_numbers(world.concept_names)
    )
    first, found = audit_split(given, columns, progress=False), {}
    for reviewer in REVIEWERS:
        holds = _rounds(reviewer, given, truth, first)
        found |= {f"{reviewer}_intervals": len(holds), f"{reviewer}_held": sum(holds)}
    return found


def _rounds(reviewer: str, given: Split, truth: Tensor, audit: Audit) -> list[bool]:
    table, columns, holds = given, audit.layout, []
    answered = audit.to_review
    for _ in range(ROUNDS):
        review = Review(truth.where(answered, torch.nan), given.concepts.where(answered, torch.nan))
        if reviewer == "mending":
            table = given.relabelled(truth.where(answered, given.concepts))
        audit = audit_split(table, columns, progress=False, review=review)
        wrong = columns.any_of(table.concepts == 1 - truth).sum() / audit.doubt.isfinite().sum()
        low, high = audit.rate_range
        holds.append(low - 1e-6 <= float(wrong) <= high + 1e-6)
        answered = answered | (_suspects(audit) if reviewer == "suspects" else audit.to_review)
    return holds


def _suspects(audit: Audit) -> Tensor:
    """As many cells as a round has, from the top of the ranking."""
    doubt = audit.open_doubt.nan_to_num(-1)
    is_worst = doubt >= doubt.topk(min(200, len(doubt))).values[-1]
    return is_worst.view_as(audit.doubt)[:, audit.layout.of_concept]
