"""Simulated reviews: the interval holds the true rate, and a few right answers do no harm."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import binomtest

from cpo_tutorial import Split
from cpo_tutorial.audit import audit_table
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.labels import audit_split
from cpo_tutorial.audit.review import Review
from cpo_tutorial.audit.spot_checks import count_wrong, lots_of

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


def wrong_share(audit, labels, truth):
    return audit.layout.any_of(labels != truth).float().mean().item()


def intervals(words, seeds):
    for seed in seeds:
        split, columns, truth = planted(seed, words)
        audit, reviewed = audit_split(split, columns, False), torch.full_like(truth, torch.nan)
        for turn in range(2):
            reviewed = truth.where(audit.to_review, reviewed)
            audit = audit_split(split, columns, False, Review(reviewed))
            yield turn, wrong_share(audit, audit.labels, truth), *audit.rate_range


@pytest.mark.parametrize("words", [2, 4], ids=["yes or no", "words"])
def test_the_interval_holds_the_true_rate_in_either_round(fitted_once, words):
    turn, rate, low, high = torch.tensor([*intervals(words, range(50))]).T
    held = ((low <= rate) & (rate <= high)).float()
    assert held[turn == 0].mean() >= 0.92 and held[turn == 1].mean() >= 0.92
    assert (high - low)[turn == 1].mean() < (high - low)[turn == 0].mean() < 0.15


@pytest.mark.filterwarnings("ignore:The review's answers are used")
@pytest.mark.parametrize("words", [2, 4], ids=["yes or no", "words"])
@pytest.mark.parametrize("seed", range(4))
def test_no_few_right_answers_leave_a_table_worse(fitted_once, words, seed):
    split, columns, truth = planted(seed, words)
    alone = audit_split(split, columns, False)
    worst_first = alone.doubt.flatten().argsort(descending=True).argsort().view(ROWS, COLUMNS)
    for count in range(1, 21):
        reviewed = truth.where(worst_first[:, columns.of_concept] < count, torch.nan)
        audit = audit_split(split, columns, False, Review(reviewed))
        assert audit.grounds == alone.grounds
        assert wrong_share(audit, audit.repaired, truth) <= wrong_share(
            audit, alone.repaired, truth
        )


def test_the_order_of_the_spot_checks_never_changes():
    """Stored reviews hold the first cells of this order, and bound the rate only while it lasts."""
    lots = lots_of(["wing", "tail"], ["a.png", "b.png", "ü.png"])
    assert lots.ravel().argsort().tolist() == [2, 4, 3, 5, 0, 1]
    assert lots_of(["tail"], ["ü.png", "a.png"]).tolist() == [lots[1, [2, 0]].tolist()]


@pytest.mark.parametrize("rate", [0.005, 0.08, 0.4])
@pytest.mark.parametrize("skips_wrong", [False, True])
def test_the_count_holds_whatever_else_is_answered(rate, skips_wrong):
    rng, held = np.random.default_rng(0), []
    for _ in range(200):
        lots, wrong = rng.permutation(3000), rng.random(3000) < rate
        hunted = wrong & (rng.random(3000) < 0.5)
        skipped = skips_wrong & wrong & (rng.random(3000) < 0.3)
        answered = ((lots < 140) | hunted) & ~skipped
        count = count_wrong(lots, np.where(answered, wrong, np.nan))
        held.append(count.low <= (wrong & ~answered).sum() <= count.high)
    assert np.mean(held) >= 0.93


def as_table(seed):
    split, _, truth = planted(seed, 2)
    np.savez("features.npz", features=split.inputs, image=[f"{n}.png" for n in range(ROWS)])
    table = pd.DataFrame(split.concepts.int(), columns=[*"abcd"])
    table = table.assign(**{"image": [f"{n}.png" for n in range(ROWS)], "class": split.classes})
    return table, pd.DataFrame(truth.int(), table["image"], [*"abcd"])


def reviewed_once(table, truth):
    audit_table(table, "out", features="features.npz")
    review = pd.read_csv("out/review.csv")
    review["truth"] = [truth.at[*cell] for cell in zip(review.image, review.concept, strict=True)]
    return review


def test_a_table_that_was_mended_keeps_its_other_mistakes():
    table, truth = as_table(0)
    review, mended = reviewed_once(table, truth), table.set_index("image")
    for cell in review.itertuples():
        mended.at[cell.image, cell.concept] = cell.truth
    left = (mended[[*"abcd"]] != truth).to_numpy().mean()
    found = audit_table(mended.reset_index(), "again", features="features.npz", reviewed=review)
    assert left > 0.05 and found.flip_rate == pytest.approx(left, rel=0.4)
    assert found.rate_range[0] <= left <= found.rate_range[1]
    assert "Nothing is suspect" not in Path("again/audit.html").read_text(encoding="utf-8")


def test_the_answers_for_a_deleted_row_are_set_aside_and_kept():
    table, truth = as_table(0)
    review = reviewed_once(table, truth)
    gone = review.image[0]
    with pytest.warns(UserWarning, match=f"set aside: {(review.image == gone).sum()}.*{gone}"):
        found = audit_table(
            table[table.image != gone], "again", features="features.npz", reviewed=review
        )
    kept = pd.read_csv("again/review.csv").dropna(subset="truth")
    assert found.grounds == "review" and len(kept) == len(review) and gone in set(kept.image)


def test_the_count_is_clopper_and_pearsons_also_in_single_precision():
    for hits in range(1, 60):
        wrong = np.r_[np.arange(135) < hits, np.full(9865, np.nan)].astype("float32")
        count = count_wrong(np.arange(10_000), wrong)
        exact = binomtest(hits, 135).proportion_ci()
        assert (count.low + hits, count.high + hits) == pytest.approx(10_000 * np.array(exact))


def test_a_name_whose_accent_is_saved_another_way_keeps_its_answer():
    table, _ = as_table(0)
    table.loc[0, "image"] = "\u00e9.png"
    np.save("features.npy", np.load("features.npz")["features"])
    review = pd.DataFrame({"image": ["e\u0301.png"], "concept": "a", "truth": 1 - table.a[0]})
    with pytest.warns(UserWarning, match="answers are used"):
        assert audit_table(table, features="features.npy", reviewed=review).changed[0, 0]
