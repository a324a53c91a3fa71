import shutil

import numpy as np
import pytest
from folders import add_awa2_images, make_awa2, make_celeba

from cpo_tutorial import InputError, run
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.data import load_awa2, load_celeba
from cpo_tutorial.data.sets import celeba

pytestmark = pytest.mark.filterwarnings("ignore::cpo_tutorial._support.errors.Notice")


def assert_rows_follow_folders(data, animals, matrix):
    for split in data.splits.values():
        rows = [animals.index(path.parent.name) for path in split.inputs.paths]
        assert split.classes.tolist() == rows
        assert split.concepts.tolist() == matrix[rows].tolist()


def test_awa2_follows_its_class_list_and_trains(tmp_path):
    folder, matrix = make_awa2(tmp_path)
    data = load_awa2(tmp_path)
    assert data.class_names == ("zebra", "grizzly bear", "antelope")
    assert [len(split) for split in data.splits.values()] == [21, 3, 6]
    assert_rows_follow_folders(data, ["zebra", "grizzly+bear", "antelope"], matrix)
    assert run("awa2", root=folder, classes=2, backbone="cnn", epochs=1).model.classes == 2


def test_awa2_without_its_images_says_which_archive_has_them(tmp_path):
    folder, _ = make_awa2(tmp_path)
    shutil.rmtree(folder / "JPEGImages")
    with pytest.raises(InputError, match=r"no images in .*zebra.*AwA2-data\.zip"):
        load_awa2(folder)


def test_awa2s_real_lists(real_data, tmp_path):
    real, folder = real_data("Animals_with_Attributes2"), tmp_path / "Animals_with_Attributes2"
    folder.mkdir()
    for path in real.glob("*.txt"):
        shutil.copyfile(path, folder / path.name)
    animals = (folder / "classes.txt").read_text().split()[1::2]
    add_awa2_images(folder, animals, 2)
    data = load_awa2(folder)
    assert (len(data.class_names), len(data.concept_names), len(data.group_names)) == (50, 85, 28)
    names = {"colour::yellow", "fur::patches", "tail", "habitat::cave", "social::solitary"}
    assert names < set(data.concept_names)
    assert_rows_follow_folders(data, animals, np.loadtxt(folder / "predicate-matrix-binary.txt"))


@pytest.mark.parametrize("layout", ["torchvision", "kaggle"])
def test_celeba_classes_are_eight_bits_and_concepts_the_first_six(layout, tmp_path):
    bits = make_celeba(tmp_path / "celeba", layout)
    with pytest.warns(Notice, match="Using 60"):
        data = load_celeba(tmp_path)
    assert [len(split) for split in data.splits.values()] == [42, 6, 12]
    assert data.class_names == tuple(sorted(set(bits.values())))
    assert len(data.group_names) == 6
    for split in data.splits.values():
        wanted = [bits[path.name] for path in split.inputs.paths]
        assert [data.class_names[number] for number in split.classes] == wanted
        assert split.concepts.tolist() == [list(map(int, code[:6])) for code in wanted]
    trained = run("celeba", root=tmp_path / "celeba", backbone="cnn", epochs=1)
    assert trained.data.test.inputs[:].shape == (12, 3, 64, 64)


def test_celeba_takes_a_fixed_subset_of_the_images_that_are_there(tmp_path, monkeypatch):
    make_celeba(tmp_path, "torchvision")
    monkeypatch.setattr(celeba, "SUBSET", 30)
    assert load_celeba(tmp_path).train.inputs.paths == load_celeba(tmp_path).train.inputs.paths
    assert len(load_celeba(tmp_path).train) == 21
    for path in sorted((tmp_path / "img_align_celeba").iterdir())[20:]:
        path.unlink()
    with pytest.warns(Notice, match="20 images here, of 60 listed"):
        assert len(load_celeba(tmp_path).train) == 14


def test_celeba_faults_are_named(tmp_path):
    with pytest.raises(InputError, match="fetch it yourself"):
        load_celeba(tmp_path)
    make_celeba(tmp_path, "torchvision")
    shutil.rmtree(tmp_path / "img_align_celeba")
    (tmp_path / "img_align_celeba.zip").write_text("<!DOCTYPE html><title>Quota exceeded</title>")
    with pytest.raises(InputError, match="web page"):
        load_celeba(tmp_path)
    table = tmp_path / "list_attr_celeba.txt"
    table.write_bytes(table.read_bytes()[:-40])
    with pytest.raises(InputError, match="row 60 is short"):
        load_celeba(tmp_path)


@pytest.mark.parametrize("separator", [";", "\t", ", "])
def test_kaggles_table_may_have_been_saved_again(separator, tmp_path):
    make_celeba(tmp_path, "kaggle")
    before, table = load_celeba(tmp_path), tmp_path / "list_attr_celeba.csv"
    rows = [line.split(",")[::-1] for line in table.read_text().splitlines()]
    table.write_text("\n".join(map(separator.join, rows)), encoding="utf-8-sig")
    after = load_celeba(tmp_path)
    assert after.class_names == before.class_names
    assert after.train.classes.tolist() == before.train.classes.tolist()
