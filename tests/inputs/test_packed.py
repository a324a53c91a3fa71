"""The packed data sets are the real ones, and work wherever a data set's name does."""

from pathlib import Path

import numpy as np
import pytest
import torch

from cpo_tutorial import InputError, add_noise, load_table, run, sweep
from cpo_tutorial.data import cebab_features, cub_features, load_cub, wbcatt_features
from cpo_tutorial.data.sets import PACKED, packed


@pytest.mark.parametrize(
    ("load", "sizes", "concepts", "classes"),
    [
        (cub_features, [4796, 1198, 5794], 112, 200),
        (wbcatt_features, [6169, 1030, 3099], 29, 5),
        (cebab_features, [9848, 1666, 1680], 12, 5),
    ],
)
def test_each_has_its_splits_and_its_notice(load, sizes, concepts, classes):
    data = load()
    assert [split.inputs.shape for split in data.splits.values()] == [(n, 128) for n in sizes]
    assert (len(data.concept_names), len(data.class_names)) == (concepts, classes)
    name = data.name.removesuffix("_features")
    assert f"`{name}.npz`" in (packed.FOLDER / "NOTICE.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("load", [cub_features, cebab_features])
def test_one_persons_answers_differ_from_the_consensus_but_never_in_the_test_split(load):
    agreed, raw = load(), load(labels="raw")
    assert 0.05 < (raw.train.concepts - agreed.train.concepts).abs().nanmean() < 0.2
    torch.testing.assert_close(raw.test.concepts, agreed.test.concepts, equal_nan=True)
    with pytest.raises(InputError, match="label source"):
        load(labels="percentages")


def test_the_birds_have_the_crowds_certainties_for_noise_to_go_by():
    birds, raw = cub_features(), cub_features(labels="raw")
    assert raw.train.has_labels.sum() + raw.val.has_labels.sum() == 1198
    shares = birds.train.certainty.flatten().bincount()[1:] / birds.train.certainty.numel()
    assert shares.tolist() == pytest.approx([0.11, 0.07, 0.28, 0.55], abs=0.01)
    flipped = add_noise(birds, kind="certainty").train.concepts != birds.train.concepts
    assert flipped[birds.train.certainty == 1].float().mean() == pytest.approx(0.4, abs=0.01)


def test_the_splits_and_labels_are_those_of_the_archives(real_data):
    matrix = np.loadtxt(real_data("cub_checks") / "class_concepts_200x112.txt")
    columns = {"image_column": "path", "class_column": "label", "ignore_columns": ["img_name"]}
    for ours, theirs in [
        (cub_features(), load_cub(real_data("cub_boxes"), labels="paper")),
        (wbcatt_features(), load_table(real_data("wbcatt"), **columns)),
    ]:
        assert (ours.concept_names, ours.class_names) == (theirs.concept_names, theirs.class_names)
        for name, split in ours.splits.items():
            assert torch.equal(split.classes, theirs.splits[name].classes)
            assert torch.equal(split.concepts, theirs.splits[name].concepts)
    assert (packed.species_concepts().numpy() == matrix).all()


@pytest.mark.filterwarnings("ignore:The model trained on 4")
def test_their_names_work_in_a_sweep_and_in_a_run():
    Path("all.toml").write_text(f"[settings]\nepochs = 1\n[grid]\ndata = {[*PACKED]}")
    table = sweep("all.toml", "out")
    assert table["error"].tolist() == [""] * 3 and table["concept_auc"].min() > 0.55
    assert run("cub_features", classes=5, epochs=1).model.classes == 5
    with pytest.raises(InputError, match="features, not images"):
        run("cub_features", backbone="cnn")
