"""``repair=True`` trains on the audit's posterior, and a plain run's report says when to."""

from dataclasses import replace

import pytest
import torch

from cpo_tutorial import InputError, add_noise, run
from cpo_tutorial.audit import repair
from cpo_tutorial.data import cub_features, wbcatt_features
from cpo_tutorial.metrics import calibration_error
from cpo_tutorial.running import labels as label_noise

QUICK = {"classes": 40, "epochs": 15, "seed": 7, "progress": False}


def names_the_flag(result):
    return any("--repair" in warning for warning in result.report.warnings)


def test_it_undoes_flips_at_a_rate_that_it_is_not_told():
    clean, plain, mended = (
        run("cub_features", **QUICK | settings)
        for settings in ({"loss": "bce"}, {"noise": 0.25}, {"noise": 0.25, "repair": True})
    )
    auc = [each.metrics["concept_auc"] for each in (clean, plain, mended)]
    assert auc[2] > auc[0] - 0.01 and auc[2] > auc[1] + 0.02
    assert mended.metrics["corrected_accuracy"] >= mended.metrics["task_accuracy"]
    errors = [calibration_error(r.report.probs, r.data.test.concepts) for r in (plain, mended)]
    assert errors[0] > 0.2 and errors[1] < 0.03
    assert [*map(names_the_flag, (clean, plain, mended))] == [False, True, False]
    assert torch.equal(mended.data.test.concepts, clean.data.test.concepts)
    assert mended.settings.method == "CBM-CPO on the posterior"


def test_the_labels_are_the_audits_posterior_and_runs_that_differ_in_lambda_share_it(
    features, monkeypatch
):
    settings = {"noise": 0.2, "repair": True, "epochs": 1}
    data = run(features, **settings).data
    posterior = repair(add_noise(features, 0.2))[1].posterior
    assert torch.allclose(torch.cat([data.train.concepts, data.val.concepts]), posterior)
    hard = run(features, soft_repair=False, **settings)
    assert {*hard.data.train.concepts.unique().tolist()} == {0, 1}
    assert hard.settings.estimator == "gumbel"
    monkeypatch.setattr(label_noise, "repair", None)
    run(features, soft_repair=False, concept_weight=1, **settings)
    with pytest.raises(TypeError):
        run(features, soft_repair=False, seed=1, **settings)
    with pytest.raises(InputError, match="Add repair"):
        run(features, soft_repair=True)


def test_unknown_training_labels_are_inferred_unless_only_one_value_was_ever_seen(features):
    labels = features.train.concepts.clone()
    labels[::5], labels[:, 0] = torch.nan, labels[:, 0].where(labels[:, 0] == 1, torch.nan)
    val = features.val.concepts.clone().index_fill_(1, torch.tensor(0), torch.nan)
    names = tuple("abcdefgh"[: labels.shape[1]])
    train, val = features.train.relabelled(labels), features.val.relabelled(val)
    data = replace(features, train=train, val=val, concept_names=names)
    mended = repair(data, soft=True)[0].train.concepts
    assert torch.equal(mended[:, 0].isnan(), labels[:, 0].isnan())
    assert (mended - features.train.concepts)[::5, 1:].abs().mean() < 0.05


def test_words_that_move_within_a_group_are_put_back():
    birds = cub_features(classes=60)
    noisy = add_noise(birds, 0.4, kind="group", seed=3)
    before, after = (
        (each.train.concepts != birds.train.concepts).float().mean()
        for each in (noisy, repair(noisy)[0])
    )
    assert after < before / 3


def test_on_published_labels_no_value_loses_its_weight():
    cells = wbcatt_features()
    soft = repair(cells, soft=True)[0].train.concepts
    kept = (soft * cells.train.concepts).sum(0) / cells.train.concepts.sum(0)
    assert kept.min() > 0.98
