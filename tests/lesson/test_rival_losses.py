"""CPO's rivals, the imbalance weights and the class prior, against their definitions."""

import pytest
import torch
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits
from torchvision.ops import sigmoid_focal_loss

from cpo_tutorial import InputError, Recipe, Split, losses, run
from cpo_tutorial.experiments.measures.memorisation import memorisation_history
from cpo_tutorial.losses import focal_loss, forward_corrected_loss, gce_loss, smoothed_loss
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.training.objective import Objective, class_prior_logits, imbalance_weights

Z = torch.linspace(-4, 4, 12, dtype=torch.float64).view(4, 3)
C = (torch.arange(12).view(4, 3) % 2).double()
RIVALS = ["smoothed", "focal", "gce", "forward"]


def test_each_loss_is_its_textbook_formula():
    s = Z.sigmoid()
    p = s.where(C == 1, 1 - s)
    for ours, theirs in [
        (smoothed_loss(Z, C, smoothing=0.2), binary_cross_entropy(s, 0.8 * C + 0.1)),
        (focal_loss(Z, C, focus=1.5), sigmoid_focal_loss(Z, C, -1, 1.5, "mean")),
        (gce_loss(Z, C, exponent=0.4), ((1 - p**0.4) / 0.4).mean()),
        (forward_corrected_loss(Z, C, flip_rate=0.3), binary_cross_entropy(0.4 * s + 0.3, C)),
        (forward_corrected_loss(Z, C, flip_rate=0), binary_cross_entropy(s, C)),
    ]:
        assert ours.item() == pytest.approx(theirs.item())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("name", RIVALS)
def test_extreme_logits_stay_finite_and_unknown_labels_are_left_out(name, dtype):
    loss = losses.LOSSES[name].bound(Recipe(), None, None)
    logits = torch.tensor([[-100, 100, -100, 100, 3]], dtype=dtype, requires_grad=True)
    labels = torch.tensor([[0, 0, 1, 1, torch.nan]])
    value = loss(logits, labels)
    value.backward()
    assert value.isfinite() and logits.grad.isfinite().all() and logits.grad[0, 4] == 0
    assert value.item() == pytest.approx(loss(logits[:, :4], labels[:, :4]).item())


def test_bad_options_are_named():
    with pytest.raises(InputError, match=r"below 0\.5"):
        forward_corrected_loss(Z, C, flip_rate=0.5)
    with pytest.raises(InputError, match="Only CPO has a prior"):
        Recipe(loss="bce", class_prior=True)


def test_counts_leave_out_unknown_labels():
    labels = torch.tensor([[1, 0], [0, 0], [0, torch.nan], [0, 0]])
    assert imbalance_weights(labels).tolist() == [3, 1]
    prior = class_prior_logits(Split(torch.ones(4, 1), labels, torch.tensor([0, 0, 1, 1])), 3)
    assert torch.allclose(prior.exp(), torch.tensor([[1, 1 / 3], [1 / 3, 1 / 2], [1, 1]]))


def test_imbalance_weights_multiply_each_concepts_whole_term(few_birds):
    given = {"loss": "bce", "imbalance_weights": True, "concept_weight": 1}
    source = resolve(few_birds, given)
    settings, data = source.settings, source.prepared
    objective = Objective("joint", new_model(data, settings).cpu(), settings, data, None)
    labels = data.train.concepts
    logits, weights = torch.linspace(-2, 2, labels.numel()).view_as(labels), 1 / labels.mean(0) - 1
    expected = binary_cross_entropy_with_logits(logits, labels, weights)
    assert objective.concept_term(logits, labels, None, None).item() == pytest.approx(expected)


def test_the_class_prior_sharpens_cpos_answers(features):
    def confidence(**options):
        model = run(features, estimator="expected", noise=0.3, epochs=30, **options).model
        return model.cpu()(features.test.inputs).concept_logits.abs().mean()

    assert confidence(class_prior=True) > 1.2 * confidence()


def test_a_model_that_learns_the_truth_repeats_few_flipped_labels(features):
    source = resolve(
        features,
        {"noise": 0.2, "epochs": 10, "loss": "bce", "randint": 0, "learning_rate": 0.02},
        None,
        False,
        False,
    )
    last = memorisation_history(source, source.settings).iloc[-1]
    assert last["flipped"] < 0.35 < 0.8 < last["unflipped"]
