"""From files to a report, with a processor's bfloat16 and without it. Needs CPO_DATA."""

import os
import tempfile
import time
from pathlib import Path

import pandas as pd
import torch
from _timing import print_machine, report

from cpo_tutorial import run
from cpo_tutorial._support.devices import is_cpu_with_bfloat16

CUB_50 = {"data": "cub", "classes": 50, "labels": "paper", "progress": False}
SCORES = ["task_accuracy", "concept_auc"]


def timed(bfloat16: bool) -> tuple[float, pd.DataFrame]:
    """The seconds of a first run with its report, and the scores of five seeds."""
    settings = CUB_50 | {"bfloat16_features": bfloat16}
    with tempfile.TemporaryDirectory() as os.environ["CPO_CACHE"]:
        start = time.process_time()
        first = run(**settings, out=Path(os.environ["CPO_CACHE"], "run"))
        seconds = time.process_time() - start
        runs = [first, *(run(**settings, seed=seed) for seed in range(1, 5))]
    return seconds, pd.DataFrame(each.metrics for each in runs)[SCORES]


def main() -> None:
    os.environ["CPO_DEVICE"] = "cpu"
    torch.set_num_threads(1)
    (fast, rounded), (slow, exact) = timed(bfloat16=True), timed(bfloat16=False)
    print(f"{fast:.0f} s with bfloat16, and {slow:.0f} s without")
    report("from files to a report, float32 / bfloat16", slow / fast, at_least=2.5)
    for name, gap in ((rounded.mean() - exact.mean()).abs() / exact.std()).items():
        report(f"gap in {name} / deviation over seeds", gap, at_most=1)
    print_machine()


if __name__ == "__main__":
    if is_cpu_with_bfloat16(torch.device("cpu")):
        main()
    else:
        print("This processor has no bfloat16, so there is nothing to gain or to measure.")
