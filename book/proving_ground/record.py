"""Try the defaults on the worlds that they were not designed on, and say which targets they meet.

It writes ``proving_ground.csv`` into the current folder, and carries on if it was stopped.
"""

import argparse
import json
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from label_trials import try_repair, try_review
from model_trials import try_model
from targets import tally
from worlds import world

from cpo_tutorial.experiments.results import read_results, write_results
from cpo_tutorial.running.provenance import provenance

#: The review takes ten audits, so it is tried on one world in so many.
REVIEW_ONE_IN = 3


def trial(seed: int) -> dict[str, Any]:
    made = world(seed)
    reviews = try_review(made) if seed % REVIEW_ONE_IN == 0 else {}
    return made.facts | try_model(made) | try_repair(made) | reviews


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=200, help="how many")
    parser.add_argument("--design", action="store_true", help="take the other half of the worlds")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    path = Path("design_worlds.csv" if given.design else "proving_ground.csv")
    kept = Path(f"{path}.unfinished")
    rows = [*map(json.loads, kept.read_text().splitlines())] if kept.exists() else []
    for seed in range(0 if given.design else 1, 2 * given.worlds, 2)[len(rows) :]:
        rows.append(trial(seed) | provenance())
        with kept.open("a") as file:
            file.write(pd.Series(rows[-1]).to_json() + "\n")
    write_results(rows, path)
    kept.unlink()
    print(tally(read_results(path)).to_string())


if __name__ == "__main__":
    main()
