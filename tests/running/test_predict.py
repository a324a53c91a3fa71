"""From a saved run to named answers, their reasons, and a warning about images it has seen."""

import csv
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from cpo_tutorial import (
    InputError,
    evaluate,
    explain,
    intervention_curve,
    load_model,
    load_table,
    predict,
    predict_table,
    run,
    save_model,
    toy_birds,
)
from cpo_tutorial.cli import main
from cpo_tutorial.data.images import save_images
from cpo_tutorial.models import MODELS, Architecture, build_model
from cpo_tutorial.recorded.checkpoints import FOLDER

RUN = str(FOLDER / "cbm_cpo")
FROZEN = Path(__file__).parents[1] / "promises/version_1"


@pytest.fixture(scope="module")
def model():
    return load_model(RUN)


@pytest.fixture(scope="module")
def birds():
    return toy_birds(sizes=(1, 1, 240)).test


@pytest.fixture
def files(birds):
    return [str(path) for path in save_images(birds.inputs[:4], "new/deep").paths]


def written(folder="out"):
    return pd.read_csv(f"{folder}/predictions.csv")


def test_the_command_names_classes_and_concepts(model, birds, files):
    assert main(["predict", RUN, "new", "--out", "out"]) == 0
    table, names = written(), model.architecture
    expected = predict(model, birds.inputs[:4])
    probability, number = expected.class_logits.softmax(1).max(1)
    assert list(table) == ["image", "class", "probability", *names.concept_names, "unfamiliar"]
    assert table["image"].tolist() == files
    assert table["class"].tolist() == [names.class_names[n] for n in number]
    assert table["probability"].tolist() == pytest.approx(probability.tolist(), abs=1e-4)
    assert table.iloc[:, 3:-1].to_numpy() == pytest.approx(expected.concept_probs.numpy(), abs=1e-4)


def test_each_broken_file_is_named_and_the_rest_go_on(files, capsys):
    Path("new/cut.png").write_bytes(Path(files[0]).read_bytes()[:60])
    Path("new/empty.JPG").touch()
    Path("new/._hidden.png").touch()
    Path("new/notes.txt").touch()
    assert main(["predict", RUN, "new", "absent.png", "--out", "out"]) == 0
    assert written()["image"].tolist() == files
    notes, page = capsys.readouterr().err, Path("out/predictions.html").read_text()
    assert notes.count("Skipped") == 3
    assert all(name in notes and name in page for name in ("cut.png", "empty.JPG", "absent.png"))


