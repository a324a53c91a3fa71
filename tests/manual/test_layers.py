"""Imports go one way, in the order that the contributing page lists."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "cpo_tutorial"
PAGE = (ROOT / "book/contributing.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (tool|book|lesson|support) \| (`.*?) \|", PAGE, re.MULTILINE)
PLACES = {name: n for n, (_, cell) in enumerate(ROWS) for name in re.findall(r"`(.*?)`", cell)}
FILES = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
TOP = ("__init__.py", "__main__.py")


def imported(source):
    """The package's files that the code imports from, also in a function or only for types."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "Imports are written in full."
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *parts in (f"{start}{each.name}".split(".") for each in node.names):
                if package == "cpo_tutorial":
                    yield file_of(parts)


def file_of(parts):
    for length in range(len(parts), 0, -1):
        for ending in (".py", "/__init__.py"):
            if (name := "/".join(parts[:length]) + ending) in FILES:
                return name
    return "__init__.py"


def row_of(file):
    """A file that the table names goes by that row, and any other by its nearest folder's."""
    return 0 if file in TOP else PLACES[max(filter(file.startswith, PLACES), key=len)]


def forbidden(file, source):
    for other in imported(source):
        upward = row_of(other) < row_of(file)
        outside = ROWS[row_of(other)][0] in ("tool", "book") and other != "data/dataset.py"
        if upward or (ROWS[row_of(file)][0] == "lesson" and outside):
            yield other


@pytest.fixture(scope="module")
def sources():
    return {name: path.read_text(encoding="utf-8") for name, path in FILES.items()}


def test_no_module_imports_from_above_and_the_lesson_takes_only_the_data_set_type(sources):
    found = {name: list(forbidden(name, source)) for name, source in sources.items()}
    assert len(found) > 50
    assert {name: others for name, others in found.items() if others} == {}


def test_a_forbidden_import_is_caught():
    source = "from cpo_tutorial import run, losses\nimport cpo_tutorial.data.tables.reader"
    assert list(forbidden("models/cem.py", source)) == ["__init__.py", "data/tables/reader.py"]


def test_there_is_no_import_cycle(sources):
    graph = {name: {*imported(source)} for name, source in sources.items()}
    assert len([*TopologicalSorter(graph).static_order()]) == len(FILES)  # A cycle raises.


def test_every_page_is_in_reports_and_nothing_there_trains(sources):
    pages = {path.parent for path in PACKAGE.rglob("*.html")}
    assert pages == {PACKAGE / "reports/templates"}
    for name in (name for name in sources if name.startswith("reports/")):
        assert not re.findall(r"cpo_tutorial\.training|minimise|torch\.optim", sources[name]), name


def test_the_contributing_page_names_only_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", PAGE)
    everywhere = [
        path.as_posix()
        for part in ("cpo_tutorial", "tests")
        for path in (ROOT / part).rglob("*.py")
    ]
    assert [name for name in named if not any(p.endswith(f"/{name}") for p in everywhere)] == []


def loaded_by(statement):
    code = f"import sys, torch; before = {{*sys.modules}}; {statement}\n"
    code += "print(*{*sys.modules} - before)"
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_a_loss_loads_torch_and_little_else():
    loaded = loaded_by("from cpo_tutorial.losses import cpo_loss")
    assert 2 <= sum(name.startswith("cpo_tutorial") for name in loaded) <= 8
    others = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert others <= {"cpo_tutorial", "lazy_loader", "torch"}


def test_training_loads_no_reader_of_files():
    loaded = " ".join(loaded_by("from cpo_tutorial import evaluate, fit"))
    assert not re.findall(
        r"cpo_tutorial\.(?:data\.tables|data\.sets|experiments|audit|reports)", loaded
    )


def test_only_the_losses_ask_which_loss_it_is():
    asks = re.compile(r"""(==|!=| in) \(?["'](cpo|bce)["']""")
    assert [p.name for p in PACKAGE.rglob("*.py") if asks.search(p.read_text("utf-8"))] == []
