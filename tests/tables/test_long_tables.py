"""A row for each answer, raters and certainty, and soft labels."""

import numpy as np
import pandas as pd
import pytest
import torch

from cpo_tutorial import InputError, from_arrays, load_table, run
from cpo_tutorial.cli import main
from cpo_tutorial.data.tables.cells import LIMITS, PLACES
from cpo_tutorial.data.tables.reader import read_table

pytestmark = pytest.mark.filterwarnings("error::cpo_tutorial._support.errors.Notice")

LONG = [
    "image,class,concept,label,rater,certainty",
    "a.png,jay,wing,red,r2,sure",
    "a.png,jay,crest,yes,r1,sure",
    "b.png,owl,crest,1,r1,guess",
    "./A.png,jay,Crest ,no,r2,guess",
    "b.png,owl,crest,0,r3,sure",
    "a.png,jay,crest,1,R3,sure",
    "b.png,owl,wing,blue,r3,sure",
    "c.png,owl,wing,red,r3,guess",
    "c.png,owl,crest,,r3,guess",
]


@pytest.fixture
def wide():
    """Forty images that exist only as features."""
    features = np.random.default_rng(0).normal(size=(40, 3))
    names = [f"photo {n}" for n in range(40)]
    np.savez("features.npz", features=features[::-1], image=names[::-1])
    np.save("features.npy", features)
    table = pd.DataFrame(1 * (features > 0), columns=["x", "y", "z"])
    return table.assign(**{"image": names, "class": table["x"]})


def melted(table):
    return table.melt(["image", "class"], var_name="concept", value_name="label")


def test_a_label_is_the_majority_or_on_request_the_mean(read, labels):
    wings = {"wing::blue": [0, 1, 0], "wing::red": [1, 0, 1]}
    table = read(*LONG)
    assert [*labels(table).items()] == [*wings.items(), ("crest", [1, None, None])]
    assert [path.name for path in table.images.paths] == ["a.png", "b.png", "c.png"]
    assert (table.class_names, table.everything.classes.tolist()) == (("jay", "owl"), [0, 1, 1])
    assert "9 rows of answers, by 3 raters" in repr(table)
    assert labels(read(*LONG, soft_labels=True)) == wings | {"crest": [0.667, 0.5, None]}


def test_each_answer_keeps_its_rater_and_its_certainty(read):
    answers = read(*LONG).everything.answers
    assert answers.rater_names == ("r1", "r2", "r3")
    assert [each[0, 2].tolist() for each in answers[:3]] == [[1, 0, 1], [0, 1, 2], [1, 0, 1]]
    assert answers.raters[1, :2, 0].tolist() == [2, 2]
    assert answers.labels.isfinite().sum((1, 2)).tolist() == [5, 4, 2]


def test_a_raters_number_may_have_a_point_and_a_gap_is_no_name(read):
    raters = ["7", "7.0", "NaN", ""]
    rows = [f"{n}.png,{n},x,1,{rater}" for n, rater in zip("abcd", raters, strict=True)]
    answers = read("image,class,concept,label,rater", *rows).everything.answers
    assert answers.rater_names == ("(not named)", "7")
    assert answers.raters.flatten().tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("features", ["features.npy", "features.npz"])
def test_a_long_table_gives_what_its_wide_form_gives(wide, features):
    ours, theirs = (load_table(each, features=features) for each in (melted(wide), wide))
    for name, split in ours.splits.items():
        assert torch.equal(split.inputs, theirs.splits[name].inputs)
        assert torch.equal(split.concepts, theirs.splits[name].concepts)
        assert torch.equal(split.concepts, 1.0 * (split.inputs > 0))


def test_all_of_an_images_answers_stay_in_one_split(wide):
    answers = pd.concat([melted(wide).assign(rater=name) for name in "abc"])
    data = load_table(answers.sample(frac=1, random_state=0), features="features.npz")
    assert [len(split) for split in data.splits.values()] == pytest.approx([28, 4, 8], abs=1)
    assert len(torch.cat([each.inputs for each in data.splits.values()]).unique(dim=0)) == 40
    for split in data.splits.values():
        assert torch.equal(split.answers.labels, split.concepts[..., None].expand(-1, -1, 3))


def test_the_command_trains_on_soft_labels_and_scores_on_hard_ones(wide, capsys):
    given = melted(wide)
    answers = [given, given, given.assign(label=1)]
    pd.concat(answers, keys=[*"abc"], names=["rater"]).reset_index(0).to_csv("long.csv")
    options = {"features": "features.npz", "soft_labels": True}
    data = run("long.csv", epochs=1, **options).data
    assert data.train.concepts.unique().tolist() == pytest.approx([1 / 3, 1])
    assert torch.equal(data.test.concepts, 1.0 * (data.test.inputs > 0))
    flags = "--features features.npz --soft-labels --epochs 1 --noise-kind one_sided --noise 0.1"
    assert main(["train", "--data", "long.csv", *flags.split()]) == 0
    assert "An image's label is their mean" in capsys.readouterr().out


def test_a_wide_table_may_have_a_row_for_each_rater(read, labels):
    rows = ["image,class,x,who", "a.png,jay,1,p", "a.png,jay,1,q", "b.png,owl,0,q", "b.png,owl,1,p"]
    with pytest.raises(InputError, match=r"Row 3.* of row 2 too.*--rater-column"):
        read(*rows)
    table = read(*rows, rater_column="who")
    assert labels(table) == {"x": [1, None]}
    assert table.everything.answers.raters[:, 0].tolist() == [[0, 1], [1, 0]]


