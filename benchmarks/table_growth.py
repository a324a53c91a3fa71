"""Time and memory for reading and auditing a table, at a usual size and at ten times that.

Each figure is the median of three new processes. The audit is given made-up features, since a
backbone's time is plainly in proportion to the images.
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from _timing import print_machine, report

from cpo_tutorial.audit import audit_labels
from cpo_tutorial.data.tables.reader import read_table

ROWS, CONCEPTS, CLASSES, FEATURES = 3000, 50, 20, 512
ROUNDS = 3


def cost(task: str, rows: int, concepts: int = CONCEPTS) -> tuple[float, float]:
    """CPU seconds, and the growth of the process's peak memory in MB."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    classes = torch.arange(rows) % CLASSES
    truth = torch.rand(CLASSES, concepts)[classes] < 0.3
    labels = truth ^ (torch.rand(rows, concepts) < 0.2)
    features = torch.randn(rows, FEATURES) if task == "audit" else None
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "labels.csv").open("w") as file:
            print("image", "class", *range(concepts), sep=",", file=file)
            for row in range(rows if task == "read" else 0):
                Path(folder, f"{row}.jpg").touch()
                print(f"{row}.jpg", row % CLASSES, *labels[row].int().tolist(), sep=",", file=file)
        start, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        read_table(file.name) if task == "read" else audit_labels(features, labels, classes)
        growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
        return time.process_time() - start, growth / 1024


def main() -> None:
    for task in ("read", "audit"):
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            costs = list(pool.map(cost, [task] * 2 * ROUNDS, [ROWS, 10 * ROWS] * ROUNDS))
        small, large = np.median(costs[::2], 0), np.median(costs[1::2], 0)
        for what, usual, tenfold in zip(("seconds", "MB"), small, large, strict=True):
            print(f"{task}: {usual:.3g} and {tenfold:.3g} {what}")
            report(f"{task}, growth in {what}", tenfold / usual, at_most=12)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        seconds, growth = pool.submit(cost, "audit", 120_000, 112).result()
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    print(f"120,000 rows of 112 concepts: {seconds:.0f} s, {growth:.0f} MB, {peak:.0f} MB in all")
    report("that whole process, over 1,500 MB", peak / 1500, at_most=1)
    print_machine()


if __name__ == "__main__":
    main()
