import copy
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector

from cpo_tutorial import (
    InputError,
    Recipe,
    TrainingError,
    add_noise,
    bce_loss,
    evaluate,
    fit,
    load_model,
    predict,
    run,
)
from cpo_tutorial.experiments.measures.gradients import gradients_under_noise
from cpo_tutorial.experiments.measures.streaming import stream_updates
from cpo_tutorial.models import build_model
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.finetuning import new_model


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


def shuffled_classes(split):
    return replace(split, classes=split.classes.roll(1))


def test_a_seed_decides_a_run_and_leaves_the_global_generator_alone(features):
    state = torch.get_rng_state()
    first, again, other = (run(features, epochs=2, noise=0.2, seed=s) for s in (1, 1, 2))
    assert same_weights(first.model, again.model)
    assert not same_weights(first.model, other.model)
    assert torch.equal(state, torch.get_rng_state())


def test_losses_are_paired_on_noise_weights_batches_and_randint(features):
    bce, cpo = (
        run(features, loss=loss, concept_weight=0, noise=0.3, epochs=2) for loss in ("bce", "cpo")
    )
    assert same_weights(bce.model, cpo.model)


def test_the_test_split_has_no_say(features):
    other = replace(features, test=shuffled_classes(features.test))
    assert same_weights(run(features, epochs=5).model, run(other, epochs=5).model)


@pytest.mark.parametrize("stop_on", ["score", "loss"])
def test_early_stopping_keeps_the_best_epoch(features, stop_on):
    result = run(features, noise=0.3, patience=3, stop_on=stop_on)
    history = result.history
    best = history["val_score"].idxmax() if stop_on == "score" else history["val_loss"].idxmin()
    assert len(history) == best + 4 < 200
    assert history.index[history["best"]].tolist() == [best]
    kept = evaluate(result.model, result.data.val)
    assert kept["concept_auc"] == history["val_concept_auc"][best]


@pytest.mark.parametrize("name", ["cbm_sequential", "cbm_independent", "probcbm_sequential"])
def test_classes_never_reach_the_concepts_of_a_two_stage_model(name, few_birds):
    other = replace(few_birds, train=shuffled_classes(few_birds.train))
    first, second = (
        predict(run(data, model=name, epochs=2, embedding_samples=2).model, data.test.inputs)
        for data in (few_birds, other)
    )
    assert torch.equal(first.concept_logits, second.concept_logits)
    assert not torch.equal(first.class_logits, second.class_logits)


def test_each_stage_leaves_the_other_half_untouched(few_birds):
    model = run(few_birds, epochs=1).model
    before = copy.deepcopy(model)
    fit(model, few_birds, Recipe(epochs=1), stages=("classes",))
    assert same_weights(model.backbone, before.backbone)
    assert not same_weights(model.class_head, before.class_head)
    before = copy.deepcopy(model)
    fit(model, few_birds, Recipe(epochs=1), stages=("concepts",))
    assert same_weights(model.class_head, before.class_head)
    assert not same_weights(model.backbone, before.backbone)


def test_an_independent_class_head_never_sees_the_inputs(features):
    other = replace(features, train=replace(features.train, inputs=-features.train.inputs))
    first, second = (run(d, model="cbm_independent", epochs=1).model for d in (features, other))
    assert same_weights(first.class_head, second.class_head)
    assert not same_weights(first.class_head, build_model(first.architecture).class_head)


def test_training_survives_with_no_known_label(features):
    unknown = features.map_splits(lambda s: replace(s, concepts=s.concepts * torch.nan))
    assert run(unknown, epochs=30).metrics["task_accuracy"] > 0.7


