"""A reason's sign is what correcting it does, and a correction has one meaning."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import cpo_tutorial as cpo
from cpo_tutorial.cli import main
from cpo_tutorial.data import wbcatt_features
from cpo_tutorial.data.images import save_images

CELLS = wbcatt_features()
SOME = CELLS.test.inputs[::150]


@cache
def model_of(name="cbm"):
    return cpo.run(CELLS, model=name, epochs=2, progress=False).model


def as_tensor(column, answer):
    names = CELLS.concept_names
    labels = [
        float(name == f"{column}::{answer}" or (name == column and answer == "yes"))
        if name.partition("::")[0] == column
        else np.nan
        for name in names
    ]
    return torch.tensor([labels])


@pytest.mark.parametrize(("name", "cards"), [("cbm", 200), ("cem", 30)])
def test_each_line_is_what_correcting_it_would_cost_the_lead(name, cards):
    model, inputs = model_of(name), CELLS.test.inputs[::15][:cards]
    for row, why in zip(inputs, cpo.explain(model, inputs), strict=True):
        assert sorted(why.reasons.index) == sorted(CELLS.group_names)
        assert why.runner_up_probability <= min(why.probability, 1 - why.probability) + 1e-6
        changes = [as_tensor(*each) for each in why.reasons["otherwise"].items()]
        corrections = torch.cat([torch.full_like(changes[0], torch.nan), *changes])
        logits = cpo.predict(model, row.expand(len(corrections), -1), corrections).class_logits
        first, second = map(CELLS.class_names.index, (why.class_name, why.runner_up))
        lead = logits[:, first] - logits[:, second]
        assert why.reasons["favours"].tolist() == pytest.approx((lead[0] - lead[1:]), abs=1e-3)


def review(*rows):
    return pd.DataFrame(rows, columns=["image", "concept", "truth"])


@pytest.mark.parametrize(
    ("column", "answer", "forms"),
    [
        ("granule_type", "nil", [{"granule_type::nil": 1}, {"Granule_Type": " NIL"}]),
        ("granule_type", "nil", [{f"granule_type::{w}": 0 for w in ("coarse", "round", "small")}]),
        ("cell_size", "big", [{"cell_size::small": "no"}, {"cell_size::big": np.True_}]),
        ("granularity", "no", [{"granularity": 0}, {"granularity": torch.tensor(0.0)}]),
    ],
)
def test_a_correction_means_the_same_however_it_is_written(column, answer, forms):
    expected = cpo.predict_table(model_of(), SOME, {column: answer})
    logits = cpo.predict(model_of(), SOME, as_tensor(column, answer).expand(len(SOME), -1))[1]
    assert expected["class"].tolist() == [CELLS.class_names[n] for n in logits.argmax(1)]
    for form in [*forms, review(*((n, column, answer) for n in range(len(SOME))))]:
        pd.testing.assert_frame_equal(cpo.predict_table(model_of(), SOME, form), expected)


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        ({"granule_type::nil": 1, "granule_type": "small"}, "several words for 'granule_type'"),
        ({"cell_size::big": 0, "cell_size::small": 0}, "rule out all"),
        ({"granularity": "perhaps"}, "must be 0 or 1"),
        (review((0, "granularity", "yes"), (0, "granularity", "no")), "row 3: Another correction"),
        (review((0, "granule_type", "nill")), "row 2: .*Did you mean 'granule_type::nil'"),
        (review(("other.png", "granularity", "no")), "none of these images"),
        (review((0, "granularity", "")), "answer nothing"),
    ],
)
def test_corrections_that_cannot_be_meant_are_refused(corrections, message):
    with pytest.raises(cpo.InputError, match=message):
        cpo.predict_table(model_of(), SOME, corrections)


def test_the_command_takes_a_review_as_people_save_it(capsys):
    birds = cpo.toy_birds(classes=6, sizes=(120, 48, 3))
    cpo.run(birds, epochs=1, out="run")
    for folder in ("new/a", "new/b"):
        save_images(birds.test.inputs, folder)
    rows = ["My answers;;;", "Image;Concept;label;Truth", "a\\00001.png;Beak;cone;Hooked", ";;;"]
    rows += ["new/b/00002.png;tail::fan;0;YES", "a/00000.png;legs;long;", "gone.png;legs;;long"]
    Path("review.csv").write_text("\r\n".join(rows), "utf-8-sig")
    assert main(["predict", "run", "new", "--corrections", "review.csv", "--out", "out"]) == 0
    assert "other images are left out: 1" in capsys.readouterr().err
    said = pd.read_csv("out/predictions.csv")
    assert (said[["beak::hooked", "tail::fan"]] == 1).to_numpy().nonzero()[0].tolist() == [1, 5]
    with pytest.raises(cpo.InputError, match="Give more of its path"):
        cpo.predict_table("run", "new", review(("00001.png", "beak", "cone")))
