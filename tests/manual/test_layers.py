"""Imports go one way, in the order that the contributing page lists."""

import ast
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "cpo_tutorial"
PAGE = (ROOT / "book/contributing.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\| (tool|book|lesson|support) \| (`.*?) \|", PAGE, re.MULTILINE)
DEPTH = {name: n for n, (_, cell) in enumerate(ROWS) for name in re.findall(r"`(\w+)", cell)}
PART = {name: ROWS[depth][0] for name, depth in DEPTH.items()}


def imported(source):
    """Of each of the package's names that the code imports, the path below the package."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *parts in (f"{start}{each.name}".split(".") for each in node.names):
                if package == "cpo_tutorial":
                    yield parts or ["cli"]  # The whole package is for the top layer.


def forbidden(layer, source):
    for parts in imported(source):
        upward = DEPTH.get(parts[0], -1) < DEPTH[layer]
        of_the_tool = PART.get(parts[0]) == "tool" and parts[:2] != ["data", "dataset"]
        if upward or (PART[layer] == "lesson" and of_the_tool):
            yield parts[0]


def test_no_module_imports_from_above_and_the_lesson_takes_only_the_data_set_type():
    found = {}
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if not layer.startswith("__"):
            found[path] = list(forbidden(layer, path.read_text(encoding="utf-8")))
    assert len(found) > 50
    assert {path: names for path, names in found.items() if names} == {}


def test_a_forbidden_import_is_caught():
    source = "from cpo_tutorial import run, losses\nimport cpo_tutorial.data.tables.reader"
    assert list(forbidden("models", source)) == ["run", "data"]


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
    assert not re.findall(r"cpo_tutorial\.(?:data\.tables|data\.sets|experiments|audit)", loaded)


def test_only_the_losses_ask_which_loss_it_is():
    asks = re.compile(r"""(==|!=| in) \(?["'](cpo|bce)["']""")
    assert [p.name for p in PACKAGE.rglob("*.py") if asks.search(p.read_text("utf-8"))] == []
