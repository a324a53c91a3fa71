import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpo_tutorial import InputError, add_noise, run, toy_birds
from cpo_tutorial.noise import flip_by_certainty, flip_labels, swap_within_groups

SEEDS, RATES = st.integers(0, 2**31), st.floats(0, 1)
KINDS = st.sampled_from(["uniform", "certainty", "group"])
GROUPS = torch.tensor([0, 0, 0, 1, 1, 2, 0])


def seeded(seed):
    return torch.Generator().manual_seed(seed)


def random_labels(seed, rows=3000):
    lots = torch.rand(rows, 7, generator=seeded(seed + 1))
    return (lots < 0.4).float().where(lots < 0.9, math.nan)


def noised(kind, labels, rate, seed):
    if kind == "certainty":
        return flip_by_certainty(labels, torch.full_like(labels, 2), generator=seeded(seed))
    if kind == "group":
        return swap_within_groups(labels, GROUPS, rate, generator=seeded(seed))
    return flip_labels(labels, rate, generator=seeded(seed))


def assert_rate(changed, rate):
    error = math.sqrt(rate * (1 - rate) / changed.numel())
    assert changed.double().mean().item() == pytest.approx(rate, abs=5 * error + 1e-3)


@given(SEEDS, RATES)
def test_uniform_noise_hits_its_rate_on_both_labels(seed, rate):
    labels = random_labels(seed)
    changed = noised("uniform", labels, rate, seed) != labels
    assert_rate(changed[labels == 0], rate)
    assert_rate(changed[labels == 1], rate)


@given(SEEDS)
def test_each_certainty_has_its_rate(seed):
    labels = random_labels(seed).nan_to_num()
    certainty = torch.randint(1, 5, labels.shape, generator=seeded(seed + 2))
    changed = flip_by_certainty(labels, certainty, generator=seeded(seed)) != labels
    for level, rate in {4: 0.1, 3: 0.2, 2: 0.3, 1: 0.4}.items():
        assert_rate(changed[certainty == level], rate)


@given(SEEDS, RATES)
def test_group_noise_moves_answers_at_its_rate(seed, rate):
    labels = random_labels(seed)
    result = noised("group", labels, rate, seed)
    changed = result.nan_to_num() != labels.nan_to_num()
    for group in (0, 1):
        answer = labels[:, group == GROUPS]
        movable = (answer == 1).any(1) & (answer == 0).any(1)
        moved = changed[:, group == GROUPS].any(1)
        assert_rate(moved[movable], rate)
        assert not moved[~movable].any()
        assert torch.equal(result[:, group == GROUPS].nansum(1), answer.nansum(1))
    assert_rate(changed[:, 5][~labels[:, 5].isnan()], rate)


def test_a_moved_answer_goes_to_any_other_member():
    labels = torch.tensor([1.0, 0, 0, 0]).repeat(9000, 1)
    result = swap_within_groups(labels, torch.zeros(4), 1, generator=seeded(0))
    assert result.mean(0).tolist() == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.02)


@given(KINDS, SEEDS, st.floats(0.2, 0.8))
def test_noise_is_seeded_and_keeps_its_input_and_unknowns(kind, seed, rate):
    labels = random_labels(seed, 200)
    first, again, other = (noised(kind, labels, rate, s) for s in (seed, seed, seed + 7))
    assert torch.equal(labels.nan_to_num(2), random_labels(seed, 200).nan_to_num(2))
    assert torch.equal(first.isnan(), labels.isnan())
    assert torch.equal(first.nan_to_num(), again.nan_to_num())
    assert not torch.equal(first.nan_to_num(), other.nan_to_num())


@given(KINDS, SEEDS, st.booleans())
def test_a_data_set_keeps_its_test_split_and_its_original(kind, seed, validation):
    data, pristine = (toy_birds(sizes=(48, 24, 24)) for _ in range(2))
    noisy = add_noise(data, 0.4, kind=kind, seed=seed, validation=validation)
    assert torch.equal(noisy.test.concepts, pristine.test.concepts)
    assert not torch.equal(noisy.train.concepts, pristine.train.concepts)
    assert torch.equal(noisy.val.concepts, pristine.val.concepts) != validation
    for name, split in data.splits.items():
        assert torch.equal(split.concepts, pristine.splits[name].concepts)


@pytest.mark.parametrize("rate", [-0.1, 1.1, math.nan])
@pytest.mark.parametrize("kind", ["uniform", "group"])
def test_a_rate_outside_the_unit_interval_is_refused(kind, rate):
    with pytest.raises(InputError, match="from 0 to 1"):
        noised(kind, random_labels(0), rate, 0)


def test_certainty_noise_needs_certainties(features):
    with pytest.raises(InputError, match="has none"):
        add_noise(features, kind="certainty")
    with pytest.raises(InputError, match="1, 2, 3 or 4"):
        flip_by_certainty(torch.ones(1, 2), torch.tensor([[4, 0]]), generator=seeded(0))


@pytest.mark.parametrize("on_zeros", [0.0, 0.1])
def test_one_sided_noise_has_a_rate_for_each_label(on_zeros):
    labels = torch.tensor([[0, 1, torch.nan]]).expand(20_000, 3)
    generator = torch.Generator().manual_seed(0)
    zeros, ones, unknown = flip_labels(labels, 0.4, on_zeros=on_zeros, generator=generator).mean(0)
    assert zeros.item() == pytest.approx(on_zeros, rel=0.1)
    assert ones.item() == pytest.approx(0.6, abs=0.01) and unknown.isnan()


def test_a_run_takes_one_sided_noise(features):
    noisy = run(features, noise=0.5, noise_kind="one_sided", epochs=1).data
    lost = features.train.concepts - noisy.train.concepts
    assert lost.min() == 0 and lost.mean().item() == pytest.approx(0.25, abs=0.03)
    assert torch.equal(noisy.test.concepts, features.test.concepts)
    both = add_noise(features, 0.3, kind="one_sided", on_zeros=0.3)
    assert torch.equal(both.train.concepts, add_noise(features, 0.3).train.concepts)
    with pytest.raises(InputError, match="Only the kind of noise 'one_sided'"):
        add_noise(features, 0.3, on_zeros=0.1)
    with pytest.raises(InputError, match="rate on 0s is a probability"):
        add_noise(features, 0.3, kind="one_sided", on_zeros=2)
