"""A model says when an input is unlike its training set, and does not give that set away."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import normalize

import cpo_tutorial as cpo
from cpo_tutorial.cli import main
from cpo_tutorial.data import wbcatt_features
from cpo_tutorial.data.images import save_images
from cpo_tutorial.recorded.checkpoints import toy_models

NOISE = torch.randint(256, (12, 3, 64, 64), generator=torch.Generator().manual_seed(0)).byte()


@pytest.fixture(scope="module")
def birds():
    return cpo.toy_birds(classes=6, sizes=(360, 120, 240))


def table(rows, width, kind="normal"):
    rng = np.random.default_rng(rows + width)
    draws = {"normal": rng.normal, "skewed": rng.lognormal, "counts": rng.poisson}
    features = draws[kind](size=(rows + 1000, width)) * np.geomspace(1e-3, 1e3, width)
    yes = features[:, :2] > np.median(features[:, :2], 0)
    splits = ["val"] * (rows // 8) + ["train"] * (rows - rows // 8) + ["test"] * 1000
    return cpo.from_arrays(features, yes, yes[:, 0].astype(int), splits=splits)


@pytest.mark.parametrize("settings", [{}, {"model": "probcbm", "embedding_samples": 2}, "own"])
def test_noise_is_flagged_and_own_images_are_not(birds, settings):
    if settings == "own":
        torch.manual_seed(0)
        settings = {"backbone": nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU()), "image_size": 64}
    result = cpo.run(birds, epochs=3, **settings)
    strange = cpo.predict_table(result, NOISE)
    assert strange["unfamiliar"].all() and strange["probability"].max() <= 1 / 6 + 1e-6
    assert cpo.predict_table(result, birds.test)["unfamiliar"].mean() <= 0.02


def test_the_command_counts_them_and_the_page_lists_them_first(birds, capsys):
    cpo.run(birds, epochs=3, out="run")
    save_images(birds.test.inputs[:6], "a")
    save_images(NOISE[:2], "z")
    assert main(["predict", "run", "a", "z", "--out", "out"]) == 0
    assert "not to be trusted: 2 of them" in capsys.readouterr().out
    assert pd.read_csv("out/predictions.csv")["unfamiliar"].tolist() == [False] * 6 + [True] * 2
    cards = Path("out/predictions.html").read_text("utf-8").split("<figure")[1:]
    assert ["Unlike the training set" in card for card in cards] == [True] * 2 + [False] * 6
    assert "probability" not in cards[0]
    assert "mere guess" in repr(cpo.explain("run", NOISE)[0])


@pytest.mark.parametrize("kind", ["normal", "skewed", "counts"])
@pytest.mark.parametrize(("rows", "width"), [(80, 3), (80, 300), (1500, 3), (1500, 40)])
def test_features_in_any_units_raise_few_false_alarms(rows, width, kind):
    data = table(rows, width, kind)
    result = cpo.run(data, epochs=1)
    assert cpo.predict_table(result, data.test)["unfamiliar"].mean() <= (
        0.02 if rows > 80 else 0.05
    )
    far = data.test.inputs[:20] + 300 * data.train.inputs.std(0)
    assert cpo.predict_table(result, far)["unfamiliar"].all()


def test_a_few_foreign_validation_rows_do_not_raise_the_limit():
    data = table(1500, 40)
    shift = 30 * data.train.inputs.std(0)
    data.val.inputs[:3] += 10 * shift
    result = cpo.run(data, epochs=1)
    assert cpo.predict_table(result, data.test.inputs[:20] + shift)["unfamiliar"].all()


def test_a_rare_class_is_not_taken_for_foreign():
    cells = wbcatt_features()

    def thinned(split):
        return split.take((split.classes != 0) | (torch.arange(len(split)) % 20 == 0))

    data = cpo.ConceptData(
        "cells", thinned(cells.train), thinned(cells.val), cells.test, *cells.train.names
    )
    flagged = cpo.predict_table(cpo.run(data, epochs=1), cells.test)["unfamiliar"]
    assert flagged.groupby(cells.test.classes.numpy()).mean().max() < 0.15


def test_the_summary_is_small_and_holds_no_training_row():
    torch.manual_seed(0)
    wide = nn.Sequential(nn.AdaptiveAvgPool2d(8), nn.Flatten(), nn.Linear(192, 4096))
    birds = cpo.toy_birds(sizes=(100, 24, 1))  # Most of its classes have four images.
    result = cpo.run(birds, backbone=wide, image_size=64, epochs=1, out="run")
    stored = [v for k, v in load_file("run/model.safetensors").items() if k.startswith("familiar/")]
    assert 0 < sum(each.nbytes for each in stored) < 2e6
    rows = normalize(result.data.train.inputs)
    centre, summary = rows.mean(0), result.model.familiar
    axes = summary["features.axes"].T / summary["features.scale"]
    for vectors in (summary["means"] - centre, axes):
        assert (normalize(vectors) @ normalize(rows - centre).T).abs().max() < 0.97


def test_an_earlier_model_says_that_it_cannot_tell(birds):
    with pytest.warns(UserWarning, match="cannot tell an unfamiliar image"):
        said = cpo.predict_table(toy_models()["CBM-CPO"], NOISE, out="out")
    assert said["unfamiliar"].isna().all()
    assert "cannot tell an unfamiliar image" in Path("out/predictions.html").read_text("utf-8")
