"""Simulated reviews: the interval holds the true rate, and a few right answers do no harm."""

import pytest
import torch

from cpo_tutorial import Split
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.labels import audit_split
from cpo_tutorial.audit.review import SUSPECT, choose

ROWS, COLUMNS = 500, 4


def planted(seed, words):
    """A table whose noise is random for even seeds, and gathers at the borderline for odd ones."""
    lots = torch.Generator().manual_seed(seed)
    rate, blur = torch.rand(2, generator=lots) * torch.tensor([0.25, 1.0]) + 0.02
    scores = torch.randn(ROWS, COLUMNS, words, generator=lots) + torch.arange(words) / words
    truth = scores.argmax(2)
    if seed % 2:
        said = (scores + 4 * rate * torch.randn(scores.shape, generator=lots)).argmax(2)
    else:
        other = (truth + torch.randint(1, words, truth.shape, generator=lots)) % words
        said = other.where(torch.rand(truth.shape, generator=lots) < rate, truth)
    features = (scores + blur * torch.randn(scores.shape, generator=lots)).flatten(1)
    width = words if words > 2 else 1
    truth, said = (torch.eye(words)[each][..., :width].flatten(1) for each in (truth, said))
    choices = torch.arange(COLUMNS * width) // width
    columns = Columns(choices.tolist(), [width == 1] * COLUMNS, choices)
    return Split(features, said, torch.arange(ROWS) % 3), columns, truth


@pytest.fixture
def fitted_once(monkeypatch):
    """A review does not change the fit, so each table is fitted only for its first audit."""
    from cpo_tutorial.audit import labels

    for name in ("gather", "weigh"):
        compute, kept = getattr(labels, name), {}

        def remembered(first, *rest, compute=compute, kept=kept):
            if first not in kept:
                kept[first] = compute(first, *rest)
            return kept[first]

        monkeypatch.setattr(labels, name, remembered)
    monkeypatch.setattr("cpo_tutorial.audit.evidence.LANDMARKS", 64)


def answered(audit, truth, reviewed):
    """With the audit's next questions answered."""
    doubt = audit.doubt.where(audit.layout.any_of(reviewed.isnan()), torch.nan).flatten()
    asked = torch.zeros(audit.doubt.shape, dtype=torch.bool)
    asked.view(-1)[choose(doubt, int((doubt > SUSPECT).sum()))] = True
    return truth.where(asked[:, audit.layout.of_concept], reviewed)


def wrong_share(audit, labels, truth):
    return audit.layout.any_of(labels != truth).float().mean().item()


def intervals(words, seeds):
    for seed in seeds:
        split, columns, truth = planted(seed, words)
        audit, reviewed = audit_split(split, columns, False), torch.full_like(truth, torch.nan)
        for turn in range(2):
            reviewed = answered(audit, truth, reviewed)
            audit = audit_split(split, columns, False, reviewed)
            yield turn, wrong_share(audit, audit.labels, truth), *audit.rate_range


@pytest.mark.parametrize("words", [2, 4], ids=["yes or no", "words"])
def test_the_interval_holds_the_true_rate_in_either_round(fitted_once, words):
    turn, rate, low, high = torch.tensor([*intervals(words, range(50))]).T
    held = ((low <= rate) & (rate <= high)).float()
    assert held[turn == 0].mean() >= 0.92 and held[turn == 1].mean() >= 0.92
    assert (high - low)[turn == 1].mean() < (high - low)[turn == 0].mean() < 0.12


@pytest.mark.filterwarnings("ignore:The review's answers are used")
@pytest.mark.parametrize("words", [2, 4], ids=["yes or no", "words"])
@pytest.mark.parametrize("seed", range(4))
def test_no_few_right_answers_leave_a_table_worse(fitted_once, words, seed):
    split, columns, truth = planted(seed, words)
    alone = audit_split(split, columns, False)
    worst_first = alone.doubt.flatten().argsort(descending=True).argsort().view(ROWS, COLUMNS)
    for count in range(1, 21):
        reviewed = truth.where(worst_first[:, columns.of_concept] < count, torch.nan)
        audit = audit_split(split, columns, False, reviewed)
        assert audit.grounds == alone.grounds
        assert wrong_share(audit, audit.repaired, truth) <= wrong_share(
            audit, alone.repaired, truth
        )
