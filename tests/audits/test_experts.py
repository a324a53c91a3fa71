"""An expert's answers for a few whole images cure errors that the labels cannot expose."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from cpo_tutorial import InputError, run
from cpo_tutorial.audit import audit_labels, audit_table, images_to_review, repair
from cpo_tutorial.data import cub_features, wbcatt_features
from cpo_tutorial.metrics import concept_auc


def reviewed(given, truth, count):
    rows, answers = images_to_review(given, count), torch.full_like(given.train.concepts, torch.nan)
    answers[rows] = truth.train.concepts[rows]
    return replace(given, train=replace(given.train, reviewed=answers)), rows


def test_the_machine_labels_training_and_validation_birds_alone():
    machine, paper = cub_features(labels="machine"), cub_features()
    assert machine.test.identity()[1] == paper.test.identity()[1]
    assert torch.equal(machine.test.concepts, paper.test.concepts)
    assert (machine.train.concepts.mean(0) - 0.2).abs().max() < 0.03
    assert 0.2 < (machine.val.concepts != paper.val.concepts).float().mean() < 0.3


def test_one_chosen_image_for_most_species_cures_the_machines_labels():
    machine, paper = cub_features(labels="machine", classes=60), cub_features(classes=60)
    data, rows = reviewed(machine, paper, 50)
    assert len({*rows.tolist()}) == 50 and len(machine.train.classes[rows].unique()) >= 47
    (alone, _), (cured, audit) = (repair(each, soft=True) for each in (machine, data))
    before, after = (concept_auc(each.val.concepts, paper.val.concepts) for each in (alone, cured))
    assert before < 0.8 and after > 0.95 and audit.grounds == "images"
    assert torch.equal(cured.train.concepts[rows], paper.train.concepts[rows])
    assert cured.test is data.test


def test_right_labels_that_vary_within_a_class_stay_and_so_does_one_that_the_expert_never_saw():
    cells = wbcatt_features().train.take(slice(None, None, 6))
    rare = torch.arange(len(cells)) % 100 == 1
    labels = torch.column_stack([cells.concepts, rare])
    asked = torch.arange(len(cells))[:, None] % 25 == 0
    found = audit_labels(
        cells.inputs, labels, cells.classes, reviewed=labels.where(asked, torch.nan)
    )
    assert found.grounds == "images" and torch.equal(found.repaired, labels)


def test_without_a_repair_the_answers_only_replace_their_own_labels():
    machine, paper = cub_features(labels="machine", classes=5), cub_features(classes=5)
    data, rows = reviewed(machine, paper, 20)
    expected = machine.train.concepts.index_put((rows,), paper.train.concepts[rows])
    assert torch.equal(run(data, epochs=1).data.train.concepts, expected)


def test_a_tables_review_of_whole_images_is_spread_as_an_arrays_is():
    lots, kind = np.random.default_rng(0), np.arange(300) % 10
    features = lots.normal(size=(10, 8))[kind] + 0.5 * lots.normal(size=(300, 8))
    truth, said = lots.integers(2, size=(2, 10, 6))[:, kind]
    np.save("features.npy", features)
    table = pd.DataFrame(said, columns=[*"abcdef"]).assign(image=range(300), **{"class": kind})
    review = pd.DataFrame(truth[:30], columns=[*"abcdef"]).rename_axis(
        index="image", columns="concept"
    )
    found = audit_table(
        table, features="features.npy", reviewed=review.stack().rename("truth").reset_index()
    )
    answers = np.where(np.arange(300)[:, None] < 30, truth, np.nan)
    for audit in (found, audit_labels(features, said, kind, reviewed=answers)):
        assert (audit.posterior.round().numpy() == truth).all()
        assert audit.flip_rate == pytest.approx((said != truth).mean(), abs=0.02)


@pytest.mark.parametrize("count", [5, 501])
def test_a_budget_that_cannot_work_is_refused(count):
    with pytest.raises(InputError, match="20 to 500"):
        images_to_review(cub_features(), count)
