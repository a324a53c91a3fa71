"""A processor's bfloat16 is used for frozen features, and a stored model keeps its own type."""

import json
from pathlib import Path

import pytest
import torch

from cpo_tutorial import evaluate, load_model, predict, predict_table, run
from cpo_tutorial.data.images import save_images
from cpo_tutorial.running.inputs import resolve

pytestmark = pytest.mark.usefixtures("random_resnets")
TINY = {"backbone": "test_resnet", "image_size": 32, "epochs": 3}


@pytest.fixture
def processor(monkeypatch):
    def has_bfloat16(native):
        found = {"avx512_bf16": native}
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: found, raising=False)

    return has_bfloat16


@pytest.mark.parametrize(
    ("native", "given", "rounded"),
    [
        (True, {}, True),
        (False, {}, False),
        (True, {"precision": "float32"}, False),
        (True, {"bfloat16_features": False}, False),
        (False, {"bfloat16_features": True}, False),
    ],
)
def test_when_features_are_in_bfloat16(few_birds, processor, native, given, rounded):
    processor(native)
    features = resolve(few_birds, TINY | given).prepared.val.inputs
    assert torch.equal(features, features.bfloat16().float()) == rounded


@pytest.mark.parametrize("native", [False, True])
def test_a_stored_model_answers_as_it_did_in_its_run(few_birds, processor, native):
    processor(native)
    result = run(few_birds, **TINY, out="out")
    scored = predict(result, result.data.test.inputs)
    if not native:  # As a model from before the setting existed.
        stored = json.loads(Path("out/model.json").read_text())
        del stored["bfloat16_features"]
        Path("out/model.json").write_text(json.dumps(stored))
    processor(True)
    assert torch.allclose(predict("out", few_birds.test)[0], scored[0], atol=1e-4)
    assert evaluate("out", few_birds.test)["concept_auc"] == pytest.approx(
        result.metrics["concept_auc"], abs=1e-4
    )
    files = save_images(few_birds.test.inputs[:3], "images").paths
    assert predict_table("out", files)["class"].tolist() == [
        few_birds.class_names[number] for number in predict("out", files).class_logits.argmax(1)
    ]


def test_an_exported_model_is_in_float32(few_birds, processor):
    processor(True)
    run(few_birds, **TINY, out="out")
    model, images = load_model("out"), few_birds.test.inputs[:2]
    model(images)  # This fetches the frozen network.
    program = torch.export.export(model, (images,))
    assert "bfloat16" not in str(program) and "autocast" not in str(program)