@pytest.mark.parametrize(
    "text",
    [
        "image\n00001.png\ngone.png\n00000\n",
        "Image\n00001.png\ngone.png\n00000\n",
        "id;image\n1;00001.png\n2;gone.png\n3;00000\n",
        "image,concept,label\n00001.png,a,1\ngone.png,a,1\n00000,a,?\n00001.png,b,0\n",
    ],
)
def test_a_table_needs_only_its_images(model, files, text, capsys):
    Path("new/deep/table.csv").write_text(text)
    assert main(["predict", RUN, "new/deep/table.csv", "--out", "out"]) == 0
    assert "gone.png" in capsys.readouterr().err
    assert written()["image"].tolist() == ["00001.png", "00000"]
    assert written()["class"].tolist() == predict_table(model, files[1::-1])["class"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("RUN absent.png", "no inputs"),
        ("RUN absent.csv", "absent.csv"),
        ("RUN paths.csv", "--image-column"),
        ("RUN flat.npy", "Images must be uint8"),
        ("RUN flat.npy new", "Give it alone"),
        ("new new", "model.json"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(files, arguments, message, capsys):
    Path("paths.csv").write_text("path,class\na.png,b\n")
    np.save("flat.npy", np.ones((2, 3)))
    assert (
        main(["predict", *[RUN if a == "RUN" else a for a in arguments.split()], "--out", "out"])
        == 1
    )
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not [*Path("out").glob("[!.]*")]


def test_earlier_predictions_are_kept(files):
    assert main(["predict", RUN, "new", "--out", "out"]) == 0
    assert main(["predict", RUN, files[0], "--out", "out"]) == 1
    assert len(written()) == 4
    assert main(["predict", RUN, files[0], "--out", "out", "--overwrite"]) == 0
    assert len(written()) == 1


def test_every_form_of_the_same_images_gets_the_same_answers(model, files):
    model = build_model(replace(model.architecture, centre_crop=0.8))
    expected = predict(model, files).class_logits
    forms = {
        "folder": lambda: "new",
        "glob": lambda: (path for path in sorted(Path("new").rglob("*.png"))),
        "open": lambda: [Image.open(path).convert("RGBA") for path in files],
        "mixed": lambda: [Image.open(files[0]), *files[1:]],
        "frame": lambda: pd.DataFrame({"image": files, "class": "?"}),
        "column": lambda: pd.Series(files),
        "array": lambda: np.array(files),
    }
    for name, form in forms.items():
        assert torch.equal(predict(model, form()).class_logits, expected), name
        found = predict_table(model, form())["probability"].tolist()
        assert found == pytest.approx(expected.softmax(1).amax(1).tolist()), name
    assert len(predict_table(model, Image.open(files[0]))) == 1
    with pytest.raises(InputError, match="not int objects"):
        predict(model, [1, 2])


def test_a_run_a_folder_and_a_data_set_stand_for_their_model_and_test_split(features):
    result = run(features, epochs=1, out="run")
    expected = evaluate(result.model, features.test)
    assert evaluate(result, features) == evaluate("run", features.test) == expected
    assert intervention_curve(result, features)["task_accuracy"][0] == pytest.approx(
        expected["task_accuracy"]
    )
    frame = pd.DataFrame(features.test.inputs.numpy())
    assert torch.equal(predict(result, frame)[1], predict(result, features.test)[1])
    with pytest.raises(InputError, match="load_table"):
        evaluate(result, frame)
    with pytest.raises(InputError, match="Give a model"):
        predict(features, frame)


def test_corrections_by_name_are_those_by_place(model, files):
    names = model.architecture.concept_names
    by_place = torch.full((4, 24), torch.nan)
    by_place[:, [n for n, name in enumerate(names) if name.startswith("beak::")]] = 0
    by_place[:, names.index("beak::hooked")] = 1
    by_place[2, names.index("tail::fan")] = 0
    expected = predict(model, files, by_place).class_logits.softmax(1).amax(1)
    with pytest.warns(UserWarning, match="absent.png"):
        corrections = {"beak": "hooked", "tail::fan": {files[2]: False}}
        table = predict_table(model, ["absent.png", *files], corrections)
    assert table["probability"].tolist() == pytest.approx(expected.tolist())
    assert table["beak::hooked"].tolist() == [1] * 4
    assert (table["tail::fan"] == 0).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        ({"beak::hookd": 1}, "Did you mean 'beak::hooked'"),
        ({"beak": "hookd"}, "Did you mean 'beak::hooked'"),
        ({"beak::cone": 2}, "must be 0 or 1"),
        ({"beak::cone": [1, 0]}, "must be 0 or 1"),
        ({"beak::cone": {"other.png": 1}}, "Unknown image"),
        (torch.ones(4, 24), "by name"),
    ],
)
def test_a_wrong_correction_is_refused(model, files, corrections, message):
    with pytest.raises(InputError, match=message):
        predict_table(model, files, corrections)


