"""A slice of the proving ground, from the half that the defaults are designed on."""

import importlib
from pathlib import Path

import pandas as pd
import pytest

from cpo_tutorial import recorded

FOLDER = Path(__file__).parents[2] / "book" / "proving_ground"
#: Blood cells with a rare class, a conjunction under flips, and patients with clean labels.
SEEDS = (0, 6, 32)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_defaults_meet_their_targets_on_a_few_worlds(script):
    found = script("targets").tally(pd.DataFrame(map(script("record").trial, SEEDS)))
    assert (found["of"] > 0).all()
    is_interval = found.index.str.contains("interval")
    exact = found[~is_interval].dropna()
    assert exact["met"].tolist() == exact["of"].tolist()
    assert found["met"][is_interval].sum() >= 0.85 * found["of"][is_interval].sum()


def test_a_seed_decides_its_world(script):
    one, same, other = (script("worlds").world(seed) for seed in (6, 6, 8))
    assert one.given.identity() == same.given.identity() != other.given.identity()


def target_rows(table):
    for name, row in table.iterrows():
        yield f"| {name} | {row.met:.0f} of {row.of:.0f} |"


def test_the_books_figures_are_the_recorded_ones(script):
    worlds = recorded.read_results(recorded.FOLDER / "proving_ground.csv")
    page = (FOLDER.parent / "results.md").read_text(encoding="utf-8")
    assert (worlds["world"] % 2 == 1).all()
    assert "\n".join(target_rows(script("targets").tally(worlds))) in page
    assert f"only {worlds['all_clear'].sum()} of the {len(worlds)} worlds" in page
    for score in ("worst_recall", "worst_auc"):
        ours, plain = worlds[[score, f"{score}_plain"]].mean()
        assert f"{ours:.2f}, against {plain:.2f}" in " ".join(page.split())
