"""CPO's extra time over BCE, timed alone, as a share of a ResNet's training step.

The step is ResNet-18's at 128 pixels, the cheapest that the book fine-tunes on photographs.
"""

from collections.abc import Callable

import torch
from _timing import print_machine, race, report
from torch import Tensor

from cpo_tutorial import ConceptData, Recipe, Split, bce_loss, cpo_loss
from cpo_tutorial.data.dataset import Batch
from cpo_tutorial.models import Architecture, build_model
from cpo_tutorial.training.loop import Stage
from cpo_tutorial.training.objective import Objective

BATCH, CONCEPTS, CLASSES, SIZE, REPEATS = 32, 112, 200, 128, 100


def main() -> None:
    images = torch.randint(256, (BATCH, 3, SIZE, SIZE), dtype=torch.uint8)
    labels = torch.randint(2, (BATCH, CONCEPTS)).float()
    batch = Batch(images, labels, torch.randint(CLASSES, (BATCH,)))
    concepts, classes = (tuple(map(str, range(count))) for count in (CONCEPTS, CLASSES))
    model = build_model(Architecture("cbm", concepts, classes, "resnet18", SIZE), pretrained=False)
    data = ConceptData("batch", *[Split(*batch)] * 3, concepts, classes)
    stage = Stage(Objective("joint", model, Recipe(loss="bce"), data, None), 0)
    logits = torch.randn(BATCH, CONCEPTS, requires_grad=True)

    def passes(loss: Callable[..., Tensor]) -> None:
        for _ in range(REPEATS):
            loss(logits, labels, check_values=False).backward()

    rivals = {
        "step": lambda: stage.step(batch),
        "bce": lambda: passes(bce_loss),
        "cpo": lambda: passes(cpo_loss),
    }
    times = race(rivals, rounds=3)
    extra = (times["cpo"] - times["bce"]) / REPEATS
    print(f"a step takes {1000 * times['step']:.0f} ms, and CPO adds {1000 * extra:.2f} ms")
    report("CPO's extra time, % of a step", 100 * extra / times["step"], at_most=1)
    print_machine()


if __name__ == "__main__":
    main()
