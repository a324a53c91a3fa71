"""The first notebook builds everything itself: the package gives data, drawing and a last check."""

import ast
import json
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[2] / "notebooks/00_build_it.ipynb"
DRAWING = {"concept_bars", "curves", "gallery", "lines", "table"}
LOSSES = {"bce_loss", "cpo_loss"}


def code_cells():
    """All but the first, which only installs the package."""
    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"][1:]
    return ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]


def borrowed(source):
    """What a cell takes from the package, beyond the birds and the drawing."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from (each.name for each in names if each.name.startswith("cpo_tutorial"))
            case ast.ImportFrom(module=module, names=names) if module.startswith("cpo_tutorial"):
                yield from {each.asname or each.name for each in names} - {"toy_birds", "views"}
            case ast.Attribute(value=ast.Name(id="views"), attr=name) if name not in DRAWING:
                yield name
            case ast.Name(id=name) if name in {*LOSSES, "cpo_tutorial"}:
                yield name


def test_only_the_last_check_borrows_from_the_package():
    cells = code_cells()
    (check,) = (cell for cell in cells if any(borrowed(cell)))
    assert set(borrowed(check)) == LOSSES and "assert_close" in check
    assert all(cell.startswith("# @title Solution") for cell in cells[cells.index(check) + 1 :])


@pytest.mark.parametrize(
    "source",
    [
        "import cpo_tutorial.noise",
        "from cpo_tutorial import run, toy_birds",
        "from cpo_tutorial.noise import flip_labels",
        "views.widgets",
        "cpo_tutorial.run()",
        "fit(noisy, cpo_loss, 1)",
    ],
)
def test_each_way_to_borrow_is_caught(source):
    assert any(borrowed(source))


def test_the_reader_follows_about_a_hundred_lines():
    in_view = "\n".join(cell for cell in code_cells() if not cell.startswith("# @title"))
    assert len([line for line in in_view.splitlines() if line.strip()]) <= 120
