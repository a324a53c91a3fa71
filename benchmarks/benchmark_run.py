"""What a run of the benchmark costs beside a bare loop, and what the posterior adds.

Both sides do three values of λ on the packed birds with 0.2 flips, and score each on the test
split. Ours also validates after each epoch, calibrates, and writes its runs to disk.
"""

import cProfile
import math
import pstats
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import torch
from _timing import print_machine, race, report
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from cpo_tutorial import ConceptData, add_noise, recorded
from cpo_tutorial.data import cub_features
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.sweep import Runner

PATH, TRACK = recorded.experiment_path("benchmark"), "cub_flips_0.2"
RECIPE = recorded.recipe("benchmark", "CBM-BCE + RandInt")
SEEDS = count()  # A new one each time, or the audit would be remembered.
PARTS = {
    "training steps": "train_on",
    "validation": "validate",
    "calibration": "calibration_of",
    "test scores": "evaluate",
}


def bare_run(data: ConceptData, weight: float) -> None:
    hidden = [nn.Dropout(0.1), nn.Linear(128, 512), nn.ReLU(), nn.Dropout(0.6)]
    concepts, head = nn.Sequential(*hidden, nn.Linear(512, 112)), nn.Linear(112, 200)
    groups = [{"params": concepts.parameters()}, {"params": head.parameters(), "lr": 0.04}]
    optimizer = torch.optim.AdamW(groups, RECIPE["learning_rate"], weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, RECIPE["epochs"])
    train, (deviation, mean) = data.train, torch.std_mean(data.train.inputs, 0)
    inputs, batches = (train.inputs - mean) / deviation, math.ceil(len(train) / 128)
    for _ in range(RECIPE["epochs"]):
        for rows in torch.randperm(len(train)).tensor_split(batches):
            logits, labels = concepts(inputs[rows]), train.concepts[rows]
            shown = labels.where(torch.rand(112) < 0.15, logits.sigmoid())
            loss = cross_entropy(head(shown), train.classes[rows])
            optimizer.zero_grad()
            (loss + weight * binary_cross_entropy_with_logits(logits, labels)).backward()
            optimizer.step()
        schedule.step()
    with torch.no_grad():
        for split in (data.val, data.test):
            guesses = head(concepts.eval()((split.inputs - mean) / deviation).sigmoid()).argmax(1)
            (guesses == split.classes).float().mean().item()


def our_runs(method: str) -> None:
    plans = [p for p in read_experiment(PATH).plans if (p.method, p.track) == (method, TRACK)]
    seed = {"seed": next(SEEDS), "repair_validation": False, "refit_head": False}
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(PATH.parent, Path(folder), progress=False)
        runner.run("calibrated", [values | seed for values in plans[0].trials])


def main() -> None:
    data = add_noise(cub_features(), 0.2)
    rivals = {name: partial(our_runs, name) for name in ("CBM-BCE + RandInt", "Posterior")}
    times = race(rivals | {"bare": lambda: [bare_run(data, w) for w in (10, 2, 50)]}, rounds=2)
    print({name: f"{each / 3:.2f} s a run" for name, each in times.items()})
    report("ours / bare", times["CBM-BCE + RandInt"] / times["bare"], at_most=1.3)
    report("posterior / plain", times["Posterior"] / times["CBM-BCE + RandInt"], at_most=2)

    print_profile()
    print_machine()


def print_profile() -> None:
    (profile := cProfile.Profile()).runcall(our_runs, "CBM-BCE + RandInt")
    found = pstats.Stats(profile).stats.items()
    spent = {name: row[3] for (file, _, name), row in found if "cpo_tutorial" in file}
    print({part: f"{spent[name] / spent['compute']:.0%}" for part, name in PARTS.items()})


if __name__ == "__main__":
    main()
