"""The examples and the defaults in the book's pages are true."""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import cpo_tutorial
from cpo_tutorial import losses
from cpo_tutorial.cli import build_parser
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.running.defaults import make_settings
from cpo_tutorial.running.inputs import resolve

ROOT = Path(__file__).parents[2]
USING = (ROOT / "book/using.md").read_text(encoding="utf-8")
RUNNABLE = "\n".join(
    (ROOT / f"book/{name}.md").read_text(encoding="utf-8")
    for name in ("using", "tables", "audits", "scorecard", "results")
)
PAGES = "\n".join(
    p.read_text(encoding="utf-8") for p in [*ROOT.glob("book/*.md"), ROOT / "README.md"]
)


def blocks(language, text):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("code", blocks("python", RUNNABLE))
def test_python_examples_run(code):
    exec(code, {"__name__": "__main__"})


def test_commands_parse():
    commands = re.findall(r"^(?:\.venv/bin/)?cpo-tutorial (.*)", PAGES, re.MULTILINE)
    assert commands
    for command in commands:
        build_parser().parse_args(shlex.split(command, comments=True))


def test_the_example_experiment_reads():
    (text,) = blocks("toml", USING)
    Path("study.toml").write_text(text)
    assert len(read_experiment(Path("study.toml")).plans) == 12


def test_the_references_recipes_are_the_defaults():
    page = (ROOT / "book/reference.md").read_text(encoding="utf-8")
    values = np.arange(6402.0)[:, None]
    splits = ["val", "test", *["train"] * 6400]
    frozen = resolve(
        cpo_tutorial.from_arrays(values, values % 2, values[:, 0] % 2, splits=splits), {}
    ).settings
    tuned = resolve(cpo_tutorial.toy_birds(sizes=(1, 1, 1)), {"finetune": True}).settings
    recipes = [make_settings(), frozen, tuned, make_settings(finetune=True, start_frozen=False)]
    rows = page.split("| without `start_frozen` |\n")[1].split("\n\n")[0].splitlines()[1:]
    assert len(rows) == 17
    for row in rows:
        name, *stated = (cell.strip(' `"') for cell in row.strip("|").split("|"))
        assert stated == [str(getattr(recipe, name)).removesuffix(".0") for recipe in recipes]


@pytest.mark.parametrize(
    "name", ["losses", "noise", "running.predict", "running.run", "audit.labels"]
)
def test_the_examples_in_docstrings_are_true(name):
    failed, tried = doctest.testmod(import_module(f"cpo_tutorial.{name}"))
    assert tried and not failed


def test_the_reference_has_every_name_that_the_package_exports():
    page = (ROOT / "book/reference.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"auto\w+:: (?:[\w.]+\.)?(\w+)", page)) | set(losses.__all__)
    modules = set(re.findall(r"cpo_tutorial\.(\w+)", page))
    assert set(cpo_tutorial.__all__) - listed - modules == set()


def test_the_map_names_only_code_that_exists():
    names = re.findall(r" `(\w+)`", (ROOT / "book/paper_map.md").read_text(encoding="utf-8"))
    code = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("cpo_tutorial/**/*.py"))
    known = {
        *re.findall(r"(?:def|class) (\w+)", code),
        *(p.stem for p in ROOT.glob("cpo*/**/*.toml")),
    }
    assert names and set(names) - known == set()
