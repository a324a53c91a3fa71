import math
import subprocess
import sys

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from cpo_tutorial import InputError, bce_loss, cpo_loss

MARGINS = torch.tensor([-4.0, -2, -1, 0, 1, 2, 4])
SQUARED = [-0.964, -0.776, -0.534, -0.250, -0.072, -0.014, -0.000]
MEAN_GRADIENTS = {
    "bce": [-0.982, -0.881, -0.731, -0.500, -0.269, -0.119, -0.018],
    "sampled": SQUARED,
    "expected": SQUARED,
    "gumbel": [-1.118, -0.959, -0.634, -0.250, -0.008, 0.082, 0.075],
}
VARIANTS = [
    {"estimator": "bce"},
    {"estimator": "gumbel"},
    {"estimator": "sampled", "samples": 3},
    {"estimator": "expected", "beta": 4.0},
    {"estimator": "gumbel", "whole_set": True},
    {"estimator": "sampled", "whole_set": True, "prior_logits": torch.tensor(-100.0)},
]


def loss(logits, labels, estimator, **options):
    if estimator == "bce":
        return bce_loss(logits, labels, **options)
    generator = torch.Generator().manual_seed(0)
    return cpo_loss(logits, labels, estimator=estimator, generator=generator, **options)


def mean_gradient(logits, label, estimator, draws=400_000, **options):
    z = logits.repeat(draws, 1).requires_grad_()
    loss(z, torch.full_like(z, label), estimator, reduction="sum", **options).backward()
    return z.grad.mean(0)


def assert_rests_at(logit, q, estimator, within, **options):
    around = torch.tensor([logit - within, logit + within])
    ones, zeros = (mean_gradient(around, label, estimator, **options) for label in (1, 0))
    below, above = q * ones + (1 - q) * zeros
    assert below < 0 < above


def logit(p):
    return math.log(p / (1 - p))


@pytest.mark.parametrize("estimator", MEAN_GRADIENTS)
@pytest.mark.parametrize("label", [0, 1])
def test_mean_gradient_in_the_margin(estimator, label):
    sign = 2 * label - 1
    measured = sign * mean_gradient(sign * MARGINS, label, estimator)
    assert measured.tolist() == pytest.approx(MEAN_GRADIENTS[estimator], abs=0.005)


@pytest.mark.parametrize("q", [0.3, 0.7, 0.9])
def test_bce_rests_at_q_and_cpo_at_half_its_logit(q):
    assert_rests_at(logit(q), q, "bce", 0.001, draws=1)
    assert_rests_at(logit(q) / 2, q, "expected", 0.001, draws=1)
    assert_rests_at(logit(q) / 2, q, "sampled", 0.01)


@pytest.mark.parametrize(("q", "p"), [(0.7, 0.577), (0.8, 0.621), (0.9, 0.672), (1, 0.742)])
def test_where_gumbel_rests(q, p):
    assert_rests_at(logit(p), q, "gumbel", 0.015)


@pytest.mark.parametrize(("q", "beta", "prior"), [(0.8, 1, -2), (0.6, 0.3, 1), (0.1, 3, 0.5)])
@pytest.mark.parametrize("estimator", ["sampled", "expected"])
def test_a_prior_gives_a_weighted_mean_of_log_odds(q, beta, prior, estimator):
    rest = (logit(q) + beta * prior) / (1 + beta)
    assert_rests_at(rest, q, estimator, 0.02, beta=beta, prior_logits=torch.tensor(float(prior)))


def test_the_value_is_least_short_of_certainty():
    p = torch.linspace(0.5, 0.99, 491)[None]
    values = loss(p.logit(), torch.ones_like(p), "expected", reduction="none")
    assert p[0, values.argmin()].item() == pytest.approx(0.727, abs=0.001)


@pytest.mark.parametrize("estimator", ["gumbel", "sampled"])
def test_many_samples_give_the_expected_value(estimator):
    z, c = MARGINS[None], torch.ones(1, 7)
    options = {"beta": 0.5, "prior_logits": MARGINS.flip(0), "reduction": "none"}
    drawn = loss(z, c, estimator, samples=100_000, **options)
    assert torch.allclose(drawn, loss(z, c, "expected", **options), atol=0.01)


