"""The verdicts follow from the recorded files and the stated rule, and from nothing else."""

import json
import math
import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from cpo_tutorial import InputError, recorded
from cpo_tutorial.experiments.comparisons import Interval, Rule, compare, tuned
from cpo_tutorial.scorecard import scorecard

SEQUENTIAL = "CPO helps a sequentially trained CBM."


def verdicts(card):
    return dict(zip(card["claim"], card["verdict"], strict=True))


@pytest.fixture(scope="module")
def card():
    return scorecard()


def test_every_table_and_result_of_the_paper_has_a_row(card):
    assert card["claim"].nunique() >= 15
    sources = " ".join(card["source"])
    wanted = ["Proposition 4.1", "Proposition 4.2", "Theorem 4.3", "§4.3"]
    assert all(each in sources for each in wanted + [f"Table {n}" for n in range(1, 7)])
    assert card.loc[card["fits"].isna(), "source"].tolist() == ["Table 1, AwA2"]


@pytest.mark.parametrize(("shift", "verdict"), [(0.2, "holds"), (-0.2, "reversed")])
def test_altering_a_recorded_file_changes_its_verdict_alone(card, monkeypatch, shift, verdict):
    read = recorded.read_results

    def altered(path):
        table = read(path)
        if path.name == "cub_sequential.csv":
            table.loc[table["method"] == "Sequential CPO", "task_accuracy"] += shift
        return table

    monkeypatch.setattr(recorded, "read_results", altered)
    assert verdicts(scorecard()) == verdicts(card) | {SEQUENTIAL: verdict}


def test_a_readers_runs_are_judged_alone_and_beside_their_own_data_set():
    runs = recorded.results("cub_default").assign(data="awa2")
    card = scorecard(runs)
    assert verdicts(card)["The gain in accuracy carries over to animals."] == "holds"
    assert verdicts(card)[SEQUENTIAL] == "not tested"
    paper = recorded.paper_results().query("table == 1 and data == 'AwA2'")
    accuracy = paper.query("metric == 'task_accuracy'").set_index("method")["mean"]
    assert card["paper"][0] == pytest.approx(accuracy["CBM-CPO"] - accuracy["CBM-BCE"])
    assert set(scorecard(runs.query("seed == 0"))["verdict"]) == {"not tested"}


def test_runs_that_cannot_be_judged_are_refused():
    runs = recorded.results("cub_default")
    for table, message in [
        (pd.concat([runs, runs.assign(data="awa2")]), "mixes data sets"),
        (pd.concat([runs, runs.assign(epochs=3)]), "several runs with one seed"),
        (runs.drop(columns="seed"), "no column 'seed'"),
    ]:
        with pytest.raises(InputError, match=message):
            scorecard(table)


def test_an_interval_is_that_of_a_paired_t_test_whatever_the_order_of_the_rows():
    runs = recorded.results("cub_default")
    rule = Rule(scores=["task_accuracy"], pairs=[["CBM-CPO", "CBM-BCE"]])
    (found,) = compare(runs.sample(frac=1, random_state=0), rule).itertuples()
    wide = runs.pivot_table("task_accuracy", "seed", "method")
    expected = stats.ttest_rel(wide["CBM-CPO"], wide["CBM-BCE"]).confidence_interval()
    assert (found.low, found.high) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.001, 0.009, "tie"),
        (0.001, 0.011, "higher"),
        (-0.03, -0.001, "lower"),
        (-0.001, 0.03, "unclear"),
        (math.nan, math.nan, "unclear"),
    ],
)
def test_the_rule(low, high, verdict):
    assert Rule().verdict(Interval((low + high) / 2, low, high, 5)) == verdict


@pytest.mark.parametrize(
    ("gaps", "verdict"),
    [
        ([0.05, 0.06, 0.07], "holds"),
        ([-0.002, 0, 0.002], "holds"),
        ([-0.1, 0, 0.1], "unclear"),
        ([-0.05, -0.06, -0.07], "reversed"),
    ],
)
def test_not_lower_must_clear_the_margin(gaps, verdict):
    runs = recorded.results("cub_interventions").query("noise == 0 and seed < 3").copy()
    runs["task_accuracy"] = 0.7
    runs.loc[runs["method"] == "CBM-CPO", "task_accuracy"] += gaps
    assert verdicts(scorecard(runs))["A CBM with CPO is as accurate as a CEM with BCE."] == verdict


def test_a_claim_with_a_reversed_test_says_so(card):
    reversed_in = card[card["finding"] == "reversed"]
    assert len(reversed_in) and reversed_in["verdict"].str.contains("reversed").all()
    theorem = card[card["source"].str.contains("Theorem 4.3")]
    assert {*theorem["finding"]} == {"fits", "fails"}


def test_nothing_is_called_reversed_that_has_the_papers_sign(card):
    reversed_in = card[(card["finding"] == "reversed") & card["paper"].notna()]
    assert len(reversed_in) and (reversed_in["ours"] * reversed_in["paper"] <= 0).all()


def test_at_most_two_claims_are_unclear(card):
    assert [*verdicts(card).values()].count("unclear") <= 2


def test_a_claims_note_names_no_table_that_it_cannot_link(card):
    assert not card["next"].str.contains(r"(?:Table|Figure)s? \d+\.\d").any()


def test_every_number_links_to_a_section_that_reads_its_runs(card):
    root = Path(__file__).parents[2]
    claims = tomllib.loads((root / "cpo_tutorial/scorecard/claims.toml").read_text("utf-8"))
    tests = [test for claim in claims["claims"] for test in claim["tests"]]
    for test, row in zip(tests, card.itertuples(), strict=True):
        if "table" not in test or row.finding == "not run" or test["score"] == "parameters":
            continue
        page, anchor = row.evidence.split("#")
        cells = json.loads((root / f"notebooks/{page}.ipynb").read_bytes())["cells"]
        sections = "\n".join("".join(cell["source"]) for cell in cells).split("\n## ")
        slugs = [re.sub(r"\W+", " ", each.split("\n")[0]).lower().strip() for each in sections]
        at = slugs.index(anchor.replace("-", " "))
        # A section may go on with the runs that the one before it read.
        assert f'results("{test["table"]}")' in sections[at] + sections[at - 1] * (
            page != "evidence"
        )


def test_tuning_keeps_each_seeds_own_best_by_validation_alone():
    rows = [(0, 1, 0.6, 0.9), (0, 9, 0.7, 0.1), (1, 1, 0.8, 0.1), (1, 9, 0.7, 0.9)]
    runs = pd.DataFrame(rows, columns=["seed", "concept_weight", "val_score", "task_accuracy"])
    assert tuned(runs.assign(method="a"), within=[])["concept_weight"].tolist() == [9, 1]
