"""A soft label c weighs the two hard ones: the loss is c L(1) + (1 - c) L(0)."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from cpo_tutorial import InputError, Split, add_noise, evaluate, from_arrays, losses, predict, run
from cpo_tutorial.experiments.measures.gradients import gradients_under_noise
from cpo_tutorial.experiments.measures.memorisation import repeated
from cpo_tutorial.experiments.measures.uncertainty import fit_temperature
from cpo_tutorial.interventions import intervene, random_corrections
from cpo_tutorial.metrics import calibration_error, concept_auc
from cpo_tutorial.models import MODELS
from cpo_tutorial.noise import flip_labels

RIVALS = [losses.bce_loss, losses.smoothed_loss, losses.focal_loss, losses.gce_loss]
RIVALS += [partial(losses.forward_corrected_loss, flip_rate=0.2)]
LOGITS = torch.tensor([[2.0, -1.0, 0.5, 3.0]])
LABELS = torch.tensor([[0.8, 0.5, 0.0, torch.nan]])


def cpo(logits, labels, **options):
    return losses.cpo_loss(logits, labels, generator=torch.Generator().manual_seed(0), **options)


def value_and_gradient(loss, labels, **options):
    logits = LOGITS.clone().requires_grad_()
    value = loss(logits, labels, **options)
    value.backward()
    return torch.cat([value.detach()[None], logits.grad[0]])


@pytest.fixture
def soft(features):
    def soften(split):
        return replace(split, concepts=0.2 + 0.6 * split.concepts, soft_labels=True)

    return features.map_splits(soften)


def test_bce_has_the_true_gradient_and_not_that_of_a_soft_margin():
    found = value_and_gradient(losses.bce_loss, LABELS, soft_labels=True, reduction="sum")
    assert found[1].item() == pytest.approx(0.081, abs=0.001)  # The margin would give −0.139.


CPO = [partial(cpo, estimator=name, samples=20) for name in losses.ESTIMATORS]
CPO += [partial(each, beta=2.0, prior_logits=torch.tensor([1.0, 0, -1, 2])) for each in CPO]


@pytest.mark.parametrize("loss", [*RIVALS, *CPO])
def test_every_loss_weighs_its_two_hard_labels(loss):
    one, zero = (
        value_and_gradient(loss, 0 * LABELS + each, reduction="sum")[1:] for each in (1, 0)
    )
    share = LABELS.nan_to_num()[0]
    found = value_and_gradient(loss, LABELS, soft_labels=True, reduction="sum")
    torch.testing.assert_close(found[1:], share * one + (1 - share) * zero)
    one, zero = (loss(LOGITS, 0 * LABELS + each, reduction="none") for each in (1, 0))
    torch.testing.assert_close(found[0], (share * one + (1 - share) * zero).sum())
    hard = LABELS.round()
    assert torch.equal(loss(LOGITS, hard, soft_labels=True), loss(LOGITS, hard))
    with pytest.raises(InputError, match="soft_labels=True"):
        loss(LOGITS, LABELS)
    with pytest.raises(InputError, match="from 0 to 1"):
        loss(LOGITS, 2 * LABELS, soft_labels=True)


@pytest.mark.parametrize("estimator", ["gumbel", "sampled"])
def test_the_whole_set_weighs_every_hard_vector(estimator):
    loss = partial(cpo, estimator=estimator, whole_set=True, samples=40_000)
    chances = {(1, 1): 0.4, (1, 0): 0.4, (0, 1): 0.1, (0, 0): 0.1}
    exact = sum(
        chance * value_and_gradient(loss, torch.tensor([[*pair, 0, torch.nan]]))
        for pair, chance in chances.items()
    )
    found = value_and_gradient(loss, LABELS, soft_labels=True)
    torch.testing.assert_close(found, exact, atol=0.02, rtol=0)


@pytest.mark.parametrize(
    ("settings", "rest"),
    [
        ({"loss": "bce"}, 0.8),
        ({"loss": "smoothed", "smoothing": 0.5}, 0.65),
        ({"loss": "forward", "assumed_noise": 0.1}, 0.875),
        ({"estimator": "expected"}, 2 / 3),
        ({"estimator": "sampled", "samples": 8}, 2 / 3),
        ({"estimator": "gumbel", "samples": 8}, 0.621),
    ],
)
def test_a_run_settles_where_hard_labels_that_are_80_percent_ones_would(settings, rest):
    labels = torch.full((400, 12), 0.8)
    data = from_arrays(torch.ones(400, 1), labels, [0] * 400, soft_labels=True)
    model = run(data, epochs=1, batch_size=2, learning_rate=0.002, **settings).model
    probs = predict(model, torch.ones(1, 1)).concept_probs
    assert probs.mean().item() == pytest.approx(rest, abs=0.02)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_from_soft_labels(soft, model):
    result = run(soft, model=model, randint=0.5, epochs=3, batch_size=24, embedding_samples=2)
    assert result.metrics["task_accuracy"] > 0.4  # Chance is a sixth.
    assert result.metrics["concept_auc"] > 0.8 or model == "no_concepts"


def test_weights_and_the_class_prior_count_shares(soft):
    assert (
        run(soft, imbalance_weights=True, class_prior=True, epochs=3).metrics["concept_auc"] > 0.8
    )


def test_randint_shows_the_soft_label():
    shown = random_corrections(LABELS, 1.0, generator=torch.Generator())
    assert intervene(torch.ones(1, 4), shown)[0].tolist() == pytest.approx([0.8, 0.5, 0, 1])


def test_a_split_is_scored_on_its_rounded_labels_and_the_plain_functions_ask_for_those(
    soft, features
):
    model = run(features, epochs=1).model
    assert evaluate(model, soft.test) == evaluate(model, features.test)
    split = Split(LOGITS, LABELS, torch.tensor([0]), soft_labels=True)
    assert split.hardened().concepts.nan_to_num(-1).tolist() == [[1, -1, 0, -1]]
    noise = partial(flip_labels, rate=0.1, generator=torch.Generator())
    for function in (partial(concept_auc, LOGITS), partial(calibration_error, 0 * LOGITS), noise):
        with pytest.raises(InputError, match="Round them"):
            function(LABELS)


@pytest.mark.parametrize("kind", ["uniform", "group", "one_sided"])
def test_noise_turns_a_soft_label_over_where_it_would_flip_the_hard_one(soft, features, kind):
    ours, theirs = (add_noise(each, 0.3, kind=kind).train.concepts for each in (soft, features))
    assert not torch.equal(theirs, features.train.concepts)
    torch.testing.assert_close(ours, 0.2 + 0.6 * theirs)


def test_the_studies_take_soft_labels(soft, features):
    ours, theirs = (gradients_under_noise(each, 0.2, steps=1) for each in (soft, features))
    assert ours.equals(theirs)
    model = run(features, epochs=1).model
    ours, theirs = (repeated(model, add_noise(each, 0.2), each) for each in (soft, features))
    assert ours == theirs
    logits = torch.full((100, 10), 0.8).logit()
    assert fit_temperature(2 * logits, logits.sigmoid()) == pytest.approx(2, abs=0.02)
