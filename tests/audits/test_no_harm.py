"""A repair changes only what flips explain, and says what it changed."""

import numpy as np
import pytest
import torch

from cpo_tutorial import add_noise, from_arrays, run
from cpo_tutorial.audit import audit_labels, repair
from cpo_tutorial.data import wbcatt_features


def profiled(rows=800, flips=0.05):
    """Eight classes, which the features show, and whose ten concepts follow from them."""
    rng = np.random.default_rng(0)
    classes = np.arange(rows) % 8
    truth = (rng.random((8, 10)) < 0.5)[classes]
    features = np.column_stack([4 * np.eye(8)[classes], 3 * truth]) + rng.normal(size=(rows, 18))
    return features, truth, truth ^ (rng.random(truth.shape) < flips), classes


@pytest.mark.parametrize("rows", [130, 380, 540])
@pytest.mark.parametrize("seed", range(3))
def test_published_blood_cells_are_left_as_they_are(rows, seed):
    data = wbcatt_features()
    some = data.train.take(torch.tensor(np.random.default_rng(seed).permutation(4000)[:rows]))
    table = from_arrays(some.inputs, some.concepts, some.classes, concept_names=data.concept_names)
    audit = repair(table)[1]
    assert not audit.changed.any()
    assert audit.settled or audit.p_wrong.max() <= 0.5


def test_two_fifths_of_a_class_are_no_flips():
    features, truth, labels, classes = profiled()
    column = np.flatnonzero(~truth[0])[0]
    finding = np.flatnonzero(classes == 0)[:40]
    labels[finding, column] = truth[finding, column] = True
    repaired = audit_labels(features, labels, classes).repaired.numpy()
    assert repaired[finding, column].all()
    assert (repaired != truth).mean() < 0.3 * (labels != truth).mean()


def test_a_rare_concept_that_nothing_shows_is_kept_beside_flips():
    features, _, labels, classes = profiled()
    rare = np.random.default_rng(1).random(len(labels)) < 0.04
    audit = audit_labels(features, np.column_stack([labels, rare]), classes)
    assert audit.changed.any() and not audit.changed[:, -1].any()


@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_units_do_not_matter(unit):
    features, _, labels, classes = profiled(flips=0.15)
    plain, scaled = (audit_labels(features * each, labels, classes) for each in (1, unit))
    assert (plain.repaired != scaled.repaired).float().mean() < 0.001 < plain.flip_rate


def test_a_wrong_class_is_named_and_its_concepts_are_kept():
    features, truth, _, classes = profiled(200)
    given = np.where(np.arange(200) < 10, (classes + 1) % 8, classes)
    audit = audit_labels(features, truth, given)
    assert set(audit.classes["row"]) <= set(range(10)) and len(audit.classes) >= 7
    assert audit.classes["likely"].tolist() == [str(classes[n]) for n in audit.classes["row"]]
    assert "Classes are not counted" in str(audit) and not audit.changed.any()


def test_a_run_says_what_its_repair_changed():
    features, _, labels, classes = profiled()
    data = from_arrays(features, labels, classes)
    result = run(data, repair=True, epochs=2)
    changes = result.report.changes
    assert changes.lost.sum() + changes.gained.sum() == repair(data)[1].changed.sum() > 200
    assert "What the repair changed" in result.report.text(result.settings, result.metrics)


@pytest.mark.parametrize("step", [3, 8])
def test_a_value_that_one_class_alone_often_lacks_is_not_erased_there(step):
    def thinned(data):
        return data.map_splits(lambda split: split.take(slice(0, None, step)))

    cells = wbcatt_features()
    truth, dense = thinned(cells).train, cells.concept_names.index("chromatin_density::densely")
    mended = repair(thinned(add_noise(cells, 0.1, kind="group", seed=4)), progress=False)[0].train
    monocytes = truth.classes == cells.class_names.index("Monocyte")
    assert mended.concepts[monocytes & (truth.concepts[:, dense] == 1), dense].mean() > 0.7
