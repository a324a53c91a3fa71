"""Training with its report, beside the features of the same 2,500 blood cells. Needs CPO_DATA."""

import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from _timing import print_machine, report

from cpo_tutorial import load_table, run
from cpo_tutorial.running.inputs import resolve

COLUMNS = {"image_column": "path", "class_column": "label", "ignore_columns": ["img_name"]}


def main() -> None:
    torch.set_num_threads(1)
    data, lots = load_table(Path(os.environ["CPO_DATA"], "wbcatt"), **COLUMNS), torch.Generator()
    few = {
        name: split.take(torch.randperm(len(split), generator=lots)[:count])
        for (name, split), count in zip(data.splits.items(), (1750, 250, 500), strict=True)
    }
    data = replace(data, **few)
    with tempfile.TemporaryDirectory() as os.environ["CPO_CACHE"]:
        start = time.process_time()
        _ = resolve(data, {}).prepared
        features = time.process_time() - start
        run(data, out=Path(os.environ["CPO_CACHE"], "run"), progress=False)
        training = time.process_time() - start - features
    print(f"features take {features:.0f} s, and training with its report {training:.1f} s")
    report("training and report / features", training / features, at_most=1)
    print_machine()


if __name__ == "__main__":
    main()
