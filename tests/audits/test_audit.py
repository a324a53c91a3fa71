"""The audit finds wrong labels, leaves true ones alone, and says what it cannot know."""

from dataclasses import replace

import pytest
import torch

from cpo_tutorial import InputError, add_noise, recorded
from cpo_tutorial.audit import audit_labels, repair
from cpo_tutorial.audit.evidence import Votes, _kernel_map, _left_out, folds_of
from cpo_tutorial.audit.findings import SUSPECT
from cpo_tutorial.data import wbcatt_features
from cpo_tutorial.noise import flip_labels


def made_up(individual, visible, rows=600):
    """Concepts that follow 10 classes, but for a share, and features that may show them."""
    lots = torch.Generator().manual_seed(0)
    classes = torch.arange(rows) % 10
    truth = (torch.rand(10, 12, generator=lots) < 0.35).float()[classes]
    truth = flip_labels(truth, individual, generator=lots)
    features = visible * truth.repeat(1, 2) + torch.randn(rows, 24, generator=lots)
    return features, truth, classes, lots


@pytest.mark.parametrize(
    ("individual", "visible"), [(0, 0), (0.15, 3), (0.5, 3)], ids=["class", "both", "image"]
)
def test_each_kind_of_evidence_is_used_as_far_as_it_goes(individual, visible):
    features, truth, classes, lots = made_up(individual, visible)
    assert audit_labels(features, truth, classes).changed.float().mean() < 0.01
    found = audit_labels(features, flip_labels(truth, 0.2, generator=lots), classes)
    wrong = found.labels != truth
    assert found.flip_rate == pytest.approx(0.2, abs=0.035)
    assert (found.repaired != truth).float().mean() < 0.05
    assert abs(found.p_wrong.mean() - wrong.float().mean()) < 0.025


def share_wrong(labels, truth):
    return (labels != truth).float().mean().item()


@pytest.mark.parametrize(
    ("on_ones", "on_zeros"),
    [(0.005, 0.005), (0.05, 0.05), (0.4, 0.4), (0.37, 0.11), (0.4, 0), (0, 0.1)],
)
@pytest.mark.parametrize(("individual", "visible"), [(0, 0), (0.5, 5)], ids=["class", "image"])
def test_clear_evidence_gives_the_rates_and_the_repair(individual, visible, on_ones, on_zeros):
    rows = 2000 if on_zeros == 0.4 else 800
    features, truth, classes, lots = made_up(individual, visible, rows)
    labels = flip_labels(truth, on_ones, on_zeros=on_zeros, generator=lots)
    found = audit_labels(features, labels, classes)
    assert found.settled
    assert found.flip_rate == pytest.approx(share_wrong(labels, truth), rel=0.25)
    assert share_wrong(found.repaired, truth) <= 0.15 * share_wrong(labels, truth)
    assert found.concepts["missed"].mean() == pytest.approx(on_ones, abs=0.03)
    assert found.concepts["added"].mean() == pytest.approx(on_zeros, abs=0.03)


@pytest.mark.parametrize("dirty", [0, 1, 11])
def test_clean_columns_are_left_alone_beside_dirty_ones(dirty):
    features, truth, classes, lots = made_up(0, 1)
    labels = torch.cat([flip_labels(truth, 0.12, generator=lots)[:, :dirty], truth[:, dirty:]], 1)
    found = audit_labels(features, labels, classes)
    assert not found.changed[:, dirty:].any()
    assert share_wrong(found.repaired, truth) <= 0.15 * share_wrong(labels, truth)
    rates = (labels != truth).float().mean(0).tolist()
    assert found.concepts["wrong"].tolist() == pytest.approx(rates, rel=0.25, abs=0.002)


def test_the_range_reaches_the_truth_where_weak_evidence_overstates_the_rate():
    features, truth, classes, lots = made_up(0.2, 0.7)
    labels = flip_labels(truth, 0.1, generator=lots)
    found = audit_labels(features, labels, classes)
    assert 0 == found.rate_range[0] < share_wrong(labels, truth) < found.flip_rate


def test_exceptions_that_no_image_shows_pass_for_flips_until_a_review():
    features, truth, classes, lots = made_up(0.2, 0)
    labels = flip_labels(truth, 0.1, generator=lots)
    wrong, found = share_wrong(labels, truth), audit_labels(features, labels, classes)
    assert found.flip_rate > 2 * wrong and "unusual but correct" in str(found)
    reviewed = truth.where(found.to_review, torch.nan)
    least, most = audit_labels(features, labels, classes, reviewed=reviewed).rate_range
    assert least < wrong < most < found.flip_rate


def test_a_few_flips_in_a_small_table_are_named_with_confidence():
    features, truth, classes, lots = made_up(0, 0, rows=80)
    planted = torch.randperm(truth.numel(), generator=lots)[:15]
    labels = truth.clone().put_(planted, 1 - truth.take(planted))
    found = audit_labels(features, labels, classes)
    assert torch.equal(found.repaired, truth) and found.p_wrong.take(planted).min() > 0.9


