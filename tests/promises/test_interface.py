"""A program that was written against the latest release keeps working."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
from interface import breaks, find, listed_names, snapshot

import cpo_tutorial

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "version_2/interface.json").read_text())
#: Each has its upgrade step in the changelog.
BROKEN_ON_PURPOSE = ["cpo_tutorial.recorded.results: tuning is gone"]


def test_every_released_name_signature_and_flag_stands():
    assert breaks(RELEASED, snapshot(RELEASED["names"])) == BROKEN_ON_PURPOSE
    reference = (HERE.parents[1] / "book/reference.md").read_text(encoding="utf-8")
    assert RELEASED["names"].keys() - listed_names(reference) == set()


def test_a_module_that_the_reference_names_is_the_home_of_its_code():
    for name in ("experiments.comparisons.compare", "reports.predictions.Explanation"):
        assert f"cpo_tutorial.{name}".startswith(find(f"cpo_tutorial.{name}").__module__)


def test_what_a_bare_import_reached_it_still_reaches():
    unreached = ("recorded", "reports", "scorecard", "views")  # These need their own import.
    names = [name for name in RELEASED["names"] if name.split(".")[1] not in unreached]
    code = "\n".join(["import cpo_tutorial", *sorted(names, key=lambda n: -n.count("."))])
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        (lambda path: None, "folder is gone"),
        (lambda folder, device: None, "device is new and required"),
        (lambda *, folder: None, "the order changed"),
        (None, "load_model: it is gone"),
    ],
)
def test_a_changed_signature_is_caught(monkeypatch, changed, fault):
    monkeypatch.setattr(cpo_tutorial, "load_model", changed)
    assert fault in "; ".join(breaks(RELEASED, snapshot(RELEASED["names"])))


def test_a_changed_flag_is_caught_and_an_optional_addition_is_not():
    now = copy.deepcopy(RELEASED)
    now["flags"]["train --new"] = now["flags"]["train --seed"]
    assert breaks(RELEASED, now) == []
    now["flags"]["train --noise"] = now["flags"]["train --seed"]
    assert breaks(RELEASED, now) == ["train --noise is gone or changed"]
