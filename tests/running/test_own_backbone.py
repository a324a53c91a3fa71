from copy import deepcopy

import pytest
import torch
from torch import nn

from cpo_tutorial import InputError, compare_losses, load_model, predict, run
from cpo_tutorial.recorded.checkpoints import FOLDER
from cpo_tutorial.views.widgets import intervention_desk

QUICK = {"image_size": 32, "epochs": 1}


@pytest.fixture
def module():
    return nn.Sequential(nn.Conv2d(3, 5, 3, stride=4), nn.BatchNorm2d(5), nn.ReLU())


@pytest.mark.parametrize("model", ["cbm", "probcbm"])
@pytest.mark.parametrize("finetune", [False, True])
def test_it_trains_is_saved_without_code_and_is_never_changed(module, few_birds, model, finetune):
    before = deepcopy(module.state_dict())
    settings = QUICK | {"finetune": finetune, "start_frozen": False}
    result = run(few_birds, backbone=module, model=model, out="run", **settings)
    expected = predict(result, few_birds.test)
    torch.testing.assert_close(module.state_dict(), before, atol=0, rtol=0)
    if finetune:
        assert not torch.equal(result.model.backbone.network[0].weight, module[0].weight)
    with pytest.raises(InputError, match="backbone=module"):
        predict("run", few_birds.test)
    again = predict(load_model("run", backbone=module), few_birds.test)
    torch.testing.assert_close(again, expected)


def test_frozen_features_follow_the_modules_code_and_weights(few_birds):
    class Mean(nn.Module):
        def forward(self, pixels):
            return self.scale * pixels.mean((2, 3))

    expected = few_birds.test.inputs.float().mean((2, 3)) / 255
    for Mean.scale in (1, 2):
        found = run(few_birds, backbone=Mean(), image_size=64, epochs=1).data.test.inputs
        torch.testing.assert_close(found, Mean.scale * expected)


def test_another_module_than_the_frozen_one_is_noted(module, few_birds):
    run(few_birds, backbone=module, out="run", **QUICK)
    nn.init.zeros_(module[0].weight)
    with pytest.warns(UserWarning, match="not those that the model trained on"):
        load_model("run", backbone=module)
    with pytest.raises(InputError, match="has the backbone cnn"):
        load_model(FOLDER / "cbm_cpo", backbone=module)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": nn.Linear(7, 3)}, r"must take floats \(1, 3, 32, 32\)"),
        ({"backbone": nn.Flatten(2)}, r"give \(1, width\)"),
        ({"backbone": nn.Flatten}, "a name or an nn.Module"),
        ({"backbone": nn.Flatten(), "finetune": True, "last_stage": True}, "ResNet"),
    ],
)
def test_a_module_that_does_not_fit_is_named(few_birds, settings, message):
    with pytest.raises(InputError, match=message):
        run(few_birds, **settings, **QUICK)


def test_it_serves_a_repair_and_a_comparison(module, few_birds):
    options = {"seeds": 2, "concept_weights": [3], "repair": True, **QUICK}
    found = compare_losses(few_birds, "out", backbone=module, **options)
    assert found["method"][0] == "CBM-CPO on the posterior"


def test_the_desk_shows_the_images_behind_a_runs_features(module, few_birds):
    result = run(few_birds, backbone=module, **QUICK)
    ours, theirs = (
        intervention_desk(result.model, split.take(slice(3, 9))).config
        for split in (result.data.test, few_birds.test)
    )
    assert result.data.test.inputs.ndim == 2 and ours == theirs
