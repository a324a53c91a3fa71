"""A default may change. What was stored is then neither taken for a new run, nor lost."""

import json
from pathlib import Path

import pandas as pd
import pytest
from folders import make_cub

from cpo_tutorial import InputError, Recipe, recorded, run, sweep
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.cli import main
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.measures import MEASURES
from cpo_tutorial.losses import LOSSES
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.settings import LOADER_SETTINGS, SETTINGS, Settings
from cpo_tutorial.storage.checkpoints import Checkpoint
from cpo_tutorial.storage.settings import ABSENT

STUDY = '[settings]\ndata = "cub"\nbackbone = "cnn"\nepochs = 2\n'


@pytest.fixture
def change(monkeypatch):
    """As if the source had been edited."""

    def edit(name, value):
        monkeypatch.setitem(Settings.__init__.__kwdefaults__, name, value)
        monkeypatch.setattr(SETTINGS[name], "default", value)
        monkeypatch.setattr(Settings, name, value)

    return edit


def test_a_stored_sweep_is_neither_reused_for_a_new_default_nor_lost(tmp_path, change):
    root = make_cub(tmp_path / "data")
    Path("study.toml").write_text(STUDY)
    before = sweep("study.toml", "out", root=root)
    (stored,) = Path("out/runs").iterdir()
    change("learning_rate", 1e-5)
    with pytest.warns(Notice) as said:
        after = sweep("study.toml", "out", root=root)
    assert "state learning_rate = 0.02" in str(said[0].message)
    assert after["learning_rate"].item() == 1e-5
    assert after["concept_auc"].item() != before["concept_auc"].item()
    assert recorded.read_results("out/study.earlier-1.csv")["learning_rate"].item() == 0.02

    Path("study.toml").write_text(STUDY + "learning_rate = 0.02\n")
    written = stored.stat().st_mtime_ns
    with pytest.warns(Notice, match="earlier"):
        pd.testing.assert_frame_equal(sweep("study.toml", "out", root=root), before)
    assert len([*Path("out/runs").iterdir()]) == 2 and stored.stat().st_mtime_ns == written


def test_a_stopped_run_resumes_with_the_settings_that_it_stored(few_birds, change, monkeypatch):
    alone, write = run(few_birds, epochs=3), Checkpoint.write
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "write", lambda *a: write(*a) or 1 / 0)
        run(few_birds, epochs=3, out="out")
    change("randint", 0.9)
    for what_happens in ("Resuming", "had finished"):
        with pytest.warns(Notice) as said:
            again = run(few_birds, epochs=3, out="out")
        assert "randint=0.25" in str(said[0].message) and what_happens in str(said[1].message)
        pd.testing.assert_frame_equal(again.history, alone.history)
    assert recorded.read_results("out")["randint"].item() == 0.25
    assert run(few_birds, epochs=1).settings.randint == 0.9
    with pytest.raises(InputError, match=r"randint was 0\.25"):
        run(few_birds, epochs=3, randint=0.9, out="out")


def test_a_setting_that_was_given_is_not_taken_over_in_silence(few_birds):
    run(few_birds, epochs=1, loss="bce", out="out")
    with pytest.raises(InputError, match="loss was 'bce'"):
        run(few_birds, epochs=1, out="out")


def test_a_run_stores_every_setting_resolved():
    assert main(["train", "--classes", "2", "--epochs", "1", "--out", "out"]) == 0
    stored = json.loads(Path("out/settings.json").read_text())
    assert stored.keys() == {"format_version", *SETTINGS} and stored["image_size"] == 64


def test_every_setting_has_a_meaning_in_files_that_lack_it():
    assert ABSENT.keys() == SETTINGS.keys()


@pytest.mark.parametrize("path", sorted(recorded.FOLDER.rglob("*.toml")), ids=lambda p: p.stem)
def test_a_recorded_experiment_takes_no_default(path):
    # These say what is asked, and their defaults are "nothing", not advice.
    asked = {"data", *LOADER_SETTINGS, "hidden_groups", "noise", "noise_kind", "noise_on_zeros"}
    asked |= {"seed", "repair_kind", "repair_validation", "finetune", "pretrained", "last_stage"}
    if path.stem == "benchmark_pilot":  # It follows each learning rate that the pilot tries.
        asked.add("class_rate_factor")
    study = read_experiment(path)
    table = recorded.results(path.stem) if path.parent == recorded.FOLDER else pd.DataFrame()
    is_as_it_ran = "hardware" in table and table["hardware"].str.contains("H100").all()
    for plan in study.plans:
        given = plan.settings | next(iter(plan.candidates), {})
        chosen = make_settings(**given)
        others = [loss for name, loss in LOSSES.items() if name != chosen.loss]
        matters = dict.fromkeys((n for loss in others for n in loss.options.values()), False) | {
            "class_prior": LOSSES[chosen.loss].is_preference,
            "auxiliary_weight": chosen.model == "coop",
            "embedding_samples": "probcbm" in chosen.model,
            **dict.fromkeys(["rotation", "gentle_crops"], chosen.augment),
            "start_frozen": chosen.finetune,
            "bfloat16_features": chosen.begins_frozen and chosen.backbone != "features",
            **dict.fromkeys(["soft_repair", "bounded_repair"], chosen.repair),
            "image_size": chosen.backbone != "features",
            "whole_image": chosen.backbone != "features",
            "keep_classifier": chosen.finetune and chosen.model == "cem",
            **dict.fromkeys(["standardise", "dropout", "feature_dropout"], chosen.frozen),
        }
        left = SETTINGS.keys() - given.keys() - asked - MEASURES[study.measure].ignores
        if is_as_it_ran:  # It cannot pin a later setting. test_recorded.py holds those to ABSENT.
            left &= {*table.columns}
        assert [name for name in left if matters.get(name, True)] == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epochs": 2.5}, "epochs must be a whole number from 1 up, not 2.5"),
        ({"augment": "no"}, "augment must be true or false, not 'no'"),
        ({"batch_size": True}, "whole number"),
        ({"learning_rate": "0.1"}, "finite number above 0"),
        ({"concept_weight": float("nan")}, "0 or more"),
        ({"optimizer": "adamw"}, "Did you mean 'adam'"),
        ({"loss": None}, "loss must be text"),
    ],
)
def test_a_setting_is_checked_by_its_type(settings, message):
    with pytest.raises(InputError, match=message):
        Recipe(**settings)
