"""The book's recipes run as printed, and what they make gives the model's own answers."""

import re
from pathlib import Path

import torch

from cpo_tutorial import cpo_loss, predict, run, toy_birds
from cpo_tutorial.metrics import concept_auc

PAGE = (Path(__file__).parents[2] / "book/recipes.md").read_text(encoding="utf-8")
LOSS, MODEL, NOISE, CLEANING, STATE, DATASET, EXPORT, FROZEN, ONNX, LIGHTNING, PYC = re.findall(
    r"```python\n(.*?)```", PAGE, re.DOTALL
)


def ran(code, **names):
    exec(code, names)
    return names


def test_a_loss_and_a_model_of_ones_own_each_take_under_ten_lines():
    assert all(len([*filter(None, code.splitlines())]) < 10 for code in (LOSS, MODEL))
    assert ran(LOSS)["result"].metrics["concept_auc"] > 0.8
    made = ran(MODEL)
    ours, theirs = (predict(made[name], made["result"].data.test) for name in ("model", "result"))
    assert type(made["model"]) is made["Deep"] and torch.equal(ours[1], theirs[1])


def test_the_noise_recipe_flips_a_fifth_of_the_images():
    noisy, clean = ran(NOISE)["result"].data.train.concepts, toy_birds().train.concepts
    wrong = (noisy != clean).float().mean(1)
    assert 0.15 < (wrong > 0).float().mean() < 0.25 and 0.4 < wrong[wrong > 0].mean() < 0.6


def test_a_torch_dataset_becomes_a_data_set():
    made = ran(DATASET)
    assert torch.equal(made["result"].data.test.concepts, made["birds"].test.concepts)
    assert made["result"].metrics["concept_auc"] > 0.8


def test_exported_models_answer_alike_for_another_batch_size(few_birds):
    made = ran(EXPORT + ONNX)
    for images in (few_birds.test.inputs[:1], few_birds.test.inputs[:7]):
        answers = predict(made["model"], images)
        expected = [answers.class_logits, answers.concept_probs]
        from_onnx = map(torch.tensor, made["session"].run(None, {"images": images.numpy()}))
        for found in (torch.export.load("model.pt2").module()(images), from_onnx):
            torch.testing.assert_close(list(found), expected, atol=1e-3, rtol=1e-3)


def test_a_frozen_backbone_is_exported_with_its_model(few_birds):
    model = run(few_birds, backbone=torch.nn.Conv2d(3, 4, 3), image_size=64, epochs=1).model
    code = EXPORT.replace('model = toy_models()["CBM-CPO"]', FROZEN)
    made = ran(code, model=model)
    found, _ = torch.export.load("model.pt2").module()(made["images"])
    torch.testing.assert_close(found, predict(model, made["images"]).class_logits)


def test_the_lightning_module_learns(features):
    made, train, test = ran(LIGHTNING), features.train, features.test
    torch.manual_seed(0)
    model, rows = made["CBM"](12, 6, 6), (train.inputs, train.concepts, train.classes)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = made["lightning"].Trainer(max_epochs=10, accelerator="cpu", **quiet)
    trainer.fit(model, torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*rows), 60))
    logits = model.concept_head(test.inputs).detach()
    assert concept_auc(logits, test.concepts) > 0.9
    assert (model.class_head(logits.sigmoid()).argmax(1) == test.classes).float().mean() > 0.7


def test_pytorch_concepts_computes_our_loss():
    import torch_concepts as pyc

    names = pyc.Annotations(labels=["a", "b"], types=["binary"] * 2, cardinalities=[1, 1])
    logits, labels = torch.randn(3, 2, requires_grad=True), torch.tensor([[1.0, 0]] * 3)
    theirs = ran(PYC)["concept_loss"]
    torch.manual_seed(0)
    found = theirs(pyc.AnnotatedTensor(logits, names), pyc.AnnotatedTensor(labels, names))
    torch.manual_seed(0)
    assert torch.equal(found, cpo_loss(logits, labels)) and found.requires_grad


def test_the_cleaning_step_takes_ten_lines_and_does_what_our_vote_does():
    assert len([*filter(None, CLEANING.splitlines())]) <= 10
    theirs = ran(CLEANING)["result"]
    ours = run("cub_features", classes=50, noise=0.2, repair=True, repair_kind="vote")
    assert (theirs.data.train.concepts != ours.data.train.concepts).float().mean() < 0.01
    assert min(each.metrics["concept_auc"] for each in (theirs, ours)) > 0.97


def test_early_learning_learns_and_keeps_its_state_to_itself():
    made = ran(STATE)
    plain = run("cub_features", classes=50, noise=0.2, loss=made["EarlyLearning"](strength=0))
    assert made["result"].settings.loss.code.said is None
    assert made["result"].metrics["concept_auc"] > 0.97
    assert (made["result"].history.train_loss < plain.history.train_loss - 1)[5:].all()
