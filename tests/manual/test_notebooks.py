"""The committed notebooks are whole: run in order, free of errors, and fit to publish."""

import ast
import json
import re
from pathlib import Path
from statistics import median

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
ABSOLUTE_PATH = re.compile(r"""(?:^|[\s"'(=]|file://)(/[\w.-]+/[\w.-]|[A-Z]:\\+\w)""", re.MULTILINE)
PLOTLY = "application/vnd.plotly.v1+json"


def faults(cells):
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    for number, cell in enumerate(code, 1):
        if cell["execution_count"] != number:
            yield f"cell {number} was not run in its turn"
        for output in cell["outputs"]:
            if output["output_type"] == "error" or output.get("name") == "stderr":
                yield f"cell {number} has an error or a warning"
            if any(ABSOLUTE_PATH.search(text) for text in texts(output)):
                yield f"cell {number} shows an absolute path"


def texts(output):
    for value in [output.get("text", ""), *output.get("data", {}).values()]:
        yield json.dumps(value) if isinstance(value, dict) else "".join(value)


def cells_of(path):
    return json.loads(path.read_text(encoding="utf-8"))["cells"]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_whole_and_small(path):
    assert list(faults(cells_of(path))) == []
    carries_models = "cpo-explorer" in path.read_text(encoding="utf-8")
    assert path.stat().st_size < (1_500_000 if carries_models else 1_000_000)


@pytest.mark.parametrize(
    ("count", "output", "fault"),
    [
        (None, {"output_type": "stream", "text": ["1/2"]}, "not run"),
        (1, {"output_type": "error"}, "an error"),
        (1, {"output_type": "stream", "text": ["saved to /home/me/run"]}, "absolute path"),
        (1, {"output_type": "display_data", "data": {"text/plain": r"C:\Users"}}, "absolute path"),
    ],
)
def test_each_fault_is_caught(count, output, fault):
    (found,) = faults([{"cell_type": "code", "execution_count": count, "outputs": [output]}])
    assert fault in found


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_figures_have_captions_and_alt_text_and_exercises_have_solutions(path):
    cells = cells_of(path)
    for cell, following in zip(cells, [*cells[1:], None], strict=True):
        for data in (output.get("data", {}) for output in cell.get("outputs", [])):
            html = "".join(data.get("text/html", ""))
            if PLOTLY in data or "cpo-figure" in html or "cpo-widget" in html:
                assert "caption" in following["metadata"].get("tags", [])
                assert html.count("<img ") == len(re.findall(r'<img [^>]*alt="[^"]', html))
    solutions = [cell for cell in cells if "".join(cell["source"]).startswith("# @title Solution")]
    assert 2 <= len(solutions) <= 4


def code_of(cells):
    """Each code cell's source, and whether the book shows it unfolded."""
    for cell in cells:
        if cell["cell_type"] == "code":
            folded = {"hide-input", "hide-cell", "remove-cell"} & {
                *cell["metadata"].get("tags", [])
            }
            yield "".join(cell["source"]), not folded


def used_unseen(code):
    """Names that a cell in view reads, and that only folded cells have set."""
    seen, unseen = set(), set()
    for source, in_view in code:
        bound, read = set(), set()
        for node in ast.walk(ast.parse(re.sub(r"%pip .*", "pass", source))):
            if isinstance(node, ast.Name):
                (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
            elif isinstance(node, ast.FunctionDef | ast.alias):
                bound.add(getattr(node, "asname", None) or node.name)
            elif isinstance(node, ast.arg):
                bound.add(node.arg)
        (seen if in_view else unseen).update(bound)
        yield from read & (unseen - seen) if in_view else ()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_cells_are_short_and_those_in_view_can_be_followed(path):
    code = list(code_of(cells_of(path)))
    assert median(len(source.splitlines()) for source, _ in code) <= 10
    assert list(used_unseen(code)) == []


def test_a_name_from_a_folded_cell_is_caught():
    assert list(used_unseen([("a = b = 1", False), ("b = 2", True), ("a + b", True)])) == ["a"]
