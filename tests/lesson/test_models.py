import json
import math

import pytest
import timm
import torch
from torch.distributions import Normal, kl_divergence

from cpo_tutorial import InputError, Recipe, fit, load_model, predict, recorded, run, save_model
from cpo_tutorial.models import MODELS, Architecture, build_model
from cpo_tutorial.running.defaults import make_settings

TINY_TIMM = "test_resnet.r160_in1k"


def untrained(name, data, **options):
    architecture = Architecture(name, data.concept_names, data.class_names, **options)
    return build_model(architecture, pretrained=False)


def same(first, second):
    return all(map(torch.equal, first, second))


@pytest.mark.parametrize(("name", "method"), [("cbm", "CBM-CPO"), ("cem", "CEM-CPO")])
def test_parameter_counts_are_those_of_table_5(name, method):
    spec = Architecture(name, ("c",) * 112, ("y",) * 200, "resnet34.tv_in1k")
    count = sum(weight.numel() for weight in build_model(spec, pretrained=False).parameters())
    paper = recorded.paper_results().query("table == 5 and method == @method")
    assert count == paper["mean"].item()


@pytest.mark.parametrize("name", [name for name in MODELS if name != "no_concepts"])
def test_every_model_learns_from_features_and_heeds_corrections(name, features):
    options = {"optimizer": "adam", "learning_rate": 0.01, "embedding_samples": 4}
    scores = run(features, model=name, loss="bce", epochs=40, batch_size=48, **options).metrics
    assert scores["task_accuracy"] > 0.75
    assert scores["concept_auc"] > 0.9
    assert scores["corrected_accuracy"] > scores["task_accuracy"]


@pytest.mark.parametrize("backbone", ["cnn", TINY_TIMM])
@pytest.mark.parametrize("name", [name for name in MODELS if name != "no_concepts"])
def test_every_model_trains_on_images_and_loads_again(name, backbone, few_birds, tmp_path):
    model = untrained(name, few_birds, backbone=backbone, embedding_samples=2)
    before = {key: weight.clone() for key, weight in model.named_parameters()}
    fit(model, few_birds, Recipe(loss="bce", epochs=1, batch_size=16, augment=True, weight_decay=0))
    assert [key for key, w in model.named_parameters() if torch.equal(w, before[key])] == []

    images, labels = few_birds.test.inputs, few_birds.test.concepts
    plain = predict(model, images)
    assert same(plain, predict(model, images, labels * math.nan))
    assert not torch.equal(plain.class_logits, predict(model, images, labels).class_logits)
    save_model(model, tmp_path / "saved")
    loaded = load_model(tmp_path / "saved")
    assert loaded.architecture == model.architecture
    assert same(plain, predict(loaded, images))


@pytest.mark.parametrize("name", ["cbm", "cem", "probcbm"])
def test_a_transformer_is_a_backbone_too(name, few_birds):
    model = untrained(name, few_birds, backbone="test_vit.r160_in1k", image_size=160)
    assert predict(model, few_birds.test.inputs[:2]).class_logits.shape == (2, 24)


@pytest.mark.parametrize(("name", "leaks"), [("cbm", False), ("probcbm", False), ("cem", True)])
def test_only_a_cem_sees_the_image_once_every_concept_is_corrected(name, leaks, few_birds):
    answers = few_birds.test.concepts[[0, 0]]
    first, second = predict(untrained(name, few_birds), few_birds.test.inputs[:2], answers)[1]
    assert torch.allclose(first, second, atol=1e-6) != leaks


def test_coop_adds_its_weighted_direct_loss(features):
    model = untrained("coop", features, feature_width=12, auxiliary_weight=3)
    inputs, classes = features.train.inputs, features.train.classes
    direct = model.auxiliary_head(model.backbone(inputs)).log_softmax(1)[range(240), classes]
    assert torch.allclose(model.extra_loss(model.encode(inputs), classes), -3 * direct.mean())


@torch.no_grad()
def test_probcbm_follows_its_formulas(features):
    model = untrained("probcbm", features, feature_width=12)
    encoding = model.encode(features.train.inputs[:8], torch.Generator().manual_seed(0))
    draws, mean, log_var = encoding.hidden
    assert draws.shape == (8, 50, 6, 16)
    assert torch.allclose(mean.norm(dim=-1), torch.tensor(1.0))
    assert ((draws - mean[:, None]) / (log_var[:, None] / 2).exp()).std() == pytest.approx(1, 0.02)
    anchors = model.anchors / model.anchors.norm(dim=-1, keepdim=True)
    distances = (draws[:, :, None] - anchors).norm(dim=-1)
    probs = (-5 * distances).softmax(2)[:, :, 1].mean(1)
    assert torch.allclose(encoding.logits.sigmoid(), probs, atol=1e-5)
    assert torch.allclose(model.classify(encoding).exp().sum(1), torch.tensor(1.0))
    divergence = kl_divergence(Normal(mean, (log_var / 2).exp()), Normal(0, 1)).sum(-1).mean()
    assert torch.allclose(model.extra_loss(encoding, None), 5e-5 * divergence)


def test_probcbm_refuses_cpo_and_says_why(features):
    with pytest.raises(InputError, match="evidence lower bound"):
        run(features, model="probcbm", loss="cpo")
    with pytest.raises(InputError, match="evidence lower bound"):
        fit(untrained("probcbm_sequential", features, feature_width=12), features, Recipe())


def test_missing_pretrained_weights_are_an_error(few_birds, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._builder, "load_pretrained", unreachable)
    for finetune in (False, True):
        with pytest.raises(InputError, match=r"pretrained weights of test_resnet.*no route"):
            run(few_birds, backbone=TINY_TIMM, finetune=finetune)


@pytest.mark.parametrize("name", ["resnet18.a1_in1", "resnet_18"])
def test_an_unknown_backbone_gets_a_suggestion(name, few_birds):
    with pytest.raises(InputError, match="Did you mean 'resnet18"):
        run(few_birds, backbone=name)


def test_float_images_are_refused(few_birds):
    with pytest.raises(InputError, match="uint8"):
        predict(untrained("cbm", few_birds), few_birds.test.inputs / 255)


def test_saved_models_are_guarded(few_birds, tmp_path):
    model, description = untrained("cbm", few_birds), tmp_path / "model.json"
    with pytest.raises(InputError, match=r"Cannot read .*model\.json"):
        load_model(tmp_path)
    save_model(model, tmp_path)
    with pytest.raises(InputError, match="already holds a model"):
        save_model(model, tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path)
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format_version": 9}))
    with pytest.raises(InputError, match=r"version 9.*Upgrade"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({}, "CBM-CPO"),
        ({"randint": 0}, "CBM-CPO, no RandInt"),
        ({"loss": "bce"}, "CBM-BCE + RandInt"),
        ({"model": "cem", "loss": "bce"}, "CEM-BCE"),
        ({"model": "coop", "loss": "bce", "randint": 0}, "Coop-CBM"),
        ({"model": "coop"}, "Coop-CBM-CPO"),
        ({"model": "cbm_independent", "loss": "bce", "randint": 0}, "Independent BCE"),
        ({"model": "probcbm_sequential"}, "ProbCBM sequential"),
        ({"repair": True}, "CBM-CPO on the posterior"),
        ({"repair": True, "soft_repair": False}, "Repair, then CBM-CPO"),
    ],
)
def test_a_method_is_named_by_how_it_differs_from_the_papers(settings, name):
    assert make_settings(**settings).method == name
