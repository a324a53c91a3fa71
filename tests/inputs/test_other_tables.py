"""A model meets data that are numbered, framed or typed otherwise than its own."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from cpo_tutorial import (
    InputError,
    Recipe,
    evaluate,
    fit,
    from_arrays,
    intervention_curve,
    load_table,
    predict,
    run,
    toy_birds,
)
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.data.images import save_images
from cpo_tutorial.recorded.checkpoints import toy_models
from cpo_tutorial.views.widgets import intervention_desk


@pytest.fixture
def model():
    return toy_models()["CBM-BCE"]


@pytest.fixture
def birds():
    return toy_birds(sizes=(1, 1, 96))


def as_table(birds, rows):
    """A table sorts its classes by name, and this one has its columns backwards too."""
    test = birds.test.take(rows)
    table = pd.DataFrame(test.concepts.numpy(), columns=birds.concept_names).iloc[:, ::-1]
    table["image"] = [str(path) for path in save_images(test.inputs, "images").paths]
    table["class"] = [birds.class_names[number].upper() for number in test.classes]
    return table.assign(split=np.where(np.arange(len(test)) < len(test) - 20, "train", "test"))


def test_another_table_is_matched_by_name_and_framed_as_the_model_expects(model, birds):
    rows = birds.test.classes > 3
    theirs = load_table(as_table(birds, rows)).test
    ours = birds.test.take(rows).take(slice(-20, None))
    assert not torch.equal(theirs.classes, ours.classes)
    assert evaluate(model, theirs) == pytest.approx(evaluate(model, ours))
    assert intervention_curve(model, theirs).equals(intervention_curve(model, ours))
    shown = [intervention_desk(model, split).config["examples"] for split in (theirs, ours)]
    assert shown[0] == shown[1]


def test_what_cannot_be_matched_is_named(model, birds):
    with pytest.raises(InputError, match="no class 'dodo'"):
        evaluate(model, replace(birds, class_names=("dodo", *birds.class_names[1:])).test)
    with pytest.raises(InputError, match="none of the model's concepts"):
        evaluate(model, replace(birds, concept_names=tuple(map(str, range(24)))).test)
    with pytest.warns(Notice, match="left out: 2, such as 'legs::short'"):
        fewer = evaluate(model, birds.without_groups(["legs"]).test)
    assert fewer["task_accuracy"] == evaluate(model, birds.test)["task_accuracy"]


def test_further_training_goes_by_name(features):
    backwards = features.map_splits(
        lambda split: replace(split, concepts=split.concepts.flip(1), classes=5 - split.classes)
    )
    backwards = replace(
        backwards,
        concept_names=features.concept_names[::-1],
        class_names=features.class_names[::-1],
    )
    models = [run(features, epochs=1).model for _ in range(2)]
    before = models[0].class_head.weight.clone()
    for model, data in zip(models, (features, backwards), strict=True):
        fit(model, data, Recipe(epochs=2))
    assert torch.equal(models[0].class_head.weight, models[1].class_head.weight)
    assert not torch.equal(models[0].class_head.weight, before)


def test_arrays_are_predicted_as_tensors_are(model, birds):
    images = birds.test.inputs[:4]
    assert torch.equal(predict(model, images.numpy())[0], predict(model, images)[0])
    values = np.random.default_rng(0).normal(size=(60, 3))
    trained = run(from_arrays(values, values > 0, values[:, 0] > 0), epochs=1).model
    expected = predict(trained, torch.tensor(values).float()).class_logits
    for given in (values, pd.DataFrame(values)):
        assert torch.equal(predict(trained, given).class_logits, expected)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([np.zeros((8, 8, 3))], "not ndarray objects"),
        (["absent.png"], "no image file at absent.png"),
        ([], "no inputs to predict"),
    ],
)
def test_other_inputs_are_refused_with_the_cause(model, inputs, cause):
    with pytest.raises(InputError, match=cause):
        predict(model, inputs)
