"""What a person reads as a probability is one. The logits stay raw."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import cpo_tutorial as cpo
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.metrics import calibration_error
from cpo_tutorial.models import build_model
from cpo_tutorial.recorded.checkpoints import toy_models

NAMES = ["spots", "hue::red", "hue::green", "hue::blue", "marks::a", "marks::b"]


def table(rows=(1000, 600, 3000), blur=0.6):
    """A yes or no, a column of three words, and a group of which an image may have both."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(sum(rows), 6))
    hidden = features + blur * rng.normal(size=features.shape)
    concepts = (hidden > 0.5).astype(float)
    concepts[:, 1:4] = np.eye(3)[hidden[:, 1:4].argmax(1)]
    splits = np.repeat(["train", "val", "test"], rows)
    classes = concepts[:, 0] + 2 * concepts[:, 1]
    return cpo.from_arrays(features, concepts, classes, splits=splits, concept_names=NAMES)


@pytest.mark.parametrize("loss", ["cpo", "bce"])
def test_predictions_are_calibrated_also_after_loading(loss):
    data = table()
    result = cpo.run(data, loss=loss, epochs=15, out="run")
    cpo.predict_table("run", data.test, out="out")
    said = pd.read_csv("out/predictions.csv")
    assert calibration_error(torch.tensor(said[NAMES].to_numpy()), data.test.concepts) < 0.02
    right = torch.tensor(said["class"].to_numpy() == data.test.classes.numpy())[:, None]
    assert calibration_error(torch.tensor(said[["probability"]].to_numpy()), right.float()) < 0.04
    assert np.allclose(said[NAMES[1:4]].sum(axis=1), 1, atol=2e-4)
    assert said[NAMES[4:]].sum(axis=1).max() > 1.5

    raw = cpo.predict(result, data.test)
    assert torch.allclose(
        raw.concept_logits, result.model(data.test.inputs).concept_logits, atol=1e-5
    )
    assert (calibration_error(raw.concept_probs, data.test.concepts) > 0.1) == (loss == "cpo")


def test_a_columns_words_sum_to_one_under_noise_and_after_a_correction():
    data = table((200, 50, 20))
    result = cpo.run(data, noise=0.2, epochs=3)
    for corrections in ({}, {"hue::red": 0}, {"hue::red": 1}, {"hue": "blue"}):
        said = cpo.predict_table(result, data.test, corrections)
        assert np.allclose(said[NAMES[1:4]].sum(axis=1), 1, atol=1e-3)
    assert (said["hue::blue"] == 1).all()


def test_the_test_split_has_no_say():
    data = table((200, 50, 50))
    first = cpo.run(data, epochs=2).model.calibration
    data.test.concepts.copy_(1 - data.test.concepts)
    assert cpo.run(data, epochs=2).model.calibration == first


def test_a_few_right_answers_do_not_give_certainty():
    data = table((300, 8, 50), blur=0)
    said = cpo.predict_table(cpo.run(data, epochs=20), data.val)
    assert said["probability"].mean() < 0.97 and said[NAMES].notna().all(axis=None)


def test_validation_labels_may_all_be_unknown():
    data = table((200, 50, 20))
    data.val.concepts.fill_(torch.nan)
    assert cpo.run(data, epochs=2).model.calibration.slopes == [1] * 6


def test_fit_calibrates_anew(features):
    model = build_model(cpo.run(features, epochs=1).model.architecture)
    cpo.fit(model, features, cpo.Recipe(epochs=1))
    first = model.calibration
    cpo.fit(model, features, cpo.Recipe(epochs=3))
    assert first and model.calibration not in (None, first)


def test_a_model_without_a_calibration_says_so(few_birds):
    model, birds = toy_models()["CBM-CPO"], few_birds.test.inputs[:2]
    with pytest.warns(Notice, match="without a calibration"):
        said = cpo.predict_table(model, birds, out="out")
    assert np.allclose(said.iloc[:, 3:-1], cpo.predict(model, birds).concept_probs, atol=1e-5)
    assert "not calibrated" in Path("out/predictions.html").read_text(encoding="utf-8")
    assert "Not calibrated" in repr(cpo.explain(model, birds)[0])
