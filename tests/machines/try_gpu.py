"""Try the package and the book on this machine's GPU, and print a table to send us.

It runs the GPU tests, times the recipes for CUB on drawn birds, and runs every notebook at full
length, with chapter 11 in its small case. It downloads no data set.
"""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd
from rehearsal.runner import MACHINES, NOTEBOOKS, read, rehearse

from cpo_tutorial import estimate_time, recorded, run, toy_birds
from cpo_tutorial._support.devices import best_device, compute_type
from cpo_tutorial.data.images import save_images
from cpo_tutorial.running.provenance import provenance

RECIPES = [("colab_cub", "CBM-CPO"), ("paper_cub", "CBM-CPO"), ("paper_cub", "ProbCBM")]


class Failed(Exception):
    pass


def gpu_tests():
    tests = [MACHINES / "test_gpus.py", "-q", "--tb=short", "-k", f"real_{best_device().type}"]
    done = subprocess.run([sys.executable, "-m", "pytest", *tests], capture_output=True, text=True)
    summary = (done.stdout.strip() or done.stderr.strip()).splitlines()[-1]
    if done.returncode or "passed" not in summary:
        raise Failed(f"{summary}\n{done.stdout}{done.stderr}")
    return summary


def toy_run():
    return f"task accuracy {run(progress=False).metrics['task_accuracy']:.2f}"


def speed(name, method, **changes):
    """From random weights, with CUB's one validation image to every four for training."""
    settings = recorded.recipe(name, method) | {"pretrained": False, "progress": False} | changes
    settings = {name: value for name, value in settings.items() if name not in ("labels", "boxes")}
    count = 4 * settings["batch_size"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:

        def as_files(split):
            folder = Path(tempfile.mkdtemp(dir=scratch), "images")
            return replace(split, inputs=save_images(split.inputs, folder, ".jpg"))

        settings["data"] = toy_birds(sizes=(count, count // 4, 1)).map_splits(as_files)
        with patch.dict(os.environ, CPO_CACHE=scratch):
            return f"{count / estimate_time(**settings).epoch_seconds:.0f} training images a second"


def notebook(path):
    outcome = rehearse(read(path), stand_in=False, cut=False, small=True)
    if outcome.faults:
        raise Failed("\n".join(outcome.faults))
    return f"{len(outcome.asserts)} asserts hold"


def report(checks):
    """Run each check, whatever became of the others. Returns whether all passed."""
    rows = []
    for name, check in checks.items():
        print(f"{name} ...", flush=True)
        start = time.perf_counter()
        try:
            result = check()
        except Exception as error:
            print(f"{type(error).__name__}: {error}")
            result = "FAILED: " + str(error).partition("\n")[0][:60]
        rows.append(
            {"check": name, "seconds": round(time.perf_counter() - start), "result": result}
        )
    device = best_device()
    machine = provenance() | {
        "precision": compute_type("auto", device),
        "system": f"{platform.system()}, {os.cpu_count()} cores",
        "python": platform.python_version(),
    }
    print("\n" + "\n".join(f"{name}: {value}" for name, value in machine.items()))
    print("\n" + pd.DataFrame(rows).to_string(index=False))
    return not any(row["result"].startswith("FAILED") for row in rows)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-notebooks", action="store_true", help="only the tests and timings")
    options = parser.parse_args(argv)
    if best_device().type == "cpu":
        return "torch finds no GPU, or CPO_DEVICE is cpu. On Colab, change the runtime type."
    checks = {"GPU tests": gpu_tests}
    # These come first, since the timings leave this process holding the GPU's memory.
    for path in [] if options.no_notebooks else NOTEBOOKS:
        checks[path.stem] = partial(notebook, path)
    checks["toy birds"] = toy_run
    checks |= {f"{name}, {method}": partial(speed, name, method) for name, method in RECIPES}
    return 0 if report(checks) else 1


if __name__ == "__main__":
    sys.exit(main())