def graded(rows=800):
    """Concepts that the features show only dimly, with mistakes that gather at the borderline."""
    lots = torch.Generator().manual_seed(0)
    features = torch.randn(rows, 8, generator=lots)
    truth, labels = (
        (features + blur * torch.randn(rows, 8, generator=lots) > 0).float() for blur in (0.2, 1)
    )
    return features, truth, labels, torch.arange(rows) % 2


def test_labels_that_cannot_settle_the_rate_say_so_and_claim_nothing():
    features, truth, labels, classes = graded()
    found = audit_labels(features, labels, classes)
    assert not found.settled and "cannot settle" in str(found) and "review" in str(found)
    assert found.rate_range[0] < 0.05 and found.rate_range[1] > 0.2
    assert found.changed.float().mean() < 0.005
    worst = found.p_wrong.flatten().topk(100)
    assert (labels != truth).take(worst.indices).float().mean() > 0.9
    assert worst.values.min() > SUSPECT


def test_a_review_settles_the_rate_and_calibrates_the_rest():
    features, truth, labels, classes = graded()
    asked = audit_labels(features, labels, classes).to_review.flatten().nonzero()[:, 0]
    assert len(asked.unique()) == 200
    reviewed = torch.full_like(labels, torch.nan).put_(asked, truth.take(asked))
    found = audit_labels(features, labels, classes, reviewed=reviewed)
    assert found.rate_range[0] < share_wrong(labels, truth) < found.rate_range[1]
    assert torch.equal(found.repaired.take(asked), truth.take(asked))
    assert share_wrong(found.repaired, truth) < 0.4 * share_wrong(labels, truth)
    for part in (found.p_wrong < 0.2, found.p_wrong > 0.6):
        observed = share_wrong(labels[part], truth[part])
        assert found.p_wrong[part].mean() == pytest.approx(observed, abs=0.08)


@pytest.mark.parametrize(("right", "wrong"), [(1, 0), (5, 0), (20, 0), (1, 30), (1, 300)])
def test_a_short_review_or_a_list_of_mistakes_changes_only_what_it_answers(right, wrong):
    features, truth, labels, classes = graded()
    kinds = [(truth == labels, right), (truth != labels, wrong)]
    asked = torch.cat([mask.flatten().nonzero()[:count, 0] for mask, count in kinds])
    reviewed = torch.full_like(labels, torch.nan).put_(asked, truth.take(asked))
    with pytest.warns(UserWarning, match="Nothing is inferred"):
        found = audit_labels(features, labels, classes, reviewed=reviewed)
    alone = audit_labels(features, labels, classes).repaired
    assert torch.equal(found.repaired, alone.put_(asked, truth.take(asked)))


def test_a_stated_rate_is_met():
    features, truth, labels, classes = graded()
    found = audit_labels(features, labels, classes, flip_rate=0.26)
    assert found.grounds == "stated" and found.flip_rate == pytest.approx(0.26, abs=0.02)
    assert share_wrong(found.repaired, truth) < 0.5 * share_wrong(labels, truth)
    assert not audit_labels(features, labels, classes, flip_rate=0).changed.any()


def test_if_the_class_determines_the_concepts_its_images_end_alike():
    features, truth, classes, lots = made_up(0, 0, rows=120)
    labels = flip_labels(truth, 0.4, on_zeros=0.05, generator=lots)
    found = audit_labels(features, labels, classes, class_determines=True)
    assert torch.equal(found.repaired, found.repaired[:10].repeat(12, 1))
    vote = labels.view(12, 10, 12).mean(0).round().repeat(12, 1)
    assert share_wrong(found.repaired, truth) < 0.5 * share_wrong(vote, truth)


