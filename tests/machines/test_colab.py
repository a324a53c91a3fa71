"""Getting from a lone notebook to an installed package, and the recipes that it then runs."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from folders import make_cub
from IPython.core.inputtransformer2 import TransformerManager

from cpo_tutorial import recorded
from cpo_tutorial.cli import main
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.models.timm_networks import outline
from cpo_tutorial.running.defaults import make_settings

ROOT = Path(__file__).parents[2]
repository = SimpleNamespace(**runpy.run_path(str(ROOT / "book/_ext/repository.py")))
URL = "https://github.com/example/cpo"


def first_cells(root):
    notebooks = (json.loads(path.read_bytes()) for path in root.glob("notebooks/*.ipynb"))
    return {"".join(notebook["cells"][0]["source"]) for notebook in notebooks}


def copy_with_address(url):
    shutil.copytree(ROOT / "notebooks", "notebooks")
    Path("_config.yml").write_text(f"repository:\n  url: '{url}'\n  branch: main\n")
    repository.write_address(Path())
    (cell,) = first_cells(Path())
    return cell


def magics_run_by(cell):
    calls = []
    names = {}
    shell = SimpleNamespace(
        run_line_magic=lambda *call: calls.append(" ".join(call).format(**names))
    )
    names["get_ipython"] = lambda: shell
    exec(TransformerManager().transform_cell(cell), names)
    return calls


def test_every_notebook_opens_with_the_same_cell_and_the_configured_address():
    (cell,) = first_cells(ROOT)
    line = f'SOURCE = "{repository.install_source(ROOT / "_config.yml")}"'
    assert line in cell, "Run `make address`."
    assert magics_run_by(cell) == []


def test_with_an_address_the_package_is_installed_from_it(monkeypatch):
    cell = copy_with_address(f"{URL}.git")
    monkeypatch.setitem(sys.modules, "cpo_tutorial", None)
    assert magics_run_by(cell) == [f'pip install --quiet "git+{URL}@main"']


def test_without_one_an_upload_is_asked_for(monkeypatch):
    cell = copy_with_address("")
    colab = SimpleNamespace(files=SimpleNamespace(upload=lambda: {"cpo main.zip": b""}))
    monkeypatch.setitem(sys.modules, "cpo_tutorial", None)
    monkeypatch.setitem(sys.modules, "google", SimpleNamespace(colab=colab))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    assert magics_run_by(cell) == ['pip install --quiet "./cpo main.zip"']


def test_away_from_colab_it_names_the_wheel_and_then_installs_it(monkeypatch, capsys):
    cell = copy_with_address("")
    monkeypatch.setitem(sys.modules, "cpo_tutorial", None)
    with pytest.raises(SystemExit, match="beside this notebook"):
        magics_run_by(cell)
    assert "wheel, from the book's home page" in capsys.readouterr().out
    (wheel := Path("cpo_tutorial-0.1.0-py3-none-any.whl")).touch()
    assert magics_run_by(cell) == [f'pip install --quiet "{wheel}"']


@pytest.mark.parametrize("suffix", [" (1)", "(12)"])
def test_a_wheel_that_a_browser_numbered_gets_its_own_name_back(monkeypatch, suffix):
    cell, name = copy_with_address(""), "cpo_tutorial-0.1.0-py3-none-any"
    monkeypatch.setitem(sys.modules, "cpo_tutorial", None)
    Path(f"{name}{suffix}.whl").write_text("the newest")
    for _ in range(2):
        assert magics_run_by(cell) == [f'pip install --quiet "{name}.whl"']
    assert Path(f"{name}.whl").read_text() == "the newest"


def test_an_address_that_colab_cannot_open_is_refused():
    with pytest.raises(SystemExit, match="OWNER/NAME"):
        copy_with_address("git@example.org:cpo")


@pytest.mark.parametrize("url", ["", URL])
def test_the_book_has_colab_buttons_only_with_an_address(url):
    config = (ROOT / "_config.yml").read_text(encoding="utf-8").splitlines()
    config = [f'  url: "{url}"' if line.startswith("  url:") else line for line in config]
    Path("_config.yml").write_text("\n".join(config), encoding="utf-8")
    shutil.copytree(ROOT / "book", "book")
    Path("notebooks").mkdir()
    shutil.copy(ROOT / "notebooks/10_streaming.ipynb", "notebooks")
    Path("_toc.yml").write_text("format: jb-book\nroot: notebooks/10_streaming\n")
    subprocess.run([Path(sys.executable).with_name("jupyter-book"), "build", ".", "-q"], check=True)
    page = Path("_build/html/notebooks/10_streaming.html").read_text(encoding="utf-8")
    button = "colab.research.google.com/github/example/cpo/blob/main/notebooks/10_streaming.ipynb"
    assert (button in page) == ("colab.research" in page) == bool(url)


@pytest.mark.parametrize("path", sorted(recorded.FOR_GPUS.glob("*.toml")), ids=lambda p: p.stem)
def test_a_gpu_recipe_is_valid_and_has_every_row_of_table_1(path):
    plans = read_experiment(recorded.experiment_path(path.stem)).plans
    methods = {plan.method for plan in plans}
    assert methods > set(recorded.paper_results().query("table == 1")["method"])
    for method in methods - {"Posterior"}:
        settings = make_settings(**recorded.recipe(path.stem, method))
        assert (settings.method, settings.finetune, settings.noise) == (method, True, 0)
    assert outline(settings.backbone).pretrained_cfg["hf_hub_id"]


@pytest.mark.parametrize("path", sorted(recorded.FOR_GPUS.glob("*.toml")), ids=lambda p: p.stem)
def test_every_method_of_a_gpu_recipe_has_been_seen_to_learn(path):
    trials = recorded.read_results(recorded.FOLDER / "recipe_trials.csv")
    trials = trials[trials["recipe"] == path.stem]
    assert {*trials["method"]} == {plan.method for plan in read_experiment(path).plans}
    assert (trials["val_task_accuracy"] > 2.5 / trials["classes"]).all()
    slow = trials["method"][trials["val_concept_auc"] < 0.6].tolist()
    assert slow == (["CEM-CPO", "Coop-CBM"] if path.stem == "paper_awa2" else [])  # As documented.


def test_one_row_of_a_recipe_is_run_with_the_readers_changes(random_resnets):
    root = make_cub(Path("data"))
    row = "train --recipe colab_cub --method CEM-CPO --noise 0.3 --out out --quiet"
    small = "--backbone test_resnet --image-size 32 --epochs 1"
    assert main([*row.split(), *small.split(), "--root", str(root)]) == 0
    stored = json.loads(Path("out/settings.json").read_text())
    changes = {"noise": 0.3, "backbone": "test_resnet", "image_size": 32, "epochs": 1}
    assert (recorded.recipe("colab_cub", "CEM-CPO") | changes).items() <= stored.items()
    assert main(["train", "--recipe", "colab_cub"]) == 1
