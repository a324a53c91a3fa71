import math
from dataclasses import replace

import pytest
import torch

from cpo_tutorial import InputError, intervention_curve, predict, run
from cpo_tutorial.interventions import correction_turns, intervene, random_corrections
from cpo_tutorial.metrics import task_accuracy

NAN = math.nan


def test_corrections_replace_probabilities_and_stop_their_gradient():
    probs = torch.tensor([[0.25, 0.5, 0.75]], requires_grad=True)
    result = intervene(probs, torch.tensor([[1, NAN, 0]]))
    result.sum().backward()
    assert result.tolist() == [[1, 0.5, 0]]
    assert probs.grad.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("whole_images", [False, True])
def test_randint_reveals_whole_columns_or_rows_at_its_rate(whole_images):
    generator = torch.Generator().manual_seed(0)
    labels = torch.ones(2000, 2000)
    shown = random_corrections(labels, 0.25, generator=generator, whole_images=whole_images) == 1
    assert shown.float().mean() == pytest.approx(0.25, abs=0.03)
    assert torch.equal(shown.all(int(whole_images)), shown.any(int(whole_images)))


def test_groups_take_turns_by_their_known_members():
    priority, groups = torch.tensor([[0.9, 0.1, 0.6, 0.6, 1.0]]), torch.tensor([0, 0, 1, 1, 2])
    known = torch.tensor([[True, True, True, True, False]])
    assert correction_turns(priority, known, groups, "amax").tolist() == [[0, 0, 1, 1, 2]]
    assert correction_turns(priority, known, groups, "mean").tolist() == [[1, 1, 0, 0, 2]]


def test_a_curve_matches_correcting_each_image_by_hand(features):
    model, test = run(features, epochs=10).model, features.test
    order = predict(model, test.inputs).uncertainty.argsort(dim=1, descending=True, stable=True)
    curve = intervention_curve(model, test, by="concept")
    assert curve["corrected"].tolist() == list(range(7))
    for count, accuracy in curve.itertuples(index=False):
        answers = torch.full_like(test.concepts, NAN)
        for row, chosen in enumerate(order[:, :count]):
            answers[row, chosen] = test.concepts[row, chosen]
        assert accuracy == task_accuracy(predict(model, test.inputs, answers)[1], test.classes)


def test_orders_share_their_ends_and_unknown_labels_correct_nothing(features):
    model = run(features, epochs=10).model
    uncertain, random, again = (
        intervention_curve(model, features.test, order=order)["task_accuracy"].tolist()
        for order in ("uncertain", "random", "random")
    )
    assert len(uncertain) == 4
    assert random == again != uncertain
    assert (uncertain[0], uncertain[-1]) == (random[0], random[-1])
    unknown = replace(features.test, concepts=features.test.concepts * NAN)
    assert intervention_curve(model, unknown)["task_accuracy"].isna().all()
    with pytest.raises(InputError, match="one for each input and concept"):
        predict(model, features.test.inputs, torch.ones(1, 6))


@pytest.mark.parametrize("rate", [25, -0.1, float("nan")])
def test_randints_rate_is_a_probability(rate):
    with pytest.raises(InputError, match="from 0 to 1"):
        random_corrections(torch.ones(2, 3), rate, generator=torch.Generator())
