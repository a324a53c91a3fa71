"""Train every method of every recipe for a GPU at a reduced size, to see that it learns.

The images are smaller and the epochs fewer. The network and the learning rates stay, since they
decide whether training diverges. The paper's recipes need hundreds of steps to show anything, so
their batches are a quarter of the size. A stopped run of this script goes on where it was.
"""

import argparse
from pathlib import Path
from typing import Any

from cpo_tutorial import recorded
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.results import write_results
from cpo_tutorial.experiments.sweep import Runner

SMALL = {"image_size": 64, "precision": "bfloat16"}
# Birds stand in for AwA2's 50 kinds of animal.
FIFTY_BIRDS = {"data": "cub", "labels": "paper", "classes": 50, "epochs": 8}
REDUCED: dict[str, dict[str, Any]] = {
    "colab_cub": {"epochs": 2},
    "colab_celeba": {"epochs": 4},
    "colab_awa2": FIFTY_BIRDS,
    "paper_cub": FIFTY_BIRDS | {"batch_size": 64},
    "paper_celeba": {"epochs": 4, "batch_size": 128},
    "paper_awa2": FIFTY_BIRDS | {"batch_size": 64},
}


def trial(name: str, method: str, runners: dict[str, Runner]) -> dict[str, Any]:
    settings = recorded.recipe(name, method) | SMALL | REDUCED[name]
    if name.startswith("paper") and method == "Coop-CBM":  # It diverges in smaller batches.
        settings |= {"batch_size": 4 * settings["batch_size"], "epochs": 2 * settings["epochs"]}
    (job,) = runners[settings["data"]].run("tune scores", [settings])
    row = {"recipe": name, "method": method, "data": settings["data"]}
    row |= {key: settings[key] for key in ("noise", "epochs", "batch_size")}
    if isinstance(job, Exception):
        return row | {"error": str(job)}
    return row | {"classes": len(job.source.loaded.class_names)} | job.saved()[0] | {"error": ""}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cub", required=True, help="the folder that holds CUB_200_2011")
    parser.add_argument("--celeba", required=True, help="a folder with some of CelebA's faces")
    parser.add_argument("--runs", type=Path, default="runs/recipes", help="for finished runs")
    given = parser.parse_args()
    roots = {"cub": given.cub, "celeba": given.celeba}
    runners = {
        data: Runner(Path(), given.runs, root, progress=False) for data, root in roots.items()
    }
    rows = []
    for name in REDUCED:
        plans = read_experiment(recorded.experiment_path(name)).plans
        for method in dict.fromkeys(plan.method for plan in plans):
            rows.append(trial(name, method, runners))
            print(rows[-1], flush=True)
    write_results(rows, Path("recipe_trials.csv"))


if __name__ == "__main__":
    main()
