"""The widgets in a real JupyterLab, where Python answers."""

import json
import os
import re
import secrets
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from driving import use_desk, use_dial, use_explorer
from playwright.sync_api import expect

from cpo_tutorial import run, save_model

SETUP = """
from cpo_tutorial import load_model, recorded, toy_birds
from cpo_tutorial.recorded.checkpoints import toy_models
from cpo_tutorial.views.widgets import intervention_desk, noise_dial, uncertainty_explorer

birds = toy_birds(sizes=(48, 24, 3))
runs = recorded.by_flip_rate()
# JavaScript cannot run a CEM, so its numbers can only come from the kernel.
models = toy_models() | {"CEM": load_model("cem")}
"""
CELLS = [
    SETUP,
    "uncertainty_explorer(models, birds.test)",
    "intervention_desk(models['CEM'], birds.test)",
    "noise_dial(runs)",
]
# Set this to try another JupyterLab or ipywidgets, installed in an environment of its own.
LAB_PYTHON = os.environ.get("CPO_LAB_PYTHON", sys.executable)


@pytest.fixture
def lab(browser, tmp_path):
    """The address of a JupyterLab that has the notebook open."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in CELLS]
    chapter = nbformat.read(Path(__file__).parents[2] / "notebooks/08_interventions.ipynb", 4)
    (stored,) = (cell for cell in chapter.cells if "cpo-desk" in str(cell.get("outputs")))
    cells[2].outputs = stored.outputs
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), "w.ipynb"
    )
    token, runtime = secrets.token_hex(), tmp_path / "runtime"
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment = os.environ | {
        "JUPYTER_TOKEN": token,
        "JUPYTER_RUNTIME_DIR": str(runtime),
        "JUPYTER_CONFIG_DIR": str(tmp_path / "config"),
    }
    with subprocess.Popen([LAB_PYTHON, "-m", "jupyterlab", *options], env=environment) as server:
        try:
            while not list(runtime.glob("jpserver-*-open.html")):
                assert server.poll() is None, "JupyterLab did not start"
                time.sleep(0.2)
            (details,) = runtime.glob("jpserver-*.json")
            port = json.loads(details.read_text())["port"]
            yield f"http://127.0.0.1:{port}/lab/tree/w.ipynb?token={token}"
        finally:
            server.terminate()


def choose(page, menu, item):
    page.locator(".lm-MenuBar-itemLabel").get_by_text(menu, exact=True).click()
    page.locator(".lm-Menu-itemLabel").get_by_text(item, exact=True).click()


def test_the_widgets_before_a_run_with_a_kernel_and_after_a_restart(lab, page, few_birds):
    save_model(run(few_birds, model="cem", epochs=2).model, "cem")
    names = {}
    exec(CELLS[0], names)

    page.set_viewport_size({"width": 1280, "height": 2600})
    page.goto(lab)
    # The notebook's own indicator reads "idle" before there is a kernel, and a run that early
    # opens a dialog to choose one. The status bar names the kernel, and waits for its answer.
    ready = re.compile(r"Python 3.* \| Idle")
    expect(page.locator("#jp-main-statusbar")).to_contain_text(ready, timeout=120_000)
    expect(page.get_by_text("Run this cell to use it.")).to_be_visible()
    choose(page, "Run", "Run All Cells")
    widgets = page.locator(".cpo-widget")
    expect(widgets).to_have_count(3, timeout=120_000)

    test, models = names["birds"].test, names["models"]
    use_explorer(page, widgets.nth(0), models, test.inputs)
    use_desk(widgets.nth(1), models["CEM"], test)
    use_dial(widgets.nth(2), names["runs"])

    choose(page, "Kernel", "Restart Kernel…")
    page.get_by_role("button", name="Confirm Kernel Restart").click()
    expect(page.locator("#jp-main-statusbar")).not_to_contain_text(ready)
    expect(page.locator("#jp-main-statusbar")).to_contain_text(ready, timeout=120_000)
    desk = widgets.nth(1)
    desk.get_by_role("button", name="Image 1").click()
    expect(desk.get_by_role("status")).to_contain_text("run this cell again")
    expect(desk.locator(".verdict")).to_be_hidden()
    # JupyterLab logs errors of its own, which say nothing about the widgets.
    page.problems[:] = [problem for problem in page.problems if problem.startswith("outside")]
