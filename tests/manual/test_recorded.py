"""The recorded results are complete, and are those of the files beside them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cpo_tutorial import InputError, recorded, sweep
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.measures import MEASURES
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.storage.settings import ABSENT

NAMES = recorded.experiment_names()
TABLE_1 = recorded.paper_results().query("table == 1")["method"].unique()


def matching(table, values):
    keep = np.ones(len(table), dtype=bool)
    for name, value in values.items():
        if name not in table:  # The setting was added after the table was recorded.
            assert (value or None) == (ABSENT[name] or None), name
            continue
        if name == "image_size" and table[name].isna().all():  # Version 1 left it unresolved.
            continue
        value = ", ".join(value) if isinstance(value, tuple) else value
        column = table[name].to_numpy()
        keep &= pd.isna(column) if value in (None, "") else column == value
    return table[keep]


@pytest.mark.parametrize("name", NAMES)
def test_a_table_has_the_runs_that_its_file_asks_for_and_no_others(name):
    table, found = recorded.results(name), []
    experiment = read_experiment(recorded.experiment_path(name))
    unused = MEASURES[experiment.measure].ignores
    for plan in experiment.plans:
        settings = make_settings(**plan.settings).as_dict() | {"keep_classifier": True}
        open_ = unused | {key for each in plan.candidates for key in each}
        open_ |= {"class_rate_factor"} if name == "benchmark_pilot" else set()
        # Its file does not pin this later setting, as results.md says.
        open_ |= {"bounded_repair"} if name == "cub_finetuned" else set()
        rows = matching(table, {key: settings[key] for key in settings.keys() - open_})
        assert not rows.empty, plan
        found += list(rows.index)
    assert sorted(found) == list(table.index)
    assert table["error"].isna().all()
    assert table[["torch_version", "hardware", "commit"]].notna().all(axis=None)


def test_every_experiment_is_documented():
    page = (Path(__file__).parents[2] / "book/results.md").read_text(encoding="utf-8")
    assert [name for name in NAMES if f"`{name}`" not in page] == []


def test_each_row_of_table_1_is_recorded_and_learns():
    board = recorded.board_scores(recorded.results("benchmark")).query("track == 'cub_clean'")
    runs = pd.concat([board, recorded.results("cub_sequential")])
    accuracy = runs.groupby("method")["task_accuracy"].agg(["min", "count"]).loc[TABLE_1]
    assert accuracy["min"].min() >= 0.75 and accuracy["count"].min() >= 5


def test_with_randint_an_expert_takes_a_cbm_near_perfection():
    runs = recorded.results("cub_interventions")
    runs = runs.query("noise == 0 and model == 'cbm' and randint > 0")
    assert len(runs) == 10
    assert runs["corrected_accuracy"].min() >= 0.97


@pytest.mark.parametrize("unfold", [recorded.epoch_curves, recorded.intervention_curves])
def test_a_table_with_no_curves_names_the_measure_that_has_them(unfold):
    with pytest.raises(InputError, match="Sweep with measure"):
        unfold(recorded.results("cub_cost"))


def test_a_cheap_recorded_row_repeats():
    text = recorded.experiment_path("birds_gradients").read_text(encoding="utf-8")
    one = text.replace("[0.1, 0.3]", "[0.3]").replace("[0, 1, 2]", "[0]")
    Path("one.toml").write_text(one, encoding="utf-8")
    again = sweep("one.toml", "out")
    stored = recorded.results("birds_gradients").query("noise == 0.3 and seed == 0")
    assert again["gradient_of"].tolist() == stored["gradient_of"].tolist()
    # Processors round differently. The losses' log-distances are several times this far apart.
    assert again["log_distance"].tolist() == pytest.approx(
        stored["log_distance"].tolist(), abs=0.15
    )


def test_the_headline_numbers_are_the_recorded_ones():
    readme = " ".join((Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8").split())
    runs = recorded.results("cub200_map").query("weights == 'last' and concept_weight == 30")
    means = runs.groupby(["method", "noise"])["task_accuracy"].mean()
    numbers = [means[method, noise] for method in ("CBM-BCE", "CBM-CPO") for noise in (0, 0.3)]
    assert "from {:.2f} to {:.2f}, and CPO's from {:.2f} to {:.2f}".format(*numbers) in readme
    auc = recorded.by_flip_rate().groupby(["noise", "method"])["concept_auc"].mean()
    bce, cpo, posterior = auc[0.3]
    assert f"{cpo:.2f} for CPO, {bce:.2f} for BCE, and {posterior:.2f} on the inferred" in readme
    assert abs(auc[0, "Posterior"] - posterior) < 0.005


def default_rows():
    runs = recorded.read_results(recorded.FOLDER / "default_model.csv")
    scores = ["concept_auc", "corrected_accuracy", "concept_calibration", "class_calibration"]
    for (data, method), part in runs.groupby(["data", "method"], sort=False):
        accuracy = part["task_accuracy"]
        spread = f" ({accuracy.min():.3f} to {accuracy.max():.3f})" * (len(part) > 1)
        rest = [f"{value:.3f}".replace("nan", "–") for value in part[scores].mean()]
        cells = [f"{data}, {method}", f"{accuracy.mean():.3f}{spread}", *rest[:2]]
        yield "| " + " | ".join([*cells, ", ".join(rest[2:]).replace("–, –", "–")]) + " |"


def test_the_default_models_figures_are_the_recorded_ones():
    root = Path(__file__).parents[2]
    assert "\n".join(default_rows()) in (root / "book/results.md").read_text(encoding="utf-8")
    runs = recorded.read_results(recorded.FOLDER / "default_model.csv")
    means = runs.pivot_table("task_accuracy", "method", "data").loc["CPO"]
    headline = f"{means['WBCAtt']:.2f} on WBCAtt and {means['CUB']:.2f} on CUB"
    assert headline in (root / "README.md").read_text(encoding="utf-8")


def unfamiliar_rows():
    runs = recorded.read_results(recorded.FOLDER / "unfamiliar.csv")
    runs["kind"] = runs["shown"].where(runs["shown"].isin(["own", "unseen"]), "foreign")
    sums = runs.groupby(["backbone", "kind", "data"])[["flagged", "images"]].sum()
    shares = sums["flagged"] / sums["images"]
    for backbone in runs["backbone"].unique():
        foreign, own, unseen = (shares[backbone, kind] for kind in ("foreign", "own", "unseen"))
        yield f"| {backbone} | {foreign.min():.0%} | {own.max():.1%} | {unseen.item():.0%} |"


def test_the_shares_of_unfamiliar_images_are_the_recorded_ones():
    page = (Path(__file__).parents[2] / "book/results.md").read_text(encoding="utf-8")
    assert "\n".join(unfamiliar_rows()) in page
