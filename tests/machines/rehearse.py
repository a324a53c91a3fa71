"""Run notebooks on the stand-in GPU, in float16.

python tests/machines/rehearse.py --full --streams 1 2 -- notebooks/07_robustness.ipynb
"""

import argparse
import sys
from pathlib import Path

from rehearsal.runner import NOTEBOOKS, read, rehearse


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=NOTEBOOKS)
    parser.add_argument(
        "--full",
        action="store_true",
        help="train at full length, hold every assert, and print the numbers that each compared",
    )
    parser.add_argument(
        "--streams",
        type=int,
        nargs="+",
        default=[0],
        help="run once for each number; any but 0 gives training other batches and draws",
    )
    options = parser.parse_args()
    failed = False
    for path in options.notebooks:
        for streams in options.streams:
            outcome = rehearse(
                read(path), cut=not options.full, streams=streams, small=options.full
            )
            print(f"{path.name}, streams {streams}: {outcome.seconds:.0f} s, {outcome.totals}")
            for line in outcome.asserts if options.full else ():
                print("  holds ", line)
            for line in outcome.faults:
                print("  FAILED", line)
            sys.stdout.flush()
            failed |= bool(outcome.faults)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
