"""What our training loop costs beside a bare one, and beside that of ``pytorch-concepts``.

Each trains on CUB-50's cached features, by SGD with BCE in batches of 128, and validates after
each epoch. Ours alone also takes concept ROC-AUC and keeps its best weights. Needs CPO_DATA.
"""

import logging
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from io import StringIO

import pytorch_lightning
import torch
import torch_concepts
from _timing import print_machine, race, report
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, leaky_relu
from torch.utils.data import DataLoader
from torch_concepts.data.base import ConceptDataset

from cpo_tutorial import ConceptData, Split, recorded
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.running.settings import Settings
from cpo_tutorial.training.loop import Stage
from cpo_tutorial.training.objective import Objective

EPOCHS, BATCH, FEATURES, CONCEPTS, CLASSES = 20, 128, 512, 112, 50
SGD = {"lr": 0.01, "momentum": 0.9, "weight_decay": 4e-6}


class BareCBM(nn.Module):
    def __init__(self, hidden: bool) -> None:
        super().__init__()
        self.hidden = nn.Sequential(*[nn.Linear(FEATURES, 512), nn.ReLU()] * hidden)
        self.concepts, self.classes = nn.Linear(512, CONCEPTS), nn.Linear(CONCEPTS, CLASSES)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.concepts(self.hidden(features))
        return logits, self.classes(logits.sigmoid())


class BareCEM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.embed = nn.Linear(FEATURES, 512), nn.Linear(512, CONCEPTS * 32)
        self.score, self.classes = nn.Linear(32, 1), nn.Linear(CONCEPTS * 16, CLASSES)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        pairs = leaky_relu(self.embed(self.hidden(features).relu())).view(-1, CONCEPTS, 32)
        logits = self.score(pairs)
        probs = logits.sigmoid()
        mixed = probs * pairs[..., :16] + (1 - probs) * pairs[..., 16:]
        return logits[..., 0], self.classes(mixed.flatten(1))


def bare_loop(model: nn.Module, data: ConceptData) -> None:
    def loss(split: Split, rows: Tensor | slice) -> Tensor:
        logits, class_logits = model(split.inputs[rows])
        concepts = binary_cross_entropy_with_logits(logits, split.concepts[rows])
        return cross_entropy(class_logits, split.classes[rows]) + 10 * concepts

    optimizer = torch.optim.SGD(model.parameters(), **SGD)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(data.train)).split(BATCH):
            optimizer.zero_grad()
            loss(data.train, rows).backward()
            optimizer.step()
        with torch.no_grad():
            loss(data.val, slice(None)).item()


def products_alone(model: nn.Module, data: ConceptData) -> Callable[[], None]:
    """Only the matrix products of the same epochs, forwards and backwards."""
    layers = [each.weight.detach() for each in model.modules() if isinstance(each, nn.Linear)]

    def operands(rows: int) -> list[tuple[Tensor, Tensor]]:
        repeats = [rows * (CONCEPTS if len(weight) == 1 else 1) for weight in layers]
        return [(torch.rand(n, w.shape[1]), w) for n, w in zip(repeats, layers, strict=True)]

    steps = [operands(len(rows)) for rows in torch.arange(len(data.train)).split(BATCH)]
    validation = operands(len(data.val))

    def work() -> None:
        for _ in range(EPOCHS):
            for step in steps:
                for depth, (inputs, weight) in enumerate(step):
                    outputs = inputs @ weight.T
                    outputs.T @ inputs
                    if depth:
                        outputs @ weight
            for inputs, weight in validation:
                inputs @ weight.T

    return work


def our_loop(data: ConceptData, settings: Settings, linear: bool = False) -> None:
    model = new_model(data, settings).cpu()
    if linear:
        model.backbone = nn.Identity()
    Stage(Objective("joint", model, settings, data, None), seed=0).train(data)


def their_trainer(data: ConceptData) -> None:
    names = [*(f"c{number}" for number in range(CONCEPTS)), "class"]
    sizes = [1] * CONCEPTS + [CLASSES]
    annotations = torch_concepts.Annotations(labels=names, cardinalities=sizes)

    def loader(split: Split, shuffle: bool) -> DataLoader:
        labels = torch.cat([split.concepts, split.classes[:, None]], dim=1)
        rows = ConceptDataset(split.inputs, labels, annotations)
        return DataLoader(rows, BATCH, shuffle=shuffle, collate_fn=rows.collate)

    model = torch_concepts.nn.ConceptBottleneckModel(
        input_size=FEATURES,
        annotations=annotations,
        task_names=["class"],
        lightning=True,
        loss=torch_concepts.nn.ConceptLoss(
            binary=nn.BCEWithLogitsLoss(), categorical=nn.CrossEntropyLoss()
        ),
        optim_class=torch.optim.SGD,
        optim_kwargs=SGD,
    )
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        trainer = pytorch_lightning.Trainer(
            max_epochs=EPOCHS, accelerator="cpu", default_root_dir=folder
        )
        trainer.fit(model, loader(data.train, True), loader(data.val, False))


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    given = recorded.recipe("cub_default", "CBM-CPO") | {"loss": "bce", "randint": 0}
    given |= {"epochs": EPOCHS, "patience": EPOCHS, "learning_rate": SGD["lr"]}
    source = resolve("cub", given)
    settings, data = source.settings, source.prepared

    rivals = {
        "ours": lambda: our_loop(data, settings, linear=True),
        "bare": lambda: bare_loop(BareCBM(hidden=False), data),
        "theirs": lambda: their_trainer(data),
    }
    times = race(rivals, rounds=3)
    print({name: f"{1000 * each / EPOCHS:.1f} ms an epoch" for name, each in times.items()})
    report("linear CBM, pytorch-concepts / ours", times["theirs"] / times["ours"], at_least=5)

    for name, build in {"cbm": lambda: BareCBM(hidden=True), "cem": BareCEM}.items():
        rivals = {
            "ours": lambda name=name: our_loop(data, replace(settings, model=name)),
            "cpo": lambda name=name: our_loop(data, replace(settings, model=name, loss="cpo")),
            "bare": lambda build=build: bare_loop(build(), data),
            "products": products_alone(build(), data),
        }
        times = race(rivals, rounds=3)
        print({name: f"{1000 * each / EPOCHS:.1f} ms an epoch" for name, each in times.items()})
        report(f"{name}, ours / bare", times["ours"] / times["bare"], at_most=1.3)
        report(f"{name}, ours / matrix products", times["ours"] / times["products"], at_most=1.4)
        report(f"{name}, CPO / BCE", times["cpo"] / times["ours"], at_most=1.15)
    print_machine()


if __name__ == "__main__":
    main()