def test_a_careless_rater_is_named_and_the_image_beats_the_majority():
    features, truth, classes, lots = made_up(0.5, 2)
    answers = torch.stack([flip_labels(truth, p, generator=lots) for p in (0.15, 0.42, 0.15)], 2)
    found = audit_labels(features, answers, classes)
    assert found.raters.query("careless").index.tolist() == ["1"] and "'1'" in str(found)
    assert found.raters["wrong"].tolist() == pytest.approx([0.42, 0.15, 0.15], abs=0.02)
    assert share_wrong(found.repaired, truth) < 0.4 * share_wrong(answers.mean(2).round(), truth)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"flip_rate": 20}, "rate"),
        ({"flip_rate": 0.1, "class_determines": True}, "State one"),
        ({"reviewed": torch.zeros(3, 3)}, "shape"),
        ({"reviewed": torch.full((600, 12), torch.nan)}, "no truth"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused(options, cause):
    features, truth, classes, _ = made_up(0, 0)
    with pytest.raises(InputError, match=cause):
        audit_labels(features, truth, classes, **options)


def test_with_no_evidence_rare_concepts_are_not_voted_away():
    features, _, classes, lots = made_up(0, 0)
    labels = (torch.rand(600, 6, generator=lots) < 0.1).float()
    assert not audit_labels(features, labels, classes).changed.any()


@pytest.mark.parametrize(("columns", "ones"), [(3, 1), (3, 12), (12, 40)])
def test_rare_concepts_neither_stop_the_repair_nor_are_erased_by_it(columns, ones):
    features, truth, classes, lots = made_up(0, 0)
    labels = flip_labels(truth, 0.15, generator=lots)
    rare = torch.rand(600, columns, generator=lots).argsort(0) < ones
    found = audit_labels(features, torch.cat([labels, rare], 1), classes)
    assert (found.repaired[:, :12] != truth).float().mean() < 0.01
    assert not found.changed[:, 12:].any()


def test_unknown_labels_stay_unknown_and_constant_columns_do_no_harm():
    features, truth, classes, lots = made_up(0, 1)
    labels = flip_labels(truth, 0.1, generator=lots)
    labels[::3], labels[:, 0], labels[:, 1], features[:, 0] = torch.nan, torch.nan, 1, 7
    found = audit_labels(features, labels, classes)
    assert torch.equal(found.p_wrong.isnan(), labels.isnan())
    assert torch.equal(found.repaired.isnan(), labels.isnan())
    assert (found.repaired == 1 - truth)[:, 2:].float().mean() < 0.01
    assert (found.repaired[:, 1] == 1).all()


def test_evidence_leaves_each_label_out(monkeypatch):
    features, truth, classes, _ = made_up(0.2, 1, rows=40)
    monkeypatch.setattr("cpo_tutorial.audit.evidence.PENALTIES", torch.ones(1).double())
    other = truth.clone()
    other[7] = 1 - other[7]
    for evidence in (
        lambda labels: _left_out(_kernel_map(features), labels.__getitem__, torch.ones(40).bool()),
        lambda labels: Votes(labels, classes)[:][0],
    ):
        assert torch.allclose(evidence(truth)[7], evidence(other)[7], atol=1e-5)
        assert not torch.allclose(evidence(truth)[17], evidence(other)[17])


def test_repair_never_reads_the_test_split(features):
    noisy = add_noise(features, 0.25)
    mended, _ = repair(noisy)
    again, _ = repair(replace(noisy, test=noisy.val))
    assert mended.test is noisy.test
    assert torch.equal(mended.train.concepts, again.train.concepts)
    assert (mended.val.concepts != features.val.concepts).float().mean() < 0.03


def test_the_recorded_audits_meet_their_targets():
    audits = recorded.results("audits")
    noisy = audits.query("data == 'cub' and noise == 0.3")
    assert len(noisy) == 5 and (noisy["estimated_rate"] - 0.3).abs().max() <= 0.02
    assert noisy["wrong_after"].max() <= 0.03
    assert audits.query("noise == 0")["changed"].max() < 0.01
    birds = audits.query("data == 'birds' and noise == 0.2")
    assert birds.eval("wrong_after / wrong_before").max() <= 0.5


def test_an_audit_neither_changes_nor_shares_the_labels_that_it_is_given():
    size = torch.linspace(0, 1, 200)[:, None]
    large = (size > 0.5).float()
    large[3] = 1
    before = size.clone(), large.clone()
    audit = audit_labels(size, large, ["a", "b"] * 100)
    assert torch.equal(size, before[0]) and torch.equal(large, before[1])
    large.zero_()
    assert torch.equal(audit.labels, before[1])


def test_true_exceptions_that_nothing_shows_leave_zero_in_the_range():
    features, truth, classes, _ = made_up(0.12, 0)
    assert audit_labels(features, truth, classes).rate_range[0] == 0


def test_groups_are_left_out_of_the_votes_and_of_every_fold():
    labels, classes, units = torch.eye(12), torch.arange(12) % 2, torch.arange(12) // 4
    yeses, count = Votes(labels, classes, units)[:]
    assert yeses[0].nonzero()[:, 0].tolist() == [4, 6, 8, 10] and (count == 4).all()
    assert (folds_of(units, 3).view(3, 4).diff() == 0).all()


def test_the_repair_of_real_cells_with_swapped_words_makes_no_column_worse():
    cells = wbcatt_features()
    noisy = add_noise(cells, 0.15, kind="group")
    mended, found = repair(noisy)
    before, after = (
        found.layout.any_of(each.train.concepts != cells.train.concepts) for each in (noisy, mended)
    )
    assert (after.sum(0) <= before.sum(0)).all() and (before & after).sum() < before.sum() / 2
    assert found.layout.values(mended.train.concepts).any(1).all()
    sure = found.doubt[: len(before)] > 0.99
    assert sure.sum() > 500 and before[sure].float().mean() >= 0.95


def test_the_published_cells_settle_no_rate_and_hardly_any_would_change():
    _, found = repair(wbcatt_features())
    assert not found.settled and found.changed_cells < found.doubt.numel() / 1000
