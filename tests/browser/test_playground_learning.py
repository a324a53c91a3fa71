"""The playground's JavaScript trains as PyTorch does, and each preset makes its point."""

import json
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
import torch
from torch.nn.functional import cross_entropy, linear

from cpo_tutorial import bce_loss, cpo_loss
from cpo_tutorial.interventions import intervene
from cpo_tutorial.losses import ESTIMATORS

SCRIPTS = Path(__file__).parents[2] / "book/_static/playground"
SEEDS = [1, 2, 3, 4, 5, 6]  # The page opens with the first, and "New points" counts up.


@pytest.fixture(scope="module")
def javascript(browser):
    page = browser.new_page()
    for name in ("learning", "presets", "drawing"):
        page.add_script_tag(path=SCRIPTS / f"{name}.js")
    yield page.evaluate
    page.close()


# Lists cross from the browser far faster as one string.
TRACE = """([recipe, steps, spread]) => {
  const { FEATURES, LEARNING_RATE, WEIGHT_DECAY, Learner, drawLuck, gradient, range } = Learning;
  const points = Learning.makePoints(1, 0.3);
  const learner = new Learner(1, recipe);
  learner.weights = learner.weights.map((weight) => weight * spread);
  const start = [...learner.weights];
  const pulls = points.map((point) => [0, 1].map((concept) => learner.pull(point, concept)));
  const lucks = range(steps, () => drawLuck(learner.random, recipe.randint, points));
  const gradients = lucks.map((luck) => [...gradient(learner.weights, points, recipe, luck)]);
  lucks.forEach((luck) => learner.step(points, luck));
  const dense = ({ indices, values }) => range(FEATURES, (n) => values[indices.indexOf(n)] ?? 0);
  return JSON.stringify({
    features: points.map(dense), labels: points.map((point) => point.labels),
    classes: points.map((point) => point.target), start, pulls, lucks, gradients,
    end: [...learner.weights], learning_rate: LEARNING_RATE, weight_decay: WEIGHT_DECAY,
  });
}"""


def double(values):
    return torch.tensor(values, dtype=torch.float64)


class Twin:
    """The playground's model in PyTorch, with the package's losses and the page's luck."""

    def __init__(self, javascript, loss, weight, randint, steps, spread):
        recipe = {"loss": loss, "lambda": weight, "randint": randint}
        self.page = json.loads(javascript(TRACE, [recipe, steps, spread]))
        self.loss, self.weight = loss, weight
        self.features, self.labels = double(self.page["features"]), double(self.page["labels"])
        layer, head = double(self.page["start"]).split(2 * self.features.shape[1])
        self.layer, self.head = layer.view(2, -1).clone(), head.view(4, 3).clone()
        self.weights = [self.layer.requires_grad_(), self.head.requires_grad_()]

    def concept_loss(self, logits, uniforms, **options):
        if self.loss == "bce":
            return bce_loss(logits, self.labels, **options)
        with patch("cpo_tutorial.losses.uniform", return_value=uniforms):
            return cpo_loss(logits, self.labels, estimator=self.loss, **options)

    def objective(self, luck):
        logits = linear(self.features, self.layer)
        corrections = self.labels.where(torch.tensor(luck["revealed"]), torch.nan)
        shown = intervene(logits.sigmoid(), corrections)
        class_logits = linear(shown, self.head[:, :2], self.head[:, 2])
        task_loss = cross_entropy(class_logits, torch.tensor(self.page["classes"]))
        return task_loss + self.weight * self.concept_loss(logits, double([luck["uniforms"]]))


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


@pytest.mark.parametrize(("weight", "randint"), [(1, 0), (30, 0.5), (0, 0.5)])
@pytest.mark.parametrize("loss", ["bce", *ESTIMATORS])
def test_the_gradients_are_pytorchs(javascript, loss, weight, randint):
    twin = Twin(javascript, loss, weight, randint, steps=12, spread=20)
    assert len({tuple(luck["revealed"]) for luck in twin.page["lucks"]}) == (4 if randint else 1)
    for luck, gradient in zip(twin.page["lucks"], twin.page["gradients"], strict=True):
        wanted = flat(torch.autograd.grad(twin.objective(luck), twin.weights))
        torch.testing.assert_close(double(gradient), wanted, rtol=0, atol=1e-9)


def test_the_steps_are_adams(javascript):
    twin = Twin(javascript, "gumbel", 5, 0.25, steps=20, spread=1)
    decayed = {"params": twin.layer, "weight_decay": twin.page["weight_decay"]}
    optimiser = torch.optim.Adam([decayed, {"params": twin.head}], lr=twin.page["learning_rate"])
    for luck in twin.page["lucks"]:
        optimiser.zero_grad()
        twin.objective(luck).backward()
        optimiser.step()
    torch.testing.assert_close(double(twin.page["end"]), flat(twin.weights))


