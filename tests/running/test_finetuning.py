"""Fine-tuning starts from the frozen model, and is kept only if it validates better."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from cpo_tutorial import (
    ConceptData,
    Split,
    evaluate,
    load_model,
    predict,
    recorded,
    run,
    sweep,
    toy_birds,
)
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.models import MODELS, backbones
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.finetuning import FrozenStart
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.storage.checkpoints import Checkpoint

pytestmark = pytest.mark.usefixtures("random_resnets")
TINY = {"backbone": "test_resnet", "image_size": 32, "embedding_samples": 2}
RUINOUS = {"finetune": True, "epochs": 1, "backbone_rate_factor": 300}


@pytest.fixture
def birds():
    return toy_birds(classes=3, sizes=(24, 24, 12))


@pytest.fixture(autouse=True)
def one_set_of_weights(monkeypatch, random_resnets):
    """As published weights are, whenever they are fetched."""
    create = backbones.create

    def published(*arguments, **options):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return create(*arguments, **options)

    monkeypatch.setattr(backbones, "create", published)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_begins_with_the_frozen_models_answers(birds, model, monkeypatch):
    monkeypatch.setattr("cpo_tutorial.running.defaults.STEPS", 30)
    source = resolve(birds, TINY | {"finetune": True, "model": model})
    start = FrozenStart(source.prepared, source.settings)
    thawed = start.thawed().train()
    assert not any(layer.training for layer in thawed.backbone.network.modules())
    frozen, tuned = (predict(each, birds.test).class_logits for each in (start.model, thawed))
    assert torch.allclose(frozen, tuned, atol=1e-4) and not start.is_beaten_by(thawed)


@pytest.mark.parametrize("last_stage", [False, True])
def test_fine_tuning_that_does_harm_leaves_the_very_model_of_a_frozen_run(birds, last_stage):
    ruinous = TINY | RUINOUS | {"last_stage": last_stage}
    frozen, result = run(birds, **TINY), run(birds, **ruinous, out="out")
    assert result.history.val_score.item() < frozen.metrics["val_score"]
    assert result.metrics["val_score"] == pytest.approx(frozen.metrics["val_score"])
    assert result.model.architecture == frozen.model.architecture
    assert torch.equal(*(predict(each, birds.test)[1] for each in (frozen, "out")))
    assert "this is the frozen model" in Path("out/report.html").read_text(encoding="utf-8")
    with pytest.warns(Notice, match="had finished"):
        again = run(birds, **ruinous, out="out")
    assert evaluate(again, again.data.test)["task_accuracy"] == frozen.metrics["task_accuracy"]


def test_fine_tuning_that_helps_is_kept_and_saved_and_resumes(monkeypatch):
    torch.manual_seed(0)
    images = torch.randint(256, (400, 3, 1, 1), dtype=torch.uint8).expand(-1, -1, 32, 32)
    is_red = images[:, 0, 0, 0] > 127
    parts = [
        Split(images, is_red[:, None], is_red.long()).take(slice(n, None, 3)) for n in range(3)
    ]
    colours = ConceptData("colours", *parts, ("red",), ("dull", "red"))
    colour_blind = nn.Conv2d(3, 2, 1)
    colour_blind.weight.data[:, 0] = 0
    weak = {"backbone": colour_blind, "image_size": 32}
    tuning = weak | {"finetune": True, "backbone_rate_factor": 40, "augment": False}
    frozen, tuned, write = run(colours, **weak), run(colours, **tuning), Checkpoint.write
    assert tuned.model.architecture.start_frozen
    assert tuned.metrics["task_accuracy"] > frozen.metrics["task_accuracy"] + 0.2

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "write", lambda *a: write(*a) or 1 / 0)
        run(colours, **tuning, out="out")
    with pytest.warns(Notice, match="Resuming"):
        run(colours, **tuning, out="out")
    saved = load_model("out", backbone=weak["backbone"])
    assert torch.equal(*(predict(each, colours.test)[1] for each in (tuned, saved)))


def test_the_test_split_has_no_say(birds):
    spoiled = replace(birds.test, classes=birds.test.classes.roll(1))
    settings = TINY | {"finetune": True, "epochs": 1}
    models = [run(each, **settings).model for each in (birds, replace(birds, test=spoiled))]
    assert torch.equal(*(predict(model, birds.val)[1] for model in models))


def test_a_sweep_measures_both_ends_when_the_frozen_model_is_kept(monkeypatch, birds):
    monkeypatch.setattr("cpo_tutorial.experiments.sweep.load_data", lambda *_: birds)
    lines = [
        f"{name} = {value!r}".replace("True", "true") for name, value in (TINY | RUINOUS).items()
    ]
    Path("study.toml").write_text("\n".join(['measure = "best and last"', "[settings]", *lines]))
    best, last = sweep("study.toml", "out").itertuples()
    assert (best.epoch, last.epoch) == (0, 1) and best.val_score > last.val_score


def test_the_backbone_is_the_frozen_default_and_its_rate_goes_by_its_family(birds):
    assert make_settings(finetune=True).backbone == backbones.FROZEN_BACKBONE
    names = backbones.FROZEN_BACKBONE, "swin_tiny_patch4_window7_224", "convnext_tiny", "resnet50"
    chosen = [resolve(birds, {"finetune": True, "backbone": name}).settings for name in names]
    rates = [each.learning_rate * each.backbone_rate_factor for each in chosen]
    assert rates == pytest.approx([5e-6, 5e-6, 3e-5, 2e-4])


@pytest.mark.parametrize("name", ["paper_cub", "cub_finetuned", "celeba_paper_recipe"])
def test_the_papers_recipes_train_every_layer_from_the_first_step(name):
    chosen = make_settings(**recorded.recipe(name, "CBM-CPO"))
    ours = chosen.start_frozen, chosen.gentle_crops, chosen.refit_head, chosen.dropout
    assert not any(ours)


def test_the_recorded_fine_tuning_is_never_worse_than_frozen():
    runs = recorded.read_results(recorded.FOLDER / "finetuning.csv")
    page = (Path(__file__).parents[2] / "book/results.md").read_text(encoding="utf-8")
    pairs = runs.groupby(["backbone", "model"])
    assert len(pairs) == 6
    for _, pair in pairs:
        frozen, tuned = pair.sort_values("finetune").itertuples()
        assert tuned.task_accuracy > frozen.task_accuracy - 0.02
        assert tuned.concept_auc > frozen.concept_auc - 0.02
        cells = [f"{each.task_accuracy:.3f}, {each.concept_auc:.3f}" for each in (frozen, tuned)]
        assert f"| {' | '.join(cells)} | {tuned.kept} |" in page
