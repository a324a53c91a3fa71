"""A program that was written against a release keeps working."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
from interface import breaks, listed_names, snapshot

import cpo_tutorial

HERE = Path(__file__).parent
RELEASES = {p.parent.name: json.loads(p.read_text()) for p in HERE.glob("version_*/interface.json")}
FIRST = RELEASES["version_1"]


@pytest.mark.parametrize("release", RELEASES)
def test_every_released_name_signature_and_flag_stands(release):
    released = RELEASES[release]
    assert breaks(released, snapshot(released["names"])) == []
    reference = (HERE.parents[1] / "book/reference.md").read_text(encoding="utf-8")
    assert released["names"].keys() - listed_names(reference) == set()


def test_what_a_bare_import_reached_it_still_reaches():
    unreached = ("recorded", "scorecard", "views")  # These have always needed their own import.
    names = [name for name in FIRST["names"] if name.split(".")[1] not in unreached]
    subprocess.run([sys.executable, "-c", "\n".join(["import cpo_tutorial", *names])], check=True)


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        (lambda path: None, "folder is gone"),
        (lambda folder="runs": None, "folder is gone or changed"),
        (lambda folder, device: None, "device is new and required"),
        (lambda *, folder: None, "the order changed"),
        (None, "load_model is gone"),
    ],
)
def test_a_changed_signature_is_caught(monkeypatch, changed, fault):
    monkeypatch.setattr(cpo_tutorial, "load_model", changed)
    assert fault in "; ".join(breaks(FIRST, snapshot(FIRST["names"])))


def test_a_changed_flag_is_caught_and_an_optional_addition_is_not():
    now = copy.deepcopy(FIRST)
    now["names"]["cpo_tutorial.run"]["parameters"].append(["new", "KEYWORD_ONLY", "0"])
    now["flags"]["train --new"] = now["flags"]["train --seed"]
    assert breaks(FIRST, now) == []
    now["flags"]["train --noise"]["default"] = 0.1
    assert breaks(FIRST, now) == ["train --noise is gone or changed"]
