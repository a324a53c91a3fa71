"""Arrays and data frames go by name, and meet the same checks whatever they are given to."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from cpo_tutorial import (
    ConceptData,
    InputError,
    Split,
    evaluate,
    explain,
    from_arrays,
    load_model,
    predict,
    predict_table,
    run,
)
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.audit import audit_labels

MEASURES = ["girth", "height", "age", "bark", "shade", "slope"]


def trees(seed=0, rows=90, index="names"):
    """The two concepts lie well clear of their thresholds, so rounding cannot move a class."""
    rng = np.random.default_rng(seed)
    concepts = pd.DataFrame(rng.random((rows, 2)) < 0.5, columns=["stout", "tall"])
    features = pd.DataFrame(rng.normal(size=(rows, 6)), columns=MEASURES)
    features.iloc[:, :2] += 12 * concepts.to_numpy()
    classes = pd.Series(np.where(concepts.stout, "oak", np.where(concepts.tall, "fir", "yew")))
    labels = {"names": [f"t{n}" for n in range(rows)], "gaps": range(7, 7 + 3 * rows, 3)}
    return [part.set_axis(labels.get(index, part.index)) for part in (features, concepts, classes)]


def splits_of(*parts, **options):
    data = from_arrays(*parts, **options, report=False)
    return {
        row: (name, data.class_names[number], labels)
        for name, split in data.splits.items()
        for row, number, labels in zip(
            split.ids, split.classes, split.concepts.tolist(), strict=True
        )
    }


@pytest.fixture(scope="module")
def model():
    return run(from_arrays(*trees(rows=300), report=False), epochs=20, progress=False).model


@given(st.integers(0, 10**6), st.sampled_from(["names", "gaps", "numbers"]), st.data())
def test_order_and_rounding_change_no_split_and_no_class(model, seed, index, draw):
    parts = trees(seed, index=index)
    parts[0].iloc[-5:] = parts[0].iloc[:5].to_numpy()  # Copies.
    features, *labels = parts
    if draw.draw(st.booleans()):
        features = features[draw.draw(st.permutations(MEASURES))]
    if draw.draw(st.booleans()):
        features = features.astype("float16")
    orders = [draw.draw(st.sampled_from([None, 1, 2])) for _ in parts]
    changed = [
        part.sample(frac=1, random_state=order) if order else part
        for part, order in zip([features, *labels], orders, strict=True)
    ]
    if index == "numbers" and None in orders and any(orders):
        with pytest.raises(InputError, match="different orders"):
            splits_of(*changed)
    else:
        assert splits_of(*changed) == splits_of(*parts)
    before, after = (predict_table(model, each)["class"] for each in (parts[0], changed[0]))
    assert after.index.equals(changed[0].index) and after.to_dict() == before.to_dict()


def test_an_array_keeps_its_split_when_its_features_are_computed_again():
    features, concepts, classes = (part.to_numpy() for part in trees(rows=400))
    again = torch.tensor(features).bfloat16()
    assert splits_of(again, concepts, classes) == splits_of(features, concepts, classes)


def test_the_names_are_stored_and_serve_every_way_of_asking():
    features, concepts, classes = trees(rows=200)
    result = run(from_arrays(features, concepts, classes), epochs=5, out="out")
    assert load_model("out").architecture.feature_names == tuple(MEASURES)
    other = features[MEASURES[::-1]].rename(columns=str.upper)
    with_more = other.assign(note="by the gate")
    assert torch.equal(predict("out", with_more)[1], predict("out", features.to_numpy())[1])
    assert explain("out", with_more)[3].image == "t3"
    data = from_arrays(other, concepts, classes)
    assert evaluate("out", data)["concept_auc"] == result.metrics["concept_auc"]
    assert torch.equal(predict("out", data.test)[1], predict("out", result.data.test)[1])
    for ask in (predict, lambda _, frame: evaluate("out", from_arrays(frame, concepts, classes))):
        with pytest.raises(InputError, match="lack 1 of the model's columns, such as 'age'"):
            ask("out", features.rename(columns={"age": "years"}))


def test_numbered_columns_go_by_their_numbers_and_names_without_a_match_draw_a_notice():
    features, concepts, classes = trees()
    result = run(from_arrays(features.to_numpy(), concepts, classes), epochs=1)
    numbered = pd.DataFrame(features.to_numpy())
    assert torch.equal(*(predict(result, each)[1] for each in (numbered, numbered.iloc[:, ::-1])))
    with pytest.warns(Notice, match="no names for its features"):
        predict(result, features)


def test_corrections_and_a_review_go_by_name_too(model):
    features, concepts, classes = trees()
    shuffled = concepts.iloc[::-1, ::-1]
    in_order = torch.tensor(concepts.to_numpy("f4"))
    assert torch.equal(*(predict(model, features, each)[1] for each in (shuffled, in_order)))
    wrong = concepts.assign(tall=concepts.tall ^ (concepts.index == "t4"))
    found = audit_labels(features, wrong[::-1], classes.sort_index(), reviewed=shuffled)
    assert found.changed.nonzero().tolist() == [[4, 1]]


@pytest.mark.parametrize("bad", [np.nan, np.inf, pd.NA, 1e300])
def test_a_feature_that_is_not_finite_is_refused_at_every_door(model, bad):
    features, concepts, classes = trees()
    features = features.astype(object)
    features.loc["t8", "bark"] = bad
    doors = [from_arrays, audit_labels, lambda x, *_: predict_table(model, x)]
    doors += [lambda x, *_: Split(x, torch.ones(90, 1), torch.ones(90).long())]
    for door in doors:
        with pytest.raises(InputError, match="row t8, column bark is not finite"):
            door(features, concepts, classes)
    with pytest.raises(InputError, match="row 0, column 0 is not finite"):
        predict(model, torch.full((1, 6), torch.nan))


@pytest.mark.parametrize(
    "form",
    [
        sparse.csr_matrix,
        sparse.coo_array,
        lambda values: torch.tensor(values).to_sparse(),
        lambda values: torch.tensor(values, requires_grad=True),
        lambda values: [*torch.tensor(values)],
        lambda values: pd.Series([*values]),
        lambda values: pd.DataFrame({"embedding": values.tolist()}),
        np.ndarray.tolist,
    ],
)
def test_other_forms_of_the_same_numbers(model, form):
    features, concepts, classes = (part.to_numpy() for part in trees())
    ours, plain = (from_arrays(each, concepts, classes) for each in (form(features), features))
    assert torch.equal(ours.train.inputs, plain.train.inputs)
    assert torch.equal(*(predict(model, each)[1] for each in (form(features), features)))


def test_a_hand_made_split_may_be_in_bfloat16(features):
    rounded = [Split(s.inputs.bfloat16(), s.concepts, s.classes) for s in features.splits.values()]
    data = ConceptData("mine", *rounded, features.concept_names, features.class_names)
    assert run(data, epochs=10, out="out").metrics["task_accuracy"] > 0.8
    assert Path("out/report.html").exists()


def with_first(part, value):
    return pd.Series([value, *part[1:]], part.index)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, c, y: (x, c.iloc[1:], y), "only one has the index t0"),
        (
            lambda x, c, y: (x.to_numpy(), c, y[::-1]),
            "concepts and classes are in different orders",
        ),
        (lambda x, c, y: (x, c[::-1], y.tolist()), "different orders"),
        (lambda x, c, y: (x.assign(kind="elm"), c, y), "Column 'kind': features must be numbers"),
        (lambda x, c, y: (x.assign(day=pd.Timestamp(0)), c, y), "Column 'day'"),
        (lambda x, c, y: (x[["age", "age"]], c, y), "Two columns of the features are named 'age'"),
        (lambda x, c, y: (x, c[["tall", "tall"]], y), "Two columns of the concepts"),
        (lambda x, c, y: (pd.Series([[1, 2], [3]]), [[0], [1]], [0, 1]), "as many in every row"),
        (lambda x, c, y: (sparse.eye_array(40_000), c, y), "TruncatedSVD"),
        (lambda x, c, y: (x, c, with_first(c.tall * 1.0, -1.0)), "Row t0.*no class"),
        (lambda x, c, y: (x, c, with_first(y, "unknown")), "Row t0.*no class"),
        (lambda x, c, y: (x, c, with_first(y, "oak; fir")), "several classes"),
    ],
)
def test_what_could_mean_two_things_is_refused(change, message):
    for door in (from_arrays, audit_labels):
        parts = change(*trees())
        if door is from_arrays or "of the concepts" not in message:
            with pytest.raises(InputError, match=message):
                door(*parts)


@pytest.mark.parametrize("missing", [pd.NA, None, np.nan, ""])
def test_a_missing_group_is_refused(missing):
    parts = trees()
    with pytest.raises(InputError, match=re.escape("Row t0, column 'groups': there is no group")):
        from_arrays(*parts, groups=with_first(parts[2].str[0], missing))


def test_classes_and_groups_are_spelt_as_in_a_table():
    features, concepts, classes = trees()
    groups = [f"{'Pp'[n % 2]}lot {n // 2}" for n in range(90)]
    with pytest.warns(Notice, match="letter case"):
        data = from_arrays(features, concepts, with_first(classes, "OAK "), groups=groups)
    assert data.class_names == ("fir", "oak", "yew")
    assert sum(len({*split.groups}) for split in data.splits.values()) == 45
    assert from_arrays(features, concepts, 2 * concepts.tall - 1).class_names == ("-1", "1")
