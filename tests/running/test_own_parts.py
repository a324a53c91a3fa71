"""A reader's own loss, model and noise."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import nn

import cpo_tutorial as cpo
from cpo_tutorial import InputError, TrainingError, load_model, predict, run, save_model
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.losses import bce_loss, cpo_loss, gce_loss
from cpo_tutorial.models import CBM, Architecture, ConceptModel, Encoding, build_model
from cpo_tutorial.recorded import read_results
from cpo_tutorial.views.widgets import intervention_desk


def mine(logits, labels):
    return bce_loss(logits, labels)


class Rounded(CBM):
    def classify(self, encoding, corrections=None):
        return super().classify(encoding._replace(logits=9 * encoding.logits), corrections)


def logits_of(result):
    return predict(result, result.data.test).class_logits


def test_a_function_trains_as_the_loss_that_it_computes(features):
    for own, name in [(mine, "bce"), (partial(gce_loss, exponent=0.7), "gce")]:
        ours, theirs = (run(features, loss=each, epochs=3) for each in (own, name))
        assert torch.equal(logits_of(ours), logits_of(theirs))
    assert ours.settings.method == "CBM-gce_loss"
    assert run(features, loss=cpo_loss, model=CBM, epochs=1).settings.method == "CBM-CPO"


def test_a_loss_that_draws_follows_the_seed(features):
    first, second = (run(features, loss=partial(cpo_loss, beta=2), epochs=2) for _ in range(2))
    assert torch.equal(logits_of(first), logits_of(second))


def test_fit_takes_a_function_and_a_model_of_ones_own(few_birds):
    spec, found = Architecture(Rounded, few_birds.concept_names, few_birds.class_names), []
    for recipe, loss in [(cpo.Recipe(loss=mine, epochs=1), None), (cpo.Recipe(epochs=1), mine)]:
        found.append(cpo.fit(model := build_model(spec), few_birds, recipe, loss=loss))
    assert found[0].equals(found[1]) and type(model) is Rounded
    with pytest.raises(InputError, match="build it first"):
        cpo.fit(Rounded, few_birds, recipe)


def test_a_comparison_sets_a_function_against_both_losses(features, capsys):
    options = {"seeds": 2, "concept_weights": [3], "epochs": 2}
    found = cpo.compare_losses(features, "out", loss=mine, model=Rounded, **options)
    ours = found.query("method == 'Rounded-mine' and score == 'task_accuracy'")
    assert list(ours["baseline"]) == ["Rounded-CPO", "Rounded-BCE + RandInt", "No concepts"]
    assert ours["difference"].iloc[1] == 0
    said = capsys.readouterr().out
    assert "mine or CPO? " in said and "mine or BCE? " in said


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": lambda logits, labels: logits - labels}, "must return a scalar"),
        ({"loss": lambda logits, labels: logits.detach().sum()}, "has a gradient"),
        ({"loss": mine, "imbalance_weights": True}, "a loss for each concept"),
        ({"loss": mine, "class_prior": True}, "Only CPO has a prior"),
        ({"loss": "own:mine:0123"}, "never saved"),
        ({"model": nn.Linear}, "subclass of ConceptModel"),
        ({"noise": lambda labels, generator: labels[:, :1]}, "one shape"),
        ({"noise": lambda labels, generator: 2 * labels}, "0, 1 or NaN"),
        ({"noise": lambda labels, generator: labels, "noise_kind": "group"}, "Leave noise_kind"),
    ],
)
def test_a_part_that_does_not_fit_is_named(features, settings, message):
    with pytest.raises(InputError, match=message):
        run(features, epochs=1, **settings)


def test_a_loss_that_trips_on_unknown_labels_is_told_so(features):
    features.train.concepts[0, 0] = torch.nan
    with pytest.raises(TrainingError, match="must leave out labels that are NaN"):
        run(features, loss=lambda logits, labels: (logits - labels).square().mean(), epochs=1)


def test_a_noise_follows_the_seed_and_spares_the_test_split_and_the_unknown(features):
    def forgetful(labels, generator):
        return labels.masked_fill_(torch.rand(labels.shape, generator=generator) < 0.5, 0)

    features.train.concepts[:20, 0] = torch.nan
    before = features.train.concepts.nansum()
    a, b, c = (run(features, noise=forgetful, epochs=1, seed=seed).data for seed in (0, 0, 1))
    assert a.identity() == b.identity() != c.identity()
    assert 0.4 < a.train.concepts.nansum() / before < 0.6
    assert features.train.concepts.nansum() == before and a.train.concepts[:20, 0].isnan().all()
    assert torch.equal(a.test.concepts, features.test.concepts)


def test_a_subclass_comes_back_as_itself_or_is_refused(features):
    result = run(features, model=Rounded, epochs=2, out="run")
    save_model(Rounded(run(features, epochs=1).model.architecture), "built as a cbm")
    for folder in ("run", "built as a cbm"):
        with pytest.raises(InputError, match="model=Class"):
            load_model(folder)
        with pytest.raises(InputError, match="saved as a Rounded, not a CBM"):
            load_model(folder, model=CBM)
    again = predict(load_model("run", model=Rounded), features.test).class_logits
    assert torch.equal(again, logits_of(result))
    assert read_results("run")["method"].item() == "Rounded-CPO"
    with pytest.warns(Notice, match="had finished"):
        assert type(run(features, model=Rounded, epochs=2, out="run").model) is Rounded
    with pytest.warns(Notice, match="may have changed"):
        load_model("run", model=type("Rounded", (CBM,), {}))


def test_a_subclass_that_version_1_saved_as_ours_can_be_had_back(features):
    save_model(run(features, model=Rounded, epochs=1).model, "old")
    stored = json.loads(Path("old/model.json").read_text())
    Path("old/model.json").write_text(json.dumps(stored | {"model": "cbm", "format_version": 1}))
    assert type(load_model("old", model=Rounded)) is Rounded


def test_a_subclass_is_not_explained_or_exported_as_if_it_were_ours(few_birds):
    result, birds = run(few_birds, model=Rounded, epochs=1), few_birds.test.take(slice(2))
    assert not cpo.explain(result, birds)[0].exact
    assert intervention_desk(result, birds).html() is None


def test_a_model_needs_only_encode_and_classify(features):
    class Bare(ConceptModel):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.read, self.decide = nn.Linear(self.backbone.width, 6), nn.Linear(6, 6)

        def encode(self, inputs, generator=None):
            return Encoding(self.read(self.backbone(inputs)))

        def classify(self, encoding, corrections=None):
            return self.decide(cpo.interventions.intervene(encoding.logits.sigmoid(), corrections))

    assert run(features, model=Bare, epochs=20).metrics["concept_auc"] > 0.9


def test_a_model_that_replaces_forward_is_refused_and_has_one_set_of_answers(features):
    class Doubled(CBM):
        def forward(self, inputs, corrections=None):
            return super().forward(-2 * inputs, corrections)

    with pytest.raises(InputError, match="Doubled replaces forward"):
        run(features, model=Doubled, epochs=1)
    result = run(features, epochs=3, out="run")
    stored_earlier = load_model("run", model=Doubled)
    assert torch.equal(predict(stored_earlier, features.test).class_logits, logits_of(result))
