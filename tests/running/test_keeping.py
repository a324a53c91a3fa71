"""Nothing that a user has, or has waited for, is lost or put in the wrong place."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from unittest.mock import Mock

import pytest
from folders import make_cub, write_image, write_lines

from cpo_tutorial import (
    InputError,
    Recipe,
    fit,
    load_model,
    load_table,
    predict,
    run,
    save_model,
    sweep,
)
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.audit import audit_table
from cpo_tutorial.cli import main
from cpo_tutorial.models import build_model
from cpo_tutorial.recorded import read_results
from cpo_tutorial.running.inputs import resolve
from cpo_tutorial.storage.checkpoints import CHECKPOINT, Checkpoint
from cpo_tutorial.storage.settings import ABSENT
from cpo_tutorial.training.loop import Stage

QUICK = {"backbone": "cnn", "image_size": 32, "epochs": 2}
COMMAND = ["train", "--data", "birds.csv", "--backbone", "cnn", "--epochs", "2", "--quiet"]
STUDY = '[settings]\ndata = "birds.csv"\nbackbone = "cnn"\nepochs = 1\n'


@pytest.fixture(autouse=True)
def table(isolated):
    for n in range(20):
        write_image(Path(f"images/{n}.png"), 12 * n)
    rows = [f"images/{n}.png,{n % 2},{n // 2 % 2}" for n in range(20)]
    write_lines(Path("birds.csv"), ["image,class,red", *rows])
    write_lines(Path("odd.csv"), ["file,kind,red,id", *(f"{r},{n}" for n, r in enumerate(rows))])


@pytest.fixture
def stopped(monkeypatch):
    """Runs something until its first checkpoint."""
    write = Checkpoint.write

    def write_and_stop(*arguments):
        write(*arguments)
        raise KeyboardInterrupt

    def start(work, *arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoint, "write", write_and_stop)
            work(*arguments, **options)

    return start


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("flags", [[], ["--overwrite"]])
def test_of_two_commands_on_one_folder_the_second_is_refused(monkeypatch, capsys, flags):
    training, may_go_on = Event(), Event()
    monkeypatch.setattr(Checkpoint, "write", lambda *_: training.set() or may_go_on.wait(60))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, "birds.csv", out="out", **QUICK)
        assert training.wait(60)
        status = main([*COMMAND, "--loss", "bce", "--out", "out", *flags])
        may_go_on.set()
        first.result()
    assert status == 1 and "Another run is writing to out" in capsys.readouterr().err
    assert read_results("out")["loss"].item() == "cpo"


def test_a_result_that_arrives_while_the_data_load_is_kept(monkeypatch, capsys):
    other = run("birds.csv", loss="bce", **QUICK)
    loaded = lambda *arguments: other.save("out") or resolve(*arguments)  # noqa: E731
    monkeypatch.setattr("cpo_tutorial.running.run.resolve", loaded)
    assert main([*COMMAND, "--out", "out"]) == 1
    assert "already holds a result" in capsys.readouterr().err


def test_a_sweeps_results_never_take_the_place_of_another_file(capsys):
    before = Path("birds.csv").read_bytes()
    Path("birds.toml").write_text(STUDY)
    assert main(["sweep", "birds.toml", "--out", "."]) == 1
    assert "would replace birds.csv" in capsys.readouterr().err
    assert Path("birds.csv").read_bytes() == before and not Path("runs").exists()


def test_every_path_takes_a_tilde(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    Path("study.toml").write_text(STUDY.replace("birds", "~/birds"))
    make_cub(tmp_path / "data")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    result = run("~/birds.csv", root="~", out="~/r1", **QUICK)
    result.save("~/r2")
    save_model(result.model, "~/r3")
    fit(load_model("~/r3"), result.data, Recipe(epochs=1), checkpoint="~/r4")
    predict(result.model, "~/images/0.png")
    run("cub", root="~/data", **QUICK)
    assert sweep("~/study.toml", "~/r5", root="~")["error"].tolist() == [""]
    assert len(read_results("~/r1")) == len(read_results("~/r5/study.csv")) == 1
    audit_table("~/birds.csv", "~/r6", backbone="cnn", image_size=32)
    assert main([*COMMAND, "--data=~/birds.csv", "--out=~/r7"]) == 0
    assert main(["sweep", "~/study.toml", "--out=~/r8"]) == 0
    assert not list(Path().iterdir())
    assert len([path for path in tmp_path.glob("r?") if any(path.iterdir())]) == 8


@pytest.mark.parametrize("files_that_fit", range(5))
def test_a_full_disk_leaves_the_earlier_result_whole(features, monkeypatch, files_that_fit):
    room = iter(range(files_that_fit))

    def fsync(_):
        if next(room, None) is None:
            raise OSError(28, "No space left on device")

    run(features, epochs=1).save("out")
    before, later = contents("out"), run(features, epochs=2)
    monkeypatch.setattr("os.fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        later.save("out", overwrite=True)
    assert contents("out") == before


def test_a_run_resumes_and_is_read_by_any_path_to_its_table(stopped):
    stopped(run, "birds.csv", out="out", **QUICK)
    shutil.copy("birds.csv", "renamed.csv")
    with pytest.warns(Notice, match="Resuming"):
        run(Path("renamed.csv").absolute(), out="out", **QUICK)
    with pytest.warns(Notice, match="had finished"):
        run(load_table("birds.csv"), out="out", **QUICK)


def test_a_tables_column_options_are_stored_and_enough_to_run_it_again():
    columns = {"image_column": "file", "class_column": "kind", "ignore_columns": ["id"]}
    flags = ["--image-column", "file", "--class-column", "kind", "--ignore-columns", "id"]
    assert main([*COMMAND, "--data", "odd.csv", *flags, "--out", "command"]) == 0
    run(load_table("odd.csv", **columns), out="loaded", **QUICK)
    for folder in ("command", "loaded"):
        stored = json.loads(Path(folder, "settings.json").read_text())
        assert columns.items() <= stored.items() and stored.pop("format_version") == 2
        with pytest.warns(Notice, match="had finished"):
            run(out=folder, **stored)


def test_a_sweep_finds_its_table_beside_its_file_and_takes_column_options(monkeypatch):
    columns = 'image_column = "file"\nclass_column = "kind"\nignore_columns = ["id"]\n'
    Path("study.toml").write_text(STUDY.replace("birds", "odd") + columns)
    Path("below").mkdir()
    Path("below/study.toml").write_text(STUDY)
    with pytest.warns(Notice, match="Failed"):  # The current folder's table is not taken.
        assert "birds.csv" in sweep("below/study.toml", "first")["error"].item()
    monkeypatch.chdir("below")
    assert sweep("../study.toml", "second")["error"].tolist() == [""]


def test_a_setting_that_is_added_later_resumes_only_at_what_its_absence_meant(
    features, stopped, monkeypatch
):
    @dataclass(frozen=True, kw_only=True)
    class Later(Recipe):
        warm_up: int = 3

    architecture = run(features, epochs=1).model.architecture
    stopped(fit, build_model(architecture), features, Recipe(epochs=2), checkpoint="out")
    monkeypatch.setitem(ABSENT, "warm_up", 0)
    with pytest.raises(InputError, match="warm_up was 0"):
        fit(build_model(architecture), features, Later(epochs=2), checkpoint="out")
    with pytest.warns(Notice, match="Resuming"):
        fit(build_model(architecture), features, Later(epochs=2, warm_up=0), checkpoint="out")


def test_checkpoints_can_go_by_elapsed_time(features, monkeypatch):
    model, clock, saved = run(features, epochs=1).model, [0], []
    path, write = Path("out", CHECKPOINT), Checkpoint.write

    def four_minutes_pass(_):
        clock[0] += 240
        return {}

    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr(Checkpoint, "write", lambda *a: saved.append(clock[0] / 60) or write(*a))
    options = {"checkpoint": "out", "checkpoint_minutes": 10, "watch": four_minutes_pass}
    fit(model, features, Recipe(epochs=7), **options)
    assert saved == [12, 24] and path.exists()


@pytest.mark.parametrize("command", ["train --classes 2 --epochs 7", "sweep study.toml"])
@pytest.mark.parametrize(
    ("flag", "epochs"),
    [("", [1, 4, 7]), ("--checkpoint-minutes 7", [4]), ("--checkpoint-minutes 0", [*range(1, 8)])],
)
def test_commands_save_by_the_clock(monkeypatch, command, flag, epochs):
    Path("study.toml").write_text("settings = { classes = 2, epochs = 7 }")
    clock, saved, write, record = [0], [], Checkpoint.write, Stage.record

    def two_minutes_pass(*arguments):
        clock[0] += 120
        record(*arguments)

    monkeypatch.setattr("cpo_tutorial.storage.checkpoints.time", Mock(monotonic=lambda: clock[0]))
    monkeypatch.setattr(Stage, "record", two_minutes_pass)
    monkeypatch.setattr(Checkpoint, "write", lambda *a: saved.append(len(a[1].rows)) or write(*a))
    assert main([*command.split(), *flag.split(), "--out", "out", "--quiet"]) == 0
    assert saved == epochs
