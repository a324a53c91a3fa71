"""Run a notebook in a fresh kernel, and collect what went wrong."""

import os
import re
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from rehearsal import NOTE

MACHINES = Path(__file__).parents[1]
ROOT = MACHINES.parents[1]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@dataclass
class Outcome:
    """Cells are counted from 0. ``totals`` counts steps, widget answers and GPU operations."""

    seconds: float
    faults: list[str] = field(default_factory=list)
    asserts: list[str] = field(default_factory=list)
    printed: list[str] = field(default_factory=list)
    totals: dict[str, int] = field(default_factory=dict)


def read(path):
    return nbformat.read(path, as_version=4)


def rehearse(notebook, *, stand_in=True, cut=True, streams=0, small=False):
    """Run every cell, whatever the ones before it did, and then use every widget.

    Args:
        stand_in: If not, the package takes whatever device the machine has.
        cut: Whether each fit on the GPU stops after two steps. Once one has, scores mean
            nothing, so an assert is still computed but may be false.
        streams: Any number but 0 gives training other batches and other draws.
        small: Whether chapter 11 takes its small case. Or else it gets a tiny CUB.
    """
    options = {"stand_in": stand_in, "cut": cut, "streams": streams, "small": small}
    first = new_code_cell(f"__import__('rehearsal.kernel').kernel.prepare(**{options})")
    last = new_code_cell("__import__('rehearsal.kernel').kernel.finish()")
    cells = nbformat.from_dict([first, *notebook.cells, last])
    whole = nbformat.v4.new_notebook(cells=cells)
    start = time.perf_counter()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        paths = [
            str(MACHINES),
            str(MACHINES.parent),
            *os.environ.get("PYTHONPATH", "").split(os.pathsep),
        ]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "CPO_CACHE": scratch,
            "CPO_DATA": "",
            "CPO_SMALL": "1" if small else "",
            "TQDM_DISABLE": "1",
        }
        client = NotebookClient(whole, timeout=1800, allow_errors=True, store_widget_state=False)
        client.execute(cwd=scratch, env=environment)

    outcome = Outcome(time.perf_counter() - start)
    places = ["setting up", *(f"cell {n}" for n in range(len(notebook.cells))), "the widgets"]
    for place, cell in zip(places, whole.cells, strict=True):
        for output in cell.get("outputs", []):
            note = output.get("data", {}).get(NOTE, {})
            outcome.totals |= note.get("totals", {})
            if output.output_type == "error":
                outcome.faults.append(f"{place}: {described(output)}")
            elif output.get("name") == "stdout":
                outcome.printed.append(output.text)
            elif "assert" in note:
                line = f"{place}: assert {note['assert']}  [{', '.join(note['values'])}]"
                (outcome.asserts if note["passes"] else outcome.faults).append(line)
    return outcome


def described(error):
    """The message, and the lines of the package that led to it."""
    trace = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(error.traceback))
    lines = re.findall(r"cpo_tutorial[/\\]\S+\.py:\d+", trace)
    return " ← ".join([f"{error.ename}: {error.evalue}", *reversed(lines)])