@pytest.mark.parametrize("corrections", [None, {"beak": "cone"}])
def test_the_parts_add_up_to_the_logit_of_a_cbm(model, birds, corrections):
    weight, bias = model.class_head.weight.detach(), model.class_head.bias.detach()
    for why in explain(model, birds.inputs[:12], corrections):
        number = model.architecture.class_names.index(why.class_name)
        probs = torch.tensor(why.concepts["probability"].tolist())
        assert why.exact and "Not exact" not in repr(why)
        assert why.logit == pytest.approx(float((weight @ probs + bias).max()), abs=1e-4)
        assert why.baseline + why.concepts["part"].sum() == pytest.approx(why.logit, abs=1e-4)
        parts = weight[number] * (probs - 0.5)
        assert why.concepts["part"].tolist() == pytest.approx(parts.tolist(), abs=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_only_a_model_whose_parts_make_up_its_logit_is_called_exact(name, features):
    names = features.concept_names, features.class_names
    model = build_model(Architecture(name, *names, "features", feature_width=12))
    first, *others = explain(model, features.test.inputs[:40])
    alike = [why for why in others if why.class_name == first.class_name]
    rests = [why.logit - why.concepts["part"].sum() for why in (first, *alike)]
    assert alike and first.exact == (np.ptp(rests) < 1e-5)
    assert first.exact == ("Not exact" not in repr(first))
    assert (first.check_first is None) == (name == "no_concepts")
    predict_table(model, features.test.inputs[:2], out="out")
    assert first.exact == ("not exact" not in Path("out/predictions.html").read_text())


def test_checking_the_first_concept_mends_more_than_checking_another(model, birds):
    names = model.architecture.concept_names
    first = torch.tensor([names.index(why.check_first) for why in explain(model, birds)])

    def mistakes(checked):
        corrections = birds.concepts.where(torch.arange(24) == checked[:, None], torch.nan)
        return int((predict(model, birds, corrections)[1].argmax(1) != birds.classes).sum())

    assert mistakes(first) < 0.7 * min(mistakes((first + step) % 24) for step in (5, 11, 17))
    (why,) = explain(model, birds.inputs[:1], {names[first[0]]: 1})
    assert why.check_first != names[first[0]]


def test_text_stays_text_in_the_table(birds):
    save_model(build_model(Architecture("cbm", ("=a()", "class"), ("@x", "+y"))), "run")
    shutil.copy(save_images(birds.inputs[:1], "new").paths[0], "=cmd().png")
    assert main(["predict", "run", "=cmd().png", "--out", "out"]) == 0
    header, row = csv.reader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines())
    assert header == ["image", "class", "probability", "'=a()", "concept: class", "unfamiliar"]
    assert row[0] == "'=cmd().png" and row[1] in ("'@x", "'+y")


@pytest.mark.parametrize("kind", ["npy", "npz"])
def test_features_go_through_train_and_predict(features, kind):
    split, images = features.train, [f"{n}.jpg" for n in range(240)]
    table = pd.DataFrame(split.concepts.int().numpy(), columns=features.concept_names)
    table = table.assign(image=images, **{"class": [*"uvwxyz"] * 40})
    table.to_csv("labels.csv", index=False)
    np.save("f.npy", split.inputs)
    np.savez("f.npz", features=split.inputs.numpy()[::-1], image=images[::-1])
    assert main(f"train --data labels.csv --features f.{kind} --epochs 20 --out run".split()) == 0
    assert main(f"predict run labels.csv --features f.{kind} --out out".split()) == 0
    assert written()["image"].tolist() == images
    assert (written()["class"] == table["class"]).mean() > 0.8
    assert main(f"predict run f.{kind} --out alone".split()) == 0
    alone = written("alone")["class"].tolist()
    assert alone[:: -1 if kind == "npz" else 1] == written()["class"].tolist()


@pytest.mark.parametrize("backbone", ["cnn", torch.nn.AvgPool2d(2)], ids=["trained", "frozen"])
def test_a_saved_model_knows_its_training_images_in_another_order_and_place(backbone):
    shutil.copytree(FROZEN / "images", "images")
    table = pd.read_csv(FROZEN / "labels.csv")
    data = load_table(table)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The model trained on")
        run(data, backbone=backbone, image_size=32, epochs=1, out="run")
        model = load_model("run", backbone=None if backbone == "cnn" else backbone)
        evaluate(model, data)
    Path("images").rename("moved")
    moved = table.assign(image=table["image"].str.replace("images", "moved"))
    again = load_table(moved.sort_values("image"), split_by="row")
    trained, tested = ({p.name for p in s.inputs.paths} for s in (data.train, again.test))
    assert trained & tested
    with pytest.warns(UserWarning, match=f"trained on {len(trained & tested)} of these 6 images"):
        evaluate(model, again.test)


def test_training_rows_are_known_by_their_features_too(features):
    with pytest.warns(UserWarning, match="trained on 7 of these 7"):
        evaluate(run(features, epochs=1), features.train.take(slice(7)))


@pytest.mark.parametrize("name", MODELS)
def test_scoring_reads_each_image_once_and_agrees_with_predict(name, few_birds):
    model = build_model(Architecture(name, few_birds.concept_names, few_birds.class_names))
    test, seen = few_birds.test, []
    model.backbone.register_forward_hook(lambda _, given, __: seen.append(len(given[0])))
    found = evaluate(model, test)
    assert sum(seen) == len(test)
    for score, shown in [("task_accuracy", None), ("corrected_accuracy", test.concepts)]:
        right = predict(model, test.inputs, shown).class_logits.argmax(1) == test.classes
        assert found[score] == pytest.approx(right.float().mean().item())
