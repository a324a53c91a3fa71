"""What the figures, the widgets and the progress bar do before a browser is involved."""

import base64
import importlib.util
import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
import tqdm.auto
import tqdm.notebook
from matplotlib.colors import to_rgb
from PIL import Image

from cpo_tutorial import InputError, recorded, toy_birds, views
from cpo_tutorial.recorded.checkpoints import toy_models
from cpo_tutorial.views.diagrams import sharp_birds
from cpo_tutorial.views.style import LOOKS
from cpo_tutorial.views.widgets import intervention_desk, noise_dial


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda runs: runs, "weights"),
        (
            lambda runs: runs.query("weights == 'last' and (noise > 0 or concept_weight > 1)"),
            "concept_",
        ),
        (lambda runs: runs.rename(columns={"weights": "when", "beta": "b"}), "no setting"),
        (lambda runs: pd.concat([runs, runs.assign(beta=2)]).query("weights == 'last'"), "beta"),
    ],
)
def test_the_dial_takes_nothing_but_seeds_for_seeds(change, cause):
    runs = recorded.results("cub200_map")
    assert noise_dial(runs.query("weights == 'last'")).config["seeds"] == "3"
    with pytest.raises(InputError, match=f"differ in {cause}"):
        noise_dial(change(runs))


def test_a_faint_band_keeps_its_colour_on_the_page():
    scores = ["concept_auc", "concept_balanced_accuracy"]
    plate = views.lines(recorded.results("cub_groups"), "noise", scores, alt="Bands.")
    panels = re.findall(r'base64,([^"]+)', plate._repr_html_())
    for figure, panel in zip(plate.figures, panels, strict=True):
        shown = Image.open(io.BytesIO(base64.b64decode(panel))).convert("RGB")
        figure.savefig(drawn := io.BytesIO(), dpi=shown.width / figure.get_figwidth())
        counts = Image.open(drawn).convert("RGB").getcolors(shown.width * shown.height)
        areas = np.array([colour for pixels, colour in counts if pixels > 1000])
        palette = np.array([colour for _, colour in shown.getcolors()])
        assert len(areas) > 3
        assert abs(areas[:, None] - palette).max(2).min(1).max() <= 2


def test_sharp_birds_are_the_test_birds():
    rows, test = torch.tensor([29, 2]), toy_birds().test
    for picture, pixels in zip(sharp_birds(rows), test.inputs[rows], strict=True):
        gap = np.asarray(picture.reduce(8), float) - pixels.permute(1, 2, 0).numpy()
        assert abs(gap).mean() < 3
    with pytest.raises(InputError, match="each of 3 examples, not 2"):
        intervention_desk(toy_models()["CBM-CPO"], test.inputs[:3]).with_pictures(sharp_birds(rows))


def test_in_a_notebook_a_bar_that_stops_early_goes_away(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr(tqdm.auto, "tqdm", tqdm.notebook.tqdm)
    spec = importlib.util.find_spec("cpo_tutorial._support.progress")
    spec.loader.exec_module(progress := importlib.util.module_from_spec(spec))
    with progress.progress_bar(None, "joint", True, total=10) as bar:
        bar.update(4)
    assert bar.container.children[1].bar_style != "danger"
    assert bar.container.layout.visibility == "hidden"


def test_a_summary_leaves_blank_a_score_that_was_not_measured():
    runs = pd.DataFrame({"method": ["a", "b"], "task_accuracy": 0.5, "flipped": [None, 0.25]})
    rows = repr(views.summary(runs, ["task_accuracy", "flipped"])).splitlines()[1:]
    assert [row.split() for row in rows] == [["a", "0.500", "1"], ["b", "0.500", "0.250", "1"]]


def test_our_scores_stand_beside_the_papers_for_the_same_method():
    scores = {"task_accuracy": [0.1, 0.2], "concept_balanced_accuracy": [0.3, 0.4]}
    runs = pd.DataFrame({"method": ["Ours", "CBM-BCE"], **scores})
    paper = recorded.paper_results().query("table == 1 and data == 'CUB'")
    rows = repr(views.beside_paper(runs, paper)).splitlines()[1:]
    assert [re.findall(r"(?<!±.)0\.\d+", row) for row in rows] == [
        ["0.100", "0.300"],
        ["0.200", "0.753", "0.400", "0.937"],
    ]


def test_the_dial_does_not_take_each_seeds_tuned_weight_for_a_grid():
    scores = {key: [0.2, 0.6] for key in ["task_accuracy", "concept_auc", "corrected_accuracy"]}
    runs = pd.DataFrame({"method": "CBM-CPO", "noise": 0.0, "concept_weight": [5, 10], **scores})
    tuned = noise_dial(runs.assign(seed=[0, 1])).config
    assert tuned["seeds"] == "2"
    assert tuned["positions"][0]["means"] == [[[pytest.approx(0.4)]] * 3]
    assert noise_dial(runs.assign(seed=0)).config["weights"] == [5, 10]


def luminance(colour):
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in to_rgb(colour)]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("background", ["#ffffff", "#f0f0f0", "#14181e", "#22262c"])
def test_every_methods_colour_stands_out_on_the_page_and_on_a_card_in_both_themes(background):
    for method, look in LOOKS.items():
        dark, light = sorted(map(luminance, (look.colour, background)))
        assert (light + 0.05) / (dark + 0.05) >= 3, method
