import shutil

import numpy as np
import pytest
import torch
from folders import cub_answer, make_cub, write_lines
from PIL import Image

from cpo_tutorial import InputError, add_noise, evaluate, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.data import load_cub
from cpo_tutorial.data.sets import cub


@pytest.fixture
def folder(tmp_path):
    return make_cub(tmp_path / "data")


def image_ids(split):
    return [int(path.stem.split("_")[1]) for path in split.inputs.paths]


def test_splits_follow_the_official_list(folder):
    data = load_cub(folder)
    train, val, test = map(image_ids, data.splits.values())
    assert sorted(train + val + test) == list(range(1, 31))
    assert test == [8, 9, 10, 18, 19, 20, 28, 29, 30]
    assert len(val) == 21 // 5
    assert data.class_names == ("Bird 1", "Bird 2", "Bird 3")
    assert data.concept_names[:2] == ("has_part_0::v2", "has_part_0::v5")
    assert load_cub(folder, classes=2).test.classes.tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(
    ("source", "label"),
    [
        ("raw", cub_answer),
        ("vote", lambda image, attribute: cub_answer(max(image, 2), attribute)),
        ("percentages", lambda image, attribute: (attribute + (image - 1) // 10) % 2),
    ],
)
def test_each_source_of_labels(folder, source, label):
    data = load_cub(folder, labels=source)
    assert data.label_source == source
    for split in data.splits.values():
        wanted = [[label(i, a + 1) for a in cub.CONCEPTS] for i in image_ids(split)]
        assert split.concepts.tolist() == wanted


def test_the_vote_skips_unseen_absences_and_gives_ties_to_present():
    answers = torch.tensor([[1, 1, 1], [0, 0, 0], [0, 0, 0]])
    certainty = torch.tensor([[4, 4, 1], [1, 4, 4], [1, 1, 2]])
    assert cub.vote(answers, certainty, torch.zeros(3).long(), 1).tolist() == [[1, 1, 0]]


def test_the_folder_is_found_from_above_and_through_the_environment(folder, monkeypatch):
    shutil.move(folder.parent / "attributes.txt", folder / "attributes")
    assert len(load_cub(folder.parent).test) == 9
    monkeypatch.setenv("CPO_DATA", str(folder.parent))
    assert len(load_cub().test) == 9


def test_without_answers_the_percentages_stand_in_with_a_notice(folder):
    (folder / cub.ANSWERS).unlink()
    with pytest.warns(Notice, match="percentages"):
        assert load_cub(folder).label_source == "percentages"
    with pytest.raises(InputError, match=r"image_attribute_labels\.txt is missing"):
        load_cub(folder, labels="vote")


LISTS = ["images.txt", "classes.txt", "image_class_labels.txt", "train_test_split.txt"]


@pytest.mark.parametrize("name", [*LISTS, cub.ANSWERS, cub.PERCENTAGES, "../attributes.txt"])
@pytest.mark.parametrize("harm", ["missing", "empty", "halved", "binary"])
def test_a_damaged_list_is_named(folder, name, harm):
    path = folder / name
    lines = path.read_bytes().splitlines(keepends=True)
    contents = {"empty": b"", "halved": b"".join(lines[: len(lines) // 2]), "binary": b"\xff\xfe?"}
    path.unlink() if harm == "missing" else path.write_bytes(contents[harm])
    with pytest.raises(InputError, match=path.name):
        load_cub(folder, labels="percentages" if name == cub.PERCENTAGES else "vote")


def test_missing_and_unreadable_images_are_named(folder):
    shutil.rmtree(folder / "images/003.Bird_3")
    with pytest.raises(InputError, match=r"10 of 30 images are missing.*--classes 2"):
        load_cub(folder)
    photo = folder / "images/001.Bird_1/photo_3.jpg"
    photo.write_bytes(photo.read_bytes()[:300])
    with pytest.raises(InputError, match=r"Cannot read the image .*photo_3\.jpg"):
        run("cub", root=folder, classes=2, backbone="cnn", epochs=1)


@pytest.fixture(scope="module")
def real_answers(real_data):
    path = real_data("cub_checks/image_attribute_labels_1198.txt")
    return path, np.unique(np.loadtxt(path, usecols=0, dtype=int))


def test_real_labels_agree_with_the_published_matrix(real_data, real_answers):
    folder = real_data("CUB_200_2011")
    published = torch.tensor(np.loadtxt(real_data("cub_checks/class_concepts_200x112.txt")))
    species = torch.tensor(cub.read_index(folder)["class"][real_answers[1]].to_numpy())
    answers, certainty = cub.read_answers(*real_answers)
    assert (cub.vote(answers, certainty, species, 200) == published).sum() == 19_257
    assert (answers != published[species]).double().mean() == pytest.approx(0.185, abs=0.001)

    data = load_cub(folder, classes=50, labels="percentages")
    assert [len(split) for split in data.splits.values()] == [1200, 300, 1389]
    assert len(data.group_names) == 28
    assert (data.test.concepts == published[data.test.classes]).double().mean() > 0.95


def test_noise_by_certainty_on_real_answers(real_data, real_answers, tmp_path):
    real, folder = real_data("CUB_200_2011"), tmp_path / "CUB_200_2011"
    index = cub.read_index(real).loc[real_answers[1]].query("`class` < 50")
    assert len(index) == 317
    index = index.assign(number=index["class"] + 1, training=(np.arange(317) % 8 > 0) * 1)
    for name, column in zip(LISTS, ["path", None, "number", "training"], strict=True):
        if column:
            write_lines(folder / name, (f"{i} {value}" for i, value in index[column].items()))
    write_lines(folder / "classes.txt", (real / "classes.txt").read_text().splitlines()[:50])
    (folder / "attributes").mkdir()
    (folder / cub.ANSWERS).symlink_to(real_answers[0])
    (folder / "images").symlink_to(real / "images")
    (folder / "attributes.txt").symlink_to(real_data("attributes.txt"))

    data = load_cub(folder)
    flipped = add_noise(data, kind="certainty").train.concepts != data.train.concepts
    for level, rate in {4: 0.1, 3: 0.2, 2: 0.3, 1: 0.4}.items():
        assert flipped[data.train.certainty == level].float().mean() == pytest.approx(
            rate, abs=0.03
        )
    result = run("cub", root=folder, backbone="cnn", noise_kind="certainty", epochs=1)
    assert result.metrics["label_source"] == "vote"


def test_boxes_are_cut_out_whole_even_where_they_overrun_the_image(tmp_path):
    folder = make_cub(tmp_path / "boxed")
    whole, boxed = (load_cub(folder, boxes=boxes) for boxes in (False, True))
    for path in boxed.test.inputs.paths:
        number, pixels = int(path.stem.partition("_")[2]), np.zeros((40, 50, 3), np.uint8)
        pixels[5 : 15 + number, 10:30] = 255
        Image.fromarray(pixels).save(path, "png")
    assert boxed.test.inputs[:].min() == 255 and whole.test.inputs[:].min() == 0
    assert boxed.identity() != whole.identity()
    result = run(boxed, backbone="cnn", epochs=1, augment=True)
    assert result.settings.boxes and result.data.test.inputs[:].min() == 255
    assert evaluate(result.model, boxed.test).items() <= result.metrics.items()
    (folder / "bounding_boxes.txt").write_text("1 0 0 5 5\n")
    with pytest.raises(InputError, match="has no box"):
        load_cub(folder, boxes=True)
