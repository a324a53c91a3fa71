"""What each release wrote opens, gives the same answers, resumes, and is not computed again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from freeze import ON_FEATURES, TRAIN, own_run, small_features
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from cpo_tutorial import InputError, evaluate, load_model, load_table, predict, run, sweep
from cpo_tutorial.cli import main
from cpo_tutorial.models import build_model
from cpo_tutorial.recorded import read_results
from cpo_tutorial.storage.checkpoints import CHECKPOINT
from cpo_tutorial.training.loop import Stage

RELEASES = sorted(Path(__file__).parent.glob("version_*"))
VERSION_1 = [path for path in RELEASES if path.name.startswith("version_1")]
ON_TABLE = {"backbone": "cnn", "image_size": 32, "epochs": 4, "noise": 0.1}


def only(releases):
    return pytest.mark.parametrize("frozen", releases, ids=lambda path: path.name, indirect=True)


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda path: path.name)
def frozen(request, isolated):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    return request.param


@pytest.fixture
def split_by(frozen):
    return "row" if frozen in VERSION_1 else "content"


@pytest.fixture
def study(frozen):
    """With the lines that the changelog gives for the crop and the split that version 1 took."""
    if frozen in VERSION_1:
        lines = "[settings]\nwhole_image = false\nsplit_by = 'row'"
        Path("study.toml").write_text(Path("study.toml").read_text().replace("[settings]", lines))
    return "study.toml"


@pytest.fixture
def epochs(monkeypatch):
    """Gains an entry for each epoch that is trained."""
    record, recorded = Stage.record, []
    monkeypatch.setattr(Stage, "record", lambda *a: recorded.append(1) or record(*a))
    return recorded


def assert_same_history(folder):
    ours, theirs = (pd.read_csv(f"{each}/{folder}/history.csv") for each in ("stopped", "finished"))
    # Processors round differently. A lost optimiser or random state is off by far more.
    assert ours["train_loss"].tolist() == pytest.approx(theirs["train_loss"].tolist(), rel=2e-3)


@pytest.mark.parametrize("name", sorted(path.name for path in (RELEASES[0] / "models").iterdir()))
def test_a_model_gives_the_same_answers(name, split_by):
    data = load_table("labels.csv") if name == "cnn" else small_features()
    data = data.redrawn(split_by)
    answers = predict(load_model(f"models/{name}"), data.test.inputs)._asdict()
    expected = load_file(f"models/{name}/answers.safetensors")
    torch.testing.assert_close(answers, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["finetuned", "last_stage"])
def test_a_resnet_has_the_same_weights_by_name(name):
    stored = json.loads(Path("resnets.json").read_text())[name]
    Path("model.json").write_text(json.dumps({"format_version": 1} | stored["model"]))
    save_file({k: torch.ones(shape) for k, shape in stored["weights"].items()}, "model.safetensors")
    model = load_model(".")
    assert all((weight == 1).all() for weight in model.parameters())
    fresh = build_model(model.architecture, pretrained=False).state_dict()
    assert {name: list(weight.shape) for name, weight in fresh.items()} == stored["weights"]


def test_a_stopped_command_resumes(epochs):
    assert main([*TRAIN.split(), "--out", "stopped/table"]) == 0
    assert len(epochs) == 2
    assert_same_history("table")


def test_a_run_stopped_in_its_second_stage_resumes(epochs):
    with pytest.warns(UserWarning, match=r"after epoch 2 \(classes\)"):
        run(small_features(), out="stopped/features", **ON_FEATURES)
    assert len(epochs) == 2
    assert_same_history("features")


def test_a_finished_run_is_read(epochs, frozen):
    with pytest.warns(UserWarning, match="had finished"):
        runs = [
            run(small_features(), out="finished/features", **ON_FEATURES),
            run("labels.csv", out="finished/table", **ON_TABLE),
        ]
    assert not epochs
    scores = [json.loads(p.read_text()) for p in sorted(frozen.glob("finished/*/metrics.json"))]
    for found in ([each.metrics for each in runs], read_results("finished").to_dict("records")):
        assert [each["val_score"] for each in found] == [each["val_score"] for each in scores]


@pytest.mark.filterwarnings("ignore::cpo_tutorial._support.errors.Notice")
def test_a_stored_models_test_rows_come_from_its_folder_or_its_way_to_split(split_by):
    stored = json.loads(Path("finished/table/metrics.json").read_text())
    from_folder = run("labels.csv", out="finished/table", **ON_TABLE).data
    for data in (from_folder, load_table("labels.csv", split_by=split_by)):
        found = evaluate("finished/table", data.test)
        assert found == pytest.approx({name: stored[name] for name in found})


@only(RELEASES[:1])
def test_a_model_without_hashes_is_scored_on_the_given_rows_with_a_warning():
    given = load_table("labels.csv").test
    with pytest.warns(UserWarning, match='split_by="row"'):
        found = evaluate("finished/table", given)
    right = predict("finished/table", given).class_logits.argmax(1) == given.classes
    assert found["task_accuracy"] == pytest.approx(right.float().mean().item())


@only(RELEASES[2:])
@pytest.mark.parametrize("part", ["loss", "model", "backbone"])
@pytest.mark.filterwarnings("ignore::cpo_tutorial._support.errors.Notice")
def test_a_run_with_own_code_goes_on_unless_that_was_edited(epochs, part):
    for folder in ("own_finished", "own_stopped"):
        with pytest.raises(InputError, match="another run"):
            own_run(folder, part, scale=10)
    finished, resumed = (own_run(folder, part) for folder in ("own_finished", "own_stopped"))
    assert len(epochs) == 2
    losses = finished.history["train_loss"].tolist()
    assert resumed.history["train_loss"].tolist() == pytest.approx(losses, rel=2e-3)


def test_a_finished_sweep_is_not_computed_again(epochs, frozen, study):
    table = sweep(study, "finished_sweep")
    assert not epochs
    earlier = read_results(frozen / "finished_sweep/study.csv").drop(columns="format_version")
    pd.testing.assert_frame_equal(read_results("finished_sweep/study.csv")[[*earlier]], earlier)
    assert len(table) == 2 and not [*Path("finished_sweep").glob("*earlier*")]


def test_a_stopped_sweep_resumes_inside_its_last_run(epochs, study):
    with pytest.warns(UserWarning, match="after epoch 1"):
        table = sweep(study, "stopped_sweep")
    assert len(epochs) == 1
    earlier = read_results("finished_sweep/study.csv")
    assert table["concept_auc"].tolist() == pytest.approx(earlier["concept_auc"].tolist(), abs=0.05)


@only(VERSION_1)
def test_a_sweep_whose_defaults_have_changed_is_kept_and_says_how_to_use_it(frozen):
    with pytest.warns(UserWarning) as said:
        table = sweep("study.toml", "finished_sweep")
    assert (
        'state split_by = "row", whole_image = false' in str(said[0].message)
        and table["whole_image"].all()
    )
    kept = Path("finished_sweep/study.earlier-1.csv").read_bytes()
    assert kept == (frozen / "finished_sweep/study.csv").read_bytes()
    assert len([*Path("finished_sweep/runs").glob("*.json")]) == 12


def test_an_audit_opens_and_is_kept(capsys):
    given, repaired = load_table("labels.csv"), load_table("audit/repaired.csv")
    changed = json.loads(Path("audit/audit.json").read_text())["changed_labels"]
    pairs = zip(given.splits.values(), repaired.splits.values(), strict=True)
    assert sum(int((a.concepts != b.concepts).sum()) for a, b in pairs) == changed
    assert repaired.concept_names == given.concept_names
    assert main(["audit", "labels.csv", "--out", "audit", "--backbone", "cnn"]) == 1
    assert "already holds" in capsys.readouterr().err


def fields(path):
    if path.suffix == ".json":
        return json.loads(path.read_text()).keys()
    return set(pd.read_csv(path).columns)


def test_what_is_written_today_has_every_field_of_the_release(frozen):
    """A field may be added. To drop one takes a new version and a migration."""
    shutil.rmtree("audit"), shutil.rmtree("finished"), shutil.rmtree("finished_sweep")
    main([*TRAIN.split(), "--out", "finished/table"])
    main(["audit", "labels.csv", "--out", "audit", "--backbone", "cnn"])
    sweep("study.toml", "finished_sweep")
    folders = ("finished/table", "audit", "finished_sweep")
    stored = [path for each in folders for path in (frozen / each).glob("*.[cj]s*")]
    assert len(stored) >= 9
    for path in stored:
        assert fields(path) <= fields(path.relative_to(frozen)), path.name


def test_a_later_format_is_refused_and_kept():
    path = Path("stopped/table", CHECKPOINT)
    with safe_open(path, "pt") as file:
        header = file.metadata() | {"format_version": "99"}
    save_file({k: v.clone() for k, v in load_file(path).items()}, path, header)
    before = path.read_bytes()
    with pytest.raises(InputError, match="format version 99"):
        run("labels.csv", out="stopped/table", **ON_TABLE)
    assert path.read_bytes() == before


@only(RELEASES[2:])
def test_a_run_on_features_keeps_the_split_that_was_drawn_from_their_bytes():
    with pytest.warns(UserWarning) as said:
        stored = run(small_features(), out="finished/features", **ON_FEATURES)
    assert "split_by='content'" in str(said[0].message)
    written = pd.read_csv("finished/features/splits.csv").query("split == 'test'")["image"]
    assert [*stored.data.test.ids] == [*written] != [*small_features().test.ids]
