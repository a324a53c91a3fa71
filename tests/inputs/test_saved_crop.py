"""A saved model reads image files as it read its own test images."""

from dataclasses import replace

import pytest
import torch

from cpo_tutorial import load_model, predict, run
from cpo_tutorial.data.images import save_images
from cpo_tutorial.models.backbones import TimmBackbone
from cpo_tutorial.views.widgets import intervention_desk


@pytest.mark.parametrize("backbone", ["cnn", "test_resnet"])
@pytest.mark.parametrize(("kind", "crop"), [("tensors", 1), ("framed", 1), ("photos", 0.875)])
@pytest.mark.parametrize("whole", [False, True])
def test_files_get_the_answers_of_the_test_split(
    few_birds, monkeypatch, backbone, kind, crop, whole
):
    frozen = TimmBackbone("test_resnet", 64, "pooled", pretrained=False).eval()
    monkeypatch.setattr("cpo_tutorial.models.backbones._frozen_timm", lambda *_: frozen)
    files = {name: save_images(split.inputs, name) for name, split in few_birds.splits.items()}
    data = few_birds
    if kind != "tensors":
        splits = {name: replace(data.splits[name], inputs=files[name]) for name in files}
        data = replace(data, **splits, image_size=64 if kind == "framed" else None)
    result = run(data, backbone=backbone, image_size=64, whole_image=whole, epochs=1, out="out")

    model, paths = load_model("out"), files["test"].paths
    expected = predict(result.model, result.data.test.inputs).concept_probs
    assert model.architecture.centre_crop == (None if whole else crop)
    torch.testing.assert_close(predict(model, paths).concept_probs, expected, atol=1e-3, rtol=0)
    shown = torch.tensor(intervention_desk(model, paths).config["probs"])
    torch.testing.assert_close(shown, expected, atol=1e-3, rtol=0)
