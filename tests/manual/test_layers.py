"""Imports go one way, in the order that the contributing page lists."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "book/contributing.md").read_text(encoding="utf-8")
LINES = re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE)
DEPTH = {name: n for n, line in enumerate(LINES) for name in re.findall(r"`(\w+)", line)}


def upward_imports(layer, source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *parts in (f"{start}{each.name}".split(".") for each in node.names):
                target = parts[0] if parts else "cli"  # The whole package is for the top layer.
                if package == "cpo_tutorial" and DEPTH.get(target, -1) < DEPTH[layer]:
                    yield target


def test_no_module_imports_from_a_layer_above_it():
    package, found = ROOT / "cpo_tutorial", {}
    for path in package.rglob("*.py"):
        layer = path.relative_to(package).parts[0].removesuffix(".py")
        if not layer.startswith("__"):
            found[path] = list(upward_imports(layer, path.read_text(encoding="utf-8")))
    assert len(found) > 50
    assert {path: names for path, names in found.items() if names} == {}


def test_an_upward_import_is_caught():
    source = "from cpo_tutorial import run, losses\nimport cpo_tutorial.views.style"
    assert list(upward_imports("models", source)) == ["run", "views"]


def test_a_loss_loads_torch_and_little_else():
    code = "import sys, torch; before = {*sys.modules}; from cpo_tutorial.losses import cpo_loss\n"
    code += "print(*{*sys.modules} - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert 2 <= sum(name.startswith("cpo_tutorial") for name in loaded) <= 8
    others = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert others <= {"cpo_tutorial", "lazy_loader", "torch"}


def test_the_lesson_and_the_package_stay_small():
    def lines(paths):
        return sum(len(path.read_text(encoding="utf-8").splitlines()) for path in paths)

    package = ROOT / "cpo_tutorial"
    lesson = [package / name for name in re.findall(r"^\d+\. `(\S+\.py)`", PAGE, re.MULTILINE)]
    assert 10 <= len(lesson) <= 15 and lines(lesson) < 2000
    assert lines(package.rglob("*.py")) < 11_600
    folders = Counter(
        path.parent for top in (package, ROOT / "tests") for path in top.rglob("*.py")
    )
    assert max(folders.values()) <= 14
