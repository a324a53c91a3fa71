import math
from dataclasses import replace

import pytest
import torch
from folders import write_image
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve

from cpo_tutorial import InputError, evaluate, predict, run, toy_birds
from cpo_tutorial._support.files import read_json
from cpo_tutorial.data import load_cub
from cpo_tutorial.data.augmentation import GREY, block, random_block_boxes
from cpo_tutorial.data.sets.birds import part_of
from cpo_tutorial.experiments.measures.uncertainty import (
    fit_temperature,
    hidden_parts,
    under_blocks,
)
from cpo_tutorial.metrics import calibration_error, reliability
from cpo_tutorial.models.base import Encoding
from cpo_tutorial.recorded import checkpoints
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.views.widgets import intervention_desk, uncertainty_explorer


@pytest.fixture(scope="module")
def models():
    return checkpoints.toy_models()


def test_a_block_covers_its_box_and_leaves_its_input():
    images = torch.zeros(2, 3, 8, 16, dtype=torch.uint8)
    blocked = block(images, torch.tensor([[0.5, 0.25, 0.25, 0.5], [0, 0, 0, 0]]))
    assert not images.any()
    images[0, :, 2:6, 8:12] = GREY
    assert torch.equal(blocked, images)


@given(st.integers(0, 999), st.integers(0, 32))
def test_random_blocks_have_their_size_wherever_they_fall(seed, pixels):
    boxes = random_block_boxes(5, pixels / 32, generator=torch.Generator().manual_seed(seed))
    covered = block(torch.zeros(5, 3, 32, 32, dtype=torch.uint8), boxes)[:, 0] == GREY
    assert covered.sum((1, 2)).tolist() == [pixels**2] * 5


def test_calibration_matches_scikit_learn_and_temperature_restores_it():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 3, generator=generator)
    labels = logits.sigmoid().bernoulli(generator=generator)
    labels[:, 2] = math.nan
    timid = (logits / 2).sigmoid()
    observed, stated = calibration_curve(labels[:, :2].ravel(), timid[:, :2].ravel(), n_bins=10)
    ours = reliability(timid, labels)
    assert ours[0].tolist() == pytest.approx(stated, abs=1e-4)
    assert ours[1].tolist() == pytest.approx(observed, abs=1e-4)
    assert (
        calibration_error(logits.sigmoid(), labels) < 0.01 < 0.08 < calibration_error(timid, labels)
    )
    assert fit_temperature(logits / 2, labels) == pytest.approx(0.5, rel=0.04)


def test_temperature_changes_how_far_uncertainty_moves_but_not_which_way(models, few_birds):
    model, test = models["CBM-BCE"], few_birds.test
    plain, warm = (under_blocks(model, test, temperature=t)["change"] for t in (None, 4))
    assert ((plain > 0) == (warm > 0)).all()
    assert not plain.equals(warm)
    assert (under_blocks(model, test, sides=[0])["change"] == 0).all()
    plain, warm = (hidden_parts(model, test, temperature=t)["hidden_auc"] for t in (None, 4))
    assert plain.tolist() == pytest.approx(warm.tolist())


@pytest.mark.parametrize(("aware", "auc"), [(True, 1), (False, 0.5)])
def test_a_model_that_knows_what_is_hidden_scores_1_and_a_blind_one_a_half(aware, auc, few_birds):
    model, test = checkpoints.toy_models()["CBM-BCE"], few_birds.test
    parts = torch.tensor([part_of(name) for name in few_birds.concept_names])
    pixels = test.masks[:, None] == parts[:, None, None]

    def encode(images):
        gone = ((images == GREY).all(1)[:, None] | ~pixels).flatten(2).all(2)
        logits = torch.where(gone & aware, 0.0, 5.0)
        return Encoding(logits)

    model.encode = encode
    table = hidden_parts(model, test)
    assert table["hidden_auc"].tolist() == [auc] * 6
    assert ((table["rise_hidden"] > 0.9) == aware).all()
    assert (table["rise_others"] == 0).all()


def test_the_shipped_models_are_small_and_are_what_their_settings_gave(models):
    assert sum(path.stat().st_size for path in checkpoints.FOLDER.rglob("*.*")) < 2_000_000
    test = toy_birds().test
    for name, (folder, settings) in checkpoints.TOY_MODELS.items():
        stored = read_json(checkpoints.FOLDER / folder / "settings.json")
        assert make_settings(**stored) == make_settings(**settings)
        scores, then = (
            evaluate(models[name], test),
            read_json(checkpoints.FOLDER / folder / "metrics.json"),
        )
        assert scores == pytest.approx({key: then[key] for key in scores}, abs=0.01)


def test_widgets_take_image_files_with_no_labels(models, tmp_path):
    write_image(tmp_path / "mine.png", 0, size=(300, 200))
    desk = intervention_desk(models["ProbCBM"], [tmp_path / "mine.png"])
    assert desk.config["examples"][0]["labels"] == [None] * 24
    expected = predict(models["ProbCBM"], [tmp_path / "mine.png"], torch.ones(1, 24)).class_logits
    shown = desk.answer({"image": 0, "corrections": [1] * 24})["classes"]
    assert shown == pytest.approx(expected[0].softmax(0).tolist(), abs=1e-4)
    assert desk.html() is None


def test_widgets_take_a_run_a_list_of_models_and_a_glob(models, few_birds, tmp_path):
    write_image(tmp_path / "mine.png", 0)
    result = run(few_birds, epochs=1)
    explorer = uncertainty_explorer([result, models["CBM-CPO"]], tmp_path.glob("*.png"))
    assert [method["name"] for method in explorer.config["methods"]] == ["model 1", "model 2"]
    assert len(explorer.config["examples"]) == 1
    desk = intervention_desk(result, result.data.test)
    assert desk.config["probs"] == predict(result.model, few_birds.test).concept_probs.tolist()


def test_widgets_take_photographs_and_keep_them_out_of_the_output(real_data):
    cub = load_cub(real_data("CUB_200_2011"), classes=2, labels="percentages")
    result = run(cub, epochs=3, image_size=96)
    explorer = uncertainty_explorer(result.model, cub.test.take(slice(3)))
    (model,) = explorer.answer({"image": 2, "mode": "block", "box": [0, 0, 0.8, 0.8]})["models"]
    assert model["before"]["probs"] != model["after"]["probs"]
    assert "text/html" not in explorer._repr_mimebundle_()[0]
    assert uncertainty_explorer(result, result.data.test.take(slice(3))).config == explorer.config


def test_widgets_name_what_they_cannot_show(models, few_birds):
    fewer = few_birds.without_groups(["legs"])
    with pytest.warns(UserWarning, match="24 images, here spread evenly over 48"):
        shown = intervention_desk(models["CBM-CPO"], few_birds.train).config["examples"]
    assert len(shown) == 24 and shown[-1]["truth"] == few_birds.train.classes[-1]
    for nothing in ([], torch.ones(2, 5)):
        with pytest.raises(InputError, match="one image or more"):
            intervention_desk(models["CBM-CPO"], nothing)
    with pytest.raises(InputError, match="not the model's"):
        intervention_desk(models["CBM-CPO"], replace(fewer.test, names=None))
    with pytest.raises(InputError, match="same concepts"):
        uncertainty_explorer(models | {"mine": run(fewer, epochs=1).model}, few_birds.test)