def test_words_with_no_majority_are_unknown_unless_nobody_gave_them(read, labels):
    given = {"a": "red red blue", "b": "red blue grey", "c": "grey red"}
    rows = [f"{n}.png,{n},wing,{word}" for n, words in given.items() for word in words.split()]
    assert labels(read("image,class,concept,label", *rows)) == {
        "wing::blue": [0, None, 0],
        "wing::grey": [0, None, None],
        "wing::red": [1, None, None],
    }


def test_a_list_of_what_is_present_needs_blanks_to_mean_no(read, labels):
    rows = ["image,class,concept,label", "a.png,jay,x,1", "a.png,jay,y,1", "b.png,owl,y,1"]
    assert "add --blank-means no" in repr(read(*rows))
    assert labels(read(*rows, blank_means="no")) == {"x": [1, 0], "y": [1, 1]}


def test_a_concept_can_be_ignored_and_other_columns_are_named(read):
    rows = [f"{row},{'time' if n == 0 else n}" for n, row in enumerate(LONG)]
    table = read(*rows, ignore_columns=["Wing"])
    assert table.concept_names == ("crest",) and "no use for 'time'" in repr(table)


@pytest.mark.parametrize(("name", "role"), [("worker", "rater"), ("Confidence", "certainty")])
def test_a_wide_tables_rater_or_certainty_does_not_become_concepts_in_silence(read, name, role):
    rows = [f"image,class,x,{name}", "a.png,jay,1,p", "b.png,jay,0,p", "c.png,owl,0,q"]
    with pytest.raises(InputError, match=f"--{role}-column '{name}'"):
        read(*rows)
    assert read(*rows, **{f"{role}_column": name}).concept_names == ("x",)


def test_other_doubts_are_refused(read):
    with pytest.raises(InputError, match="--rater-column 'worker_id'"):
        read(LONG[0].replace("rater", "worker_id"), *LONG[1:])
    with pytest.raises(InputError, match="If they are two concepts, rename one"):
        read("image,class,concept,label", "a.png,jay,1,0", "b.png,owl,0,1")


def test_many_certainties_are_cut_into_quarters(read):
    rows = [f"{'ab'[n % 2]}.png,{n % 2},x,{n % 2},{5 * n}%" for n in range(16)]
    answers = read("image,class,concept,label,certainty", *rows).everything.answers
    assert answers.certainty[0, 0].tolist() == [1, 1, 2, 2, 3, 3, 4, 4]
    with pytest.raises(InputError, match="Row 18, column 'certainty': a certainty is a number"):
        read("image,class,concept,label,certainty", *rows, "a.png,0,x,1,high")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*LONG, "a.png,owl,crest,1,r4,sure"], "Row 11.* row 2 gives this image another class"),
        ([*LONG, "a.png,jay,,1,r4,sure"], "Row 11, column 'concept': there is no concept"),
        ([*LONG, "a.png,jay,crest,2,r4,sure"], "Row 11, column 'crest': '2' is neither"),
        ([*LONG, "a.png,jay,tail,-1,r4,sure"], "Row 11.*--minus-one-means"),
        ([LONG[0].replace("label", "value"), *LONG[1:]], "name its columns 'concept' and 'label'"),
        (
            ["image,class,concept,label,split", "a.png,j,x,1,train", "b.png,o,x,0,train"]
            + [f"a.png,j,y,{label},test" for label in (0, 1)],
            "Row 4, column 'split': row 2 gives this image another split",
        ),
        (
            ["image,class,concept,label,set", "a.png,j,x,1,train", "b.png,o,x,0,test"],
            "--split-column 'set'",
        ),
    ],
)
def test_a_long_tables_faults_are_named(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(*rows)


def test_the_room_for_answers_has_a_limit(read, monkeypatch):
    monkeypatch.setitem(LIMITS, PLACES, 26)
    with pytest.raises(InputError, match="more than 26 places"):
        read(*LONG)


def test_probabilities_are_kept_only_on_request(read, labels):
    rows = ["image,class,x", "a.png,jay,0.8", 'b.png,jay,"0,25"', "c.png,owl,0.1", "d.png,owl,"]
    with pytest.raises(InputError, match=r"is a probability. Add --soft-labels") as error:
        read(*rows)
    assert "ignore" not in str(error.value)
    assert labels(read(*rows, "e.png,owl,yes", soft_labels=True)) == {
        "x": [0.8, 0.25, 0.1, None, 1]
    }
    with pytest.raises(InputError, match=r"Row 6.*'1\.5' is no probability"):
        read(*rows, "e.png,owl,1.5", soft_labels=True)


def test_features_that_do_not_fit_are_named(wide):
    with pytest.raises(InputError, match="40 rows, for 39 images"):
        read_table(wide[1:], features="features.npy")
    with pytest.raises(InputError, match="lacks 1 of the images, such as 'other'"):
        read_table(wide.replace({"photo 3": "other"}), features="features.npz")
    np.save("objects.npy", np.array([{}]))
    for path in ("objects.npy", "absent.npy", "a.png"):
        with pytest.raises(InputError, match="Cannot read the features"):
            read_table(wide, features=path)


def test_arrays_may_hold_several_raters():
    votes = np.array([[[1, 1, 0], [0, 1, np.nan]]] * 10)
    given = np.zeros((10, 1)), votes, [0, 1] * 5
    hard, soft = (from_arrays(*given, soft_labels=each).train for each in (False, True))
    assert hard.concepts[0].nan_to_num(-1).tolist() == [1, -1]
    assert soft.concepts[0].tolist() == pytest.approx([2 / 3, 0.5])
    assert hard.answers.rater_names == ("0", "1", "2")
