"""With no flags, a model is steady, sees the whole image, and does not mind the features' scale."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cpo_tutorial import InputError, Recipe, from_arrays, load_model, predict, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.audit import audit_table
from cpo_tutorial.models import Architecture, build_model
from cpo_tutorial.models.backbones import FROZEN_BACKBONE, TimmBackbone
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.training.optimiser import Optimiser


def painted(count, paint):
    """A table of 64 × 48 images, of which every other has the one concept."""
    rng = np.random.default_rng(0)
    for n in range(count):
        pixels = rng.integers(40, 80, (48, 64, 3), dtype=np.uint8)
        pixels[paint] += 150 * (n % 2)
        Image.fromarray(pixels).save(f"{n}.png")
    marked = np.arange(count) % 2
    return pd.DataFrame(
        {"image": [f"{n}.png" for n in range(count)], "class": marked, "on": marked}
    )


def test_dark_or_light_is_learned_with_every_seed():
    table = painted(160, np.s_[:])
    found = [run(table, image_size=56, seed=seed).metrics["task_accuracy"] for seed in range(5)]
    assert found == [1] * 5


def test_a_concept_at_the_edge_is_seen_in_training_in_predictions_and_in_the_audit():
    table = painted(80, np.s_[:, :10])
    assert run(table, image_size=56, out="whole").metrics["task_accuracy"] == 1
    assert predict("whole", ["0.png", "1.png"]).class_logits.argmax(1).tolist() == [0, 1]
    assert run(table, image_size=56, whole_image=False, out="crop").metrics["concept_auc"] < 0.85
    assert load_model("crop").architecture.centre_crop == 0.875
    table["class"] = np.arange(80) // 2 % 2
    assert audit_table(table, image_size=56).disagreement == 0


@pytest.mark.parametrize(("shift", "scale"), [(120, 30), (0, 1e-9), (-5e4, 1e3)])
def test_the_features_scale_makes_no_difference(features, shift, scale):
    rows = [
        torch.cat([getattr(s, part) for s in features.splits.values()])
        for part in ("inputs", "concepts", "classes")
    ]
    splits = [name for name, split in features.splits.items() for _ in range(len(split))]
    plain, scaled = (
        run(from_arrays(inputs, *rows[1:], splits=splits), epochs=20).metrics
        for inputs in (rows[0], shift + scale * rows[0])
    )
    assert scaled["concept_auc"] == pytest.approx(plain["concept_auc"], abs=0.002)
    assert scaled["task_accuracy"] == pytest.approx(plain["task_accuracy"], abs=0.011)


def test_a_small_table_gets_about_as_many_steps_as_a_large_one():
    for rows in (300, 6000):
        values = np.random.default_rng(0).normal(size=(rows, 2))
        source = resolve(from_arrays(values, values > 0, values[:, 0] > 0), {})
        settings, data = source.settings, source.prepared
        assert 1400 < settings.epochs * math.ceil(len(data.train) / settings.batch_size) < 1600


def test_photographs_get_dinov2_and_fine_tuning_from_the_first_step_a_resnet():
    assert "dinov2" in make_settings(data="cub").backbone
    assert make_settings(finetune=True, start_frozen=False).backbone.startswith("resnet")


@pytest.mark.parametrize(
    ("name", "size"),
    [
        (FROZEN_BACKBONE, 70),
        ("test_vit", 48),
        ("xcit_nano_12_p16_224", 50),
        ("swin_tiny_patch4_window7_224", 96),
    ],
)
def test_a_transformer_takes_other_sizes_than_its_own(name, size):
    network = TimmBackbone(name, size, "pooled", pretrained=False)
    assert network(torch.zeros(2, 3, size, size, dtype=torch.uint8)).shape == (2, network.width)


def test_a_size_between_whole_patches_loses_no_edge():
    network = TimmBackbone(FROZEN_BACKBONE, 64, "pooled", pretrained=True).eval()
    images = torch.zeros(2, 3, 64, 64, dtype=torch.uint8)
    images[1, :, :, -2:] = 255
    assert not torch.allclose(*network(images), atol=0.01)


def test_a_fine_tuned_cem_reads_features_unless_the_classifier_is_imagenets():
    def width(backbone, **options):
        spec = Architecture("cem", ("a",), ("x", "y"), backbone, 32, **options)
        return build_model(spec, pretrained=False).backbone.width

    assert (width("convnext_tiny.fb_in22k"), width("test_resnet")) == (768, 1000)
    assert width("convnext_tiny.fb_in22k", keep_classifier=True) == 21_841


@pytest.mark.parametrize("backbone", ["legacy_seresnet18", "test_vit"])
def test_last_stage_is_refused_for_what_is_no_resnet(few_birds, backbone):
    with pytest.raises(InputError, match="needs one of timm's ResNets"):
        run(few_birds, backbone=backbone, finetune=True, last_stage=True)


def test_the_papers_schedule_watches_the_training_loss(features):
    model = run(features, epochs=1).model
    optimiser = Optimiser(model, Recipe(schedule="training_plateau", learning_rate=1))
    optimiser.end_epoch([1 / n for n in range(1, 32)], best_epoch=1)
    assert optimiser.rate == 1
    optimiser.end_epoch([1.0] * 12, best_epoch=12)
    assert optimiser.rate == pytest.approx(0.1)


def test_a_result_that_a_slow_drive_lost_is_made_again_from_the_last_checkpoint(features):
    options = {"epochs": 2, "out": "out", "checkpoint_minutes": 1e-9}
    first = run(features, **options)
    Path("out/model.safetensors").unlink()
    with pytest.warns(Notice, match="Resuming"):
        assert run(features, **options).history.equals(first.history)
    with pytest.warns(Notice, match="had finished"):
        run(features, **options)