def test_a_loss_that_turns_nan_is_named(features):
    with pytest.raises(TrainingError, match=r"became (nan|inf).*learning rate"):
        run(features, learning_rate=1e20)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lerning_rate": 1}, "Did you mean 'learning_rate'"),
        ({"epochs": 2.5}, "whole number"),
        ({"epochs": 0}, "from 1 up"),
        ({"noise": True}, "a number"),
        ({"augment": True}, "cannot be augmented"),
        ({"model": "probcbm", "batch_size": 1}, "batch of one"),
        ({"classes": 3}, "loaded already"),
        ({"sharpness": -1}, "0 or more"),
        ({"checkpoint_minutes": -1, "out": "out"}, "0 or more"),
        ({"hidden_groups": ["d"]}, "Unknown concept group"),
        ({"noise_kind": "certainty", "noise": 0.1}, "its own rates"),
    ],
)
def test_bad_settings_are_named(features, settings, message):
    with pytest.raises(InputError, match=message):
        run(features, **settings)


def test_a_stream_starts_from_one_model_and_freezes_its_class_head(features, monkeypatch):
    heads = []
    noting = lambda model, split: heads.append(model.class_head) or evaluate(model, split)  # noqa: E731
    monkeypatch.setattr("cpo_tutorial.experiments.measures.streaming.evaluate", noting)
    settings = make_settings(backbone="features", estimator="expected", epochs=20, stop_on="loss")
    table = stream_updates(features, settings)
    assert len(table) == 2 * 3 * 4
    start = table.query("round == 1")
    assert start["task_accuracy"].nunique() == 1
    assert (start["drift"] == 0).all()
    assert table.query("round == 4")["drift"].nunique() == 6
    # The class head is frozen, so what it makes of the true concepts cannot change.
    assert table["corrected_accuracy"].nunique() == 1
    assert len(heads) == len(table) and all(same_weights(heads[0], head) for head in heads)


def test_a_stream_chooses_its_learning_rate_without_the_test_split(features):
    settings = make_settings(backbone="features", loss="bce", epochs=20, stop_on="never")
    options = {"updates": ["CPO"], "shares": [1]}
    wrecking, gentle = 1000, 0.01
    alone = stream_updates(features, settings, rate_factors=[gentle], **options)
    tuned = stream_updates(features, settings, rate_factors=[wrecking, gentle], **options)
    assert tuned.equals(alone)
    upside_down = replace(features.test, concepts=1 - features.test.concepts)
    misleading = replace(features, test=upside_down)
    again = stream_updates(misleading, settings, rate_factors=[wrecking, gentle], **options)
    assert (again["update_rate"] == gentle * settings.learning_rate).all()


def test_a_prior_keeps_a_model_nearer_to_it(features):
    start = run(features, loss="bce", epochs=30).model
    coin_flips = run(features, noise=0.5).data
    recipe = Recipe(estimator="expected", beta=3, learning_rate=0.003, epochs=1, batch_size=4)
    drift = {}
    for name, prior in {"uniform": None, "start": start}.items():
        model = copy.deepcopy(start)
        fit(model, coin_flips, recipe, stages=("concepts",), prior=prior)
        after, before = (predict(m, features.test.inputs).concept_probs for m in (model, start))
        drift[name] = (after - before).abs().mean()
    assert drift["start"] < drift["uniform"] / 2


def test_gradients_part_only_under_noise(few_birds):
    clean, noisy = (gradients_under_noise(few_birds, noise, steps=2, every=1) for noise in (0, 0.3))
    assert (clean["distance"] == 0).all()
    assert (noisy["distance"] > 0).all()


def test_the_distance_from_the_unflipped_labels_gradient_is_the_flipped_ones_own(few_birds):
    data = replace(few_birds, train=few_birds.train.take(slice(8)))  # One batch holds them all.
    rows = gradients_under_noise(data, 0.3, steps=1, every=2)
    found = rows.query("method == 'BCE' and reference == 'unflipped'")["distance"].item()
    model = new_model(data, make_settings()).cpu()
    labels = add_noise(data, 0.3).train.concepts
    flipped = labels.where(labels != data.train.concepts, torch.nan)
    loss = bce_loss(model.encode(data.train.inputs).logits, flipped, reduction="sum")
    (loss / labels.numel()).backward()
    gradient = torch.cat([w.grad.flatten() for w in model.parameters() if w.grad is not None])
    assert found == pytest.approx(gradient.norm().item(), rel=1e-2)


