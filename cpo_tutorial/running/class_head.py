"""Fitting a linear class head to its end, once the concepts are trained.

CPO's probabilities lie in a narrow band. So the head needs large weights and biases, which weight
decay and a few hundred steps do not give it, and a rare class is then never chosen. With the
concepts held still the problem is small and convex, and L-BFGS solves it.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from cpo_tutorial._support.minimise import minimise
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.evaluation import answers
from cpo_tutorial.interventions import intervene
from cpo_tutorial.models import ConceptModel

#: A small table's rows are repeated up to so many, each time with other concepts shown by RandInt.
LEAST_ROWS = 4000
#: RandInt draws one choice of concepts for a batch, so it is given batches of this size.
RANDINT_ROWS = 16
#: The weight of an L2 penalty on leaving the trained head, and the most steps of L-BFGS.
PENALTY, STEPS = 10, 40
#: How much of the classes' frequencies to give back to the head, from none of them to all.
PRIOR_SHARES = (0, 0.25, 0.5, 0.75, 1)
#: The most accuracy that is given up so that rare classes are found, or in a small split so
#: many rows, which may be mere luck.
ACCURACY_SLACK, LUCKY_ROWS = 0.02, 5


def refit_class_head(model: ConceptModel, data: ConceptData, randint: float, seed: int) -> None:
    """In place. Every class counts alike, as far as that costs little accuracy."""
    head, train = model.class_head, data.train
    assert isinstance(head, nn.Linear)
    probs, val_probs = (answers(model, s.inputs).concept_probs for s in (train, data.val))
    rows = torch.arange(len(train)).repeat(math.ceil(LEAST_ROWS / len(train)))
    lots = stream(seed, "class head")
    inputs = torch.cat(
        [
            intervene(probs[each], model.training_corrections(train.concepts[each], randint, lots))
            for each in rows.split(RANDINT_ROWS)
        ]
    )
    sizes = train.classes.bincount(minlength=model.classes).clamp(min=1).float()
    weight, bias = _balanced_fit(head, inputs, train.classes[rows], sizes)

    prior = (sizes / sizes.mean()).log()
    logits = linear(torch.cat([probs, val_probs]), weight, bias)
    classes = torch.cat([train.classes, data.val.classes])
    right = torch.stack([(logits + s * prior).argmax(1) == classes for s in PRIOR_SHARES])
    # The training rows flatter a head that favours rare classes, so validation must agree.
    share = PRIOR_SHARES[max(_first_enough(right), _first_enough(right[:, len(train) :]))]
    head.load_state_dict({"weight": weight, "bias": bias + share * prior})


def _first_enough(right: Tensor) -> int:
    """The first of the heads, ``(heads, rows)``, that is nearly as accurate as the best."""
    hits = right.sum(1)
    slack = max(ACCURACY_SLACK * right.shape[1], LUCKY_ROWS)
    return int((hits >= hits.max() - slack).nonzero()[0])


def _balanced_fit(
    head: nn.Linear, inputs: Tensor, classes: Tensor, sizes: Tensor
) -> tuple[Tensor, Tensor]:
    """The inputs are centred and scaled first, so that the width of their band has no say."""
    mean, scale = inputs.mean(0), inputs.std(0).mean().clamp(min=1e-6)
    scaled, start = (inputs - mean) / scale, head.weight.detach().cpu()
    trained = start * scale
    weight = trained.clone().requires_grad_()
    bias = (head.bias.detach().cpu() + start @ mean).requires_grad_()

    def cost() -> Tensor:
        misfit = cross_entropy(linear(scaled, weight, bias), classes, weight=1 / sizes)
        return misfit + PENALTY * (weight - trained).square().sum() / (2 * sizes.sum())

    minimise(cost, [weight, bias], STEPS)
    found = weight.detach() / scale
    return found, bias.detach() - found @ mean
