"""Average precision at finding flipped labels: our audit, and cleanlab. Needs CPO_DATA.

cleanlab ranks labels by out-of-fold probabilities. It gets them from logistic regression on the
same features, with or without the class, in five folds. The penalty, and the class's weight
beside the features, are those with the best log-loss on the noisy labels.
"""

from itertools import product

import numpy as np
import torch
from _timing import print_machine, report
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy, binary_cross_entropy_with_logits, one_hot

from cpo_tutorial._support.randomness import stream
from cpo_tutorial.audit import audit_labels
from cpo_tutorial.noise import flip_labels
from cpo_tutorial.running.inputs import resolve

CASES = {
    "CUB-50": (
        "cub",
        {
            "classes": 50,
            "labels": "percentages",
            "backbone": "resnet18.a1_in1k",
            "whole_image": False,
        },
        0.3,
    ),
    "individual birds": (
        "birds",
        {"individual": 0.2, "backbone": "resnet18.a1_in1k", "image_size": 128},
        0.2,
    ),
}
FOLDS, PENALTIES, CLASS_WEIGHTS = 5, (0.1, 1, 10), (1, 3)


def logistic(inputs: Tensor, labels: Tensor, penalty: float) -> tuple[Tensor, Tensor]:
    """Every concept's regression at once, which scikit-learn would do one by one."""
    weight = torch.zeros(inputs.shape[1], labels.shape[1], requires_grad=True)
    bias = torch.zeros(labels.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=30, history_size=10, line_search_fn="strong_wolfe"
    )

    def cost() -> Tensor:
        optimizer.zero_grad()
        loss = binary_cross_entropy_with_logits(inputs @ weight + bias, labels, reduction="sum")
        (total := loss + penalty * (weight**2).sum() / 2).backward()
        return total

    optimizer.step(cost)
    return weight.detach(), bias.detach()


def out_of_fold(inputs: Tensor, labels: Tensor, penalty: float) -> Tensor:
    folds = torch.randperm(len(labels), generator=stream(0, "folds")) % FOLDS
    probs = torch.zeros_like(labels)
    for fold in range(FOLDS):
        weight, bias = logistic(inputs[folds != fold], labels[folds != fold], penalty)
        probs[folds == fold] = (inputs[folds == fold] @ weight + bias).sigmoid()
    return probs


def cleanlab_suspicion(choices: list[Tensor], labels: Tensor) -> np.ndarray:
    tried = (out_of_fold(inputs, labels, each) for inputs, each in product(choices, PENALTIES))
    probs = min(tried, key=lambda each: binary_cross_entropy(each, labels)).flatten().numpy()
    given = labels.flatten().long().numpy()
    return -get_label_quality_scores(given, np.stack([1 - probs, probs], axis=1))


def main() -> None:
    for name, (source, settings, rate) in CASES.items():
        data = resolve(source, settings).prepared
        features, truth, classes = (
            torch.cat([getattr(data.train, part), getattr(data.val, part)])
            for part in ("inputs", "concepts", "classes")
        )
        labels = flip_labels(truth, rate, generator=stream(0, "noise"))
        scaled = (features - features.mean(0)) / features.std(0).clamp(min=1e-6) / 512**0.5
        with_class = [torch.cat([scaled, w * one_hot(classes)], dim=1) for w in CLASS_WEIGHTS]
        suspicion = {
            "ours": audit_labels(features, labels, classes).p_wrong.flatten().numpy(),
            "cleanlab": cleanlab_suspicion(with_class, labels),
            "cleanlab, no class": cleanlab_suspicion([scaled], labels),
        }
        flipped = (labels != truth).flatten().numpy()
        found = {who: average_precision_score(flipped, each) for who, each in suspicion.items()}
        print(f"{name}, {rate} flips:", {who: f"{each:.3f}" for who, each in found.items()})
        report(f"{name}, ours / cleanlab", found["ours"] / found["cleanlab"], at_least=1)
    print_machine()


if __name__ == "__main__":
    main()