def test_training_concepts_alone_reads_no_classes_even_in_coop(features):
    first = run(features, model="coop", epochs=1).model
    second, other = copy.deepcopy(first), replace(features, train=shuffled_classes(features.train))
    before = copy.deepcopy(first)
    for model, data in [(first, features), (second, other)]:
        fit(model, data, Recipe(epochs=1), stages=("concepts",))
    assert same_weights(first, second) and not same_weights(first, before)


def test_an_interrupted_fit_keeps_its_best_epoch(features):
    model = run(features, epochs=1).model
    finished, batches = copy.deepcopy(model), []

    def interrupt_in_second_epoch(module, _):
        batches.extend([1] * module.training)
        if len(batches) == 7:
            raise KeyboardInterrupt

    fit(finished, features, Recipe(epochs=1, batch_size=60))
    model.backbone.register_forward_pre_hook(interrupt_in_second_epoch)
    with pytest.raises(KeyboardInterrupt):
        fit(model, features, Recipe(epochs=5, batch_size=60))
    assert same_weights(model, finished)


def test_a_model_that_diverges_in_its_first_epoch_is_left_as_it_was(features):
    model = run(features, epochs=1).model
    before = copy.deepcopy(model)
    with pytest.raises(TrainingError, match="in epoch 1"):
        fit(model, features, Recipe(optimizer="sgd", learning_rate=1e30))
    assert same_weights(model, before)


def test_a_sharpness_aware_step_uses_the_gradient_from_uphill(features):
    options = {"loss": "bce", "randint": 0, "batch_size": 240, "epochs": 1, "weight_decay": 0}
    options |= {"optimizer": "sgd", "standardise": False, "dropout": 0, "feature_dropout": 0}
    trained = run(features, sharpness=0.5, learning_rate=0.1, refit_head=False, **options).model
    model, train = build_model(trained.architecture), features.train

    def gradient(at):
        torch.nn.utils.vector_to_parameters(at, model.parameters())
        logits, class_logits, _ = model(train.inputs)
        loss = cross_entropy(class_logits, train.classes) + 10 * bce_loss(logits, train.concepts)
        return parameters_to_vector(torch.autograd.grad(loss, [*model.parameters()]))

    start = parameters_to_vector(model.parameters()).detach()
    expected = start - 0.1 * gradient(start + 0.5 * gradient(start) / gradient(start).norm())
    torch.testing.assert_close(parameters_to_vector(trained.parameters()), expected)


def test_standardised_features_give_the_same_model_at_any_scale_and_are_saved(features):
    wide = features.map_splits(lambda split: replace(split, inputs=64 * split.inputs + 8))
    first, second = (run(data, standardise=True, epochs=3) for data in (features, wide))
    second.save("out")
    ours, theirs = (
        predict(first.model, features.test.inputs),
        predict(load_model("out"), wide.test.inputs),
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_the_baseline_with_no_concepts_learns_and_no_concept_label_reaches_it(features):
    clean, noisy = (run(features, model="no_concepts", noise=p, epochs=3) for p in (0, 0.4))
    assert same_weights(clean.model, noisy.model)
    assert clean.metrics["task_accuracy"] > 0.8 and clean.metrics["concept_auc"] == 0.5


@pytest.mark.parametrize("layers", ["dropout", "batch norm"])
def test_a_sharpness_aware_step_of_no_length_is_a_plain_step(features, few_birds, layers):
    data = features if layers == "dropout" else few_birds
    options = {"epochs": 2, "optimizer": "sgd", "learning_rate": 0.01, "stop_on": "never"}
    plain, aware = (run(data, sharpness=radius, **options).model for radius in (0, 1e-12))
    torch.testing.assert_close(aware.state_dict(), plain.state_dict())