def test_the_whole_set_reading_matches_enumeration():
    z, c, z0 = torch.tensor([[0.5, -1, 2], [1, 1, 0], [0.3, 0, -1]])
    sets = torch.cartesian_prod(*[torch.tensor([0.0, 1])] * 3)

    def log_prob(concepts, logits):
        return logsigmoid((2 * concepts - 1) * logits).sum(-1)

    ratios = log_prob(c, z) - log_prob(c, z0) - log_prob(sets, z) + log_prob(sets, z0)
    exact = -(log_prob(sets, z).exp() * logsigmoid(2 * ratios)).sum()
    options = {"whole_set": True, "beta": 2, "prior_logits": z0, "samples": 200_000}
    assert loss(z[None], c[None], "sampled", **options).item() == pytest.approx(
        exact.item(), rel=0.01
    )


def test_bce_is_torchs():
    labels = (MARGINS[None] % 2 == 0).float()
    ours, torchs = (f(MARGINS[None], labels) for f in (bce_loss, binary_cross_entropy_with_logits))
    assert ours.item() == pytest.approx(torchs.item())


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_extreme_logits_stay_finite(variant, dtype):
    z = torch.tensor([100, -100, 100, -100], dtype=dtype).repeat(500, 1).requires_grad_()
    labels = torch.tensor([1, 1, 0, 0], dtype=dtype).repeat(500, 1)
    value = loss(z, labels, reduction="sum", **variant)
    value.backward()
    assert value.isfinite()
    assert z.grad.isfinite().all()
    assert (z.grad[:, 1] < 0).all()


@pytest.mark.parametrize("variant", VARIANTS)
def test_unknown_labels_have_no_say(variant):
    labels = torch.tensor([[1, math.nan, 0], [math.nan] * 3])
    z = torch.tensor([[0.3, 5, 1], [1, 2, 3]], requires_grad=True)
    value = loss(z, labels, **variant)
    value.backward()
    assert (z.grad[labels.isnan()] == 0).all()
    assert value == loss(z.where(~labels.isnan(), math.nan), labels, **variant)
    known = 1 if variant.get("whole_set") else 2
    assert value == loss(z, labels, reduction="sum", **variant) / known
    assert loss(z, torch.full_like(z, math.nan), **variant) == 0


def test_the_prior_gets_no_gradient_and_the_global_generator_is_left_alone():
    z, prior = (torch.zeros(4, 3, requires_grad=True) for _ in range(2))
    state = torch.get_rng_state()
    loss(z, torch.ones(4, 3, dtype=torch.bool), "gumbel", prior_logits=prior).backward()
    assert prior.grad is None
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": torch.ones(2, 4)}, r"logits \(2, 3\) and labels \(2, 4\)"),
        ({"logits": torch.ones(3), "labels": torch.ones(3)}, r"\(batch, concepts\)"),
        ({"labels": -torch.ones(2, 3)}, r"0, 1 or NaN.*\(0, 0\) is -1"),
        ({"labels": torch.full((2, 3), 0.5)}, "is 0.5"),
        ({"estimator": "gumble"}, "Did you mean 'gumbel'"),
        ({"reduction": "avg"}, "mean, sum, none"),
        ({"beta": 0}, "beta must be"),
        ({"samples": 0}, "samples must be"),
        ({"estimator": "expected", "whole_set": True}, "2\\^k"),
        ({"prior_logits": torch.ones(2)}, "does not fit"),
        ({"prior_logits": torch.tensor(math.inf)}, "finite"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        cpo_loss(**{"logits": torch.zeros(2, 3), "labels": torch.ones(2, 3)} | change)


def test_importing_the_losses_loads_no_plotting():
    heavy = "{'matplotlib', 'plotly', 'IPython', 'ipywidgets', 'anywidget', 'timm'}"
    code = f"import sys, cpo_tutorial.losses; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_labels_that_are_no_tensor_are_named():
    with pytest.raises(InputError, match="labels must be a tensor"):
        cpo_loss(torch.zeros(1, 2), torch.ones(1, 2).numpy())