@pytest.mark.parametrize("loss", ["bce", *ESTIMATORS])
def test_a_pull_is_the_length_of_one_labels_mean_gradient(javascript, loss):
    twin = Twin(javascript, loss, 1, 0, steps=0, spread=20)
    logits = linear(twin.features, twin.layer)
    draws = torch.linspace(0.0005, 0.9995, 1000).double()[:, None, None]
    (slopes,) = torch.autograd.grad(twin.concept_loss(logits, draws, reduction="sum"), logits)
    wanted = slopes.abs() * twin.features.norm(dim=1, keepdim=True)
    torch.testing.assert_close(double(twin.page["pulls"]), wanted, rtol=0, atol=0.03)


def test_the_luck_is_fair(javascript):
    lucks = Twin(javascript, "bce", 1, 0.25, steps=200, spread=1).page["lucks"]
    assert double([luck["revealed"] for luck in lucks]).mean() == pytest.approx(0.25, abs=0.06)
    tenths = double([luck["uniforms"] for luck in lucks]).histc(10, 0, 1)
    assert (tenths / tenths.mean() - 1).abs().max() < 0.05


def test_arrow_keys_reach_every_point(javascript):
    reached = """(seed) => {
      const points = Learning.makePoints(seed, 0);
      const found = new Set([Drawing.nearest(points, { x: 0, y: 0 })]);
      for (const point of found) {
        for (const way of [[1, 0], [-1, 0], [0, 1], [0, -1]]) {
          found.add(Drawing.neighbour(points, point, way));
        }
      }
      return found.size / points.length;
    }"""
    assert {javascript(reached, seed) for seed in range(1, 31)} == {1}


RACE = """([name, seed, flipsOne]) => {
  const race = new Learning.Race({ ...PRESETS.find((each) => each.name === name).settings, seed });
  const train = (steps) => Learning.range(steps, () => race.step());
  const middle = Drawing.nearest(race.points, { x: 0, y: 0 });
  train(Learning.STEPS);
  const scores = race.scores();
  if (flipsOne) {
    Learning.flip(middle, 0);
    train(Learning.STEPS / 2);
  }
  return ["bce", "cpo"].map((method) => ({
    ...scores[method],
    repeats: race[method].repeats(race.points),
    middle_logit: race[method].logit(middle, 0),
  }));
}"""
WRONG = 2 * 36  # 30% of each concept's 120 labels


@pytest.fixture(scope="module")
def outcome(javascript):
    """BCE's and CPO's scores at the end of a preset, with a row for each seed."""

    @cache
    def of(preset, flips_one=False):
        pairs = [javascript(RACE, [preset, seed, flips_one]) for seed in SEEDS]
        return tuple(pd.DataFrame(rows) for rows in zip(*pairs, strict=True))

    return of


def test_every_preset_is_tested(javascript):
    source = Path(__file__).read_text(encoding="utf-8")
    names = javascript("PRESETS.map((preset) => preset.name)")
    assert names and [name for name in names if f'outcome("{name}"' not in source] == []


def test_cpo_helps(outcome):
    bce, cpo = outcome("CPO helps")
    assert (bce.repeats > WRONG / 2).all()
    assert (cpo.repeats < bce.repeats).all() and (cpo.task > bce.task + 0.02).all()


def test_true_labels_are_learned_and_one_flip_makes_a_hole(outcome):
    bce, cpo = outcome("True labels", flips_one=True)
    assert min(bce.concept.min(), cpo.concept.min()) > 0.93
    assert min((bce.middle_logit < 0).mean(), (cpo.middle_logit < 0).mean()) > 2 / 3


def test_bce_catches_up_at_half_the_weight(outcome):
    bce, cpo = outcome("Halve BCE’s λ")
    assert cpo.equals(outcome("CPO helps")[1])
    assert (bce.task > cpo.task - 0.01).all()


def test_cpo_does_not_help_at_a_very_large_weight(outcome):
    bce, cpo = outcome("CPO does not help")
    assert min(bce.repeats.min(), cpo.repeats.min()) > 0.9 * WRONG
    assert (cpo.task < bce.task + 0.02).all() and cpo.task.mean() < bce.task.mean() < 0.6


def test_with_no_concept_loss_the_concepts_are_a_private_code(outcome):
    bce, cpo = outcome("A private code")
    assert bce.equals(cpo) and bce.task.min() > 0.9
    assert (bce.concept > 0.9).mean() <= 1 / 3


def test_randint_alone_usually_ties_the_concepts_to_their_names(outcome):
    bce, _ = outcome("RandInt")
    assert (bce.concept > 0.9).mean() >= 2 / 3
