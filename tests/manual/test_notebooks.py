"""The committed notebooks are whole: run in order, free of errors, and fit to publish."""

import ast
import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from statistics import median

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from cpo_tutorial import recorded

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
ABSOLUTE_PATH = re.compile(r"""(?:^|[\s"'(=]|file://)(/[\w.-]+/[\w.-]|[A-Z]:\\+\w)""", re.MULTILINE)
PLOTLY = "application/vnd.plotly.v1+json"
WIDGET = "application/vnd.jupyter.widget-view+json"
ANSWER = re.compile(r"<details><summary>Answer</summary>\n\n\S.*\n\n</details>", re.DOTALL)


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
            if WIDGET in output.get("data", {}):
                yield f"cell {number} links to a kernel that is gone: use `make notebooks`"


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
        (1, {"output_type": "execute_result", "data": {WIDGET: {}}}, "kernel that is gone"),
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
                assert "caption" in tags(following)
                assert html.count("<img ") == len(re.findall(r'<img [^>]*alt="[^"]', html))
    solutions = [cell for cell in cells if "".join(cell["source"]).startswith("# @title Solution")]
    assert 2 <= len(solutions) <= 4 or path.stem == "evidence"


def tags(cell):
    return {*cell["metadata"].get("tags", [])}


def is_open(cell):
    folds = {"hide-input", "hide-cell", "remove-cell"}
    return cell["cell_type"] == "code" and not folds & tags(cell)


def code_of(cells):
    """Each code cell's source, and whether the book shows it unfolded."""
    return [("".join(c["source"]), is_open(c)) for c in cells if c["cell_type"] == "code"]


def nodes_of(source):
    return list(ast.walk(ast.parse(re.sub(r"%pip .*", "pass", source))))


def names_in(source):
    """The names that a cell binds, and those that it reads."""
    bound, read = set(), set()
    for node in nodes_of(source):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef | ast.alias):
            bound.add(getattr(node, "asname", None) or node.name)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
    return bound, read


def used_unseen(code):
    """Names that a cell in view reads, and that only folded cells have set."""
    seen, unseen = set(), set()
    for source, in_view in code:
        bound, read = names_in(source)
        (seen if in_view else unseen).update(bound)
        yield from read & (unseen - seen) if in_view else ()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_cells_are_short_and_those_in_view_can_be_followed(path):
    code = code_of(cells_of(path))
    assert median(len(source.splitlines()) for source, _ in code) <= 10
    assert list(used_unseen(code)) == []


def test_a_name_from_a_folded_cell_is_caught():
    assert list(used_unseen([("a = b = 1", False), ("b = 2", True), ("a + b", True)])) == ["a"]


def silent_faults(cells):
    """An open cell shows something, or else defines what a later cell uses, and checks nothing."""
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    sources = ["".join(cell["source"]) for cell in code]
    for number, cell in enumerate(code, 1):
        if is_open(cell) and not cell["outputs"]:
            source = sources[number - 1]
            read_later = {name for later in sources[number:] for name in names_in(later)[1]}
            if any(isinstance(node, ast.Assert) for node in nodes_of(source)):
                yield f"cell {number} asserts and shows nothing: fold its check"
            elif not names_in(source)[0] & read_later:
                yield f"cell {number} shows nothing, and defines nothing that is used"


def exercise_faults(cells):
    for before, cell in pairwise(cells):
        source = "".join(cell["source"])
        if "answer" in tags(before) and not source.startswith("# @title Solution"):
            yield "an answer has no solution after it"
        if source.startswith("# @title Solution"):
            if "answer" not in tags(before) or not ANSWER.fullmatch("".join(before["source"])):
                yield "a solution has no answer in prose before it"
            if is_open(cell):
                yield "a solution is not folded"
            if re.search(r"\n#", source):
                yield "a solution has prose in a comment"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_open_cells_teach_and_answers_are_prose(path):
    cells = cells_of(path)
    assert [*silent_faults(cells), *exercise_faults(cells)] == []
    shows = [bool(cell["outputs"]) for cell in cells if is_open(cell)]
    assert sum(shows) >= len(shows) / 4


SOLUTION = new_code_cell("# @title Solution\n1", metadata={"tags": ["hide-cell"]})
PROSE = new_markdown_cell(
    "<details><summary>Answer</summary>\n\nOne.\n\n</details>", metadata={"tags": ["answer"]}
)


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        ([new_code_cell("a = 1\nassert a"), SOLUTION | {"source": "a"}], "fold its check"),
        ([new_code_cell("a = 1")], "defines nothing"),
        ([new_markdown_cell("**1.** Why?"), SOLUTION], "no answer"),
        ([PROSE | {"source": "One."}, SOLUTION], "no answer"),
        ([PROSE, new_markdown_cell("**2.** Why?")], "no solution"),
        ([PROSE, SOLUTION | {"metadata": {}, "outputs": [{}]}], "not folded"),
        ([PROSE, SOLUTION | {"source": "# @title Solution\n1\n# It is one."}], "in a comment"),
    ],
)
def test_each_breach_of_those_is_caught(cells, fault):
    (found,) = [*silent_faults(cells), *exercise_faults(cells)]
    assert fault in found


def test_two_workers_keep_a_notebook_in_one_kernel():
    shutil.copy(Path(__file__).parents[2] / "conftest.py", ".")
    sources = ["first = 1", "second = first", "third = second", "fourth = third"]
    nbformat.write(new_notebook(cells=[*map(new_code_cell, sources)]), "steps.ipynb")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-n", "2", "--nbval", "steps.ipynb"], check=True
    )


def test_the_chapters_stay_short():
    chapters = [path for path in NOTEBOOKS if path.stem != "evidence"]
    prose = [c for path in chapters for c in cells_of(path) if c["cell_type"] == "markdown"]
    assert sum(len("".join(cell["source"]).split()) for cell in prose) <= 26_000


def test_the_cell_that_repeats_chapter_16_on_photographs_runs(real_data, monkeypatch):
    monkeypatch.setenv("CPO_DATA", str(real_data("CUB_200_2011")))
    (path,) = (each for each in NOTEBOOKS if each.stem.startswith("16"))
    sources = [source for source, _ in code_of(cells_of(path))[1:]]
    defining = [s for s in sources if re.search(r"^(def|class|from) ", s, re.MULTILINE)]
    exec("\n".join(s for s in defining if "LiveFigure" not in s), scope := {})
    found = scope["on_cub"](species=2, seeds=1, tested=6, blocked=2)
    recorded_rows = recorded.read_results(recorded.FOLDER / "where_it_looks.csv").query("seed == 0")
    assert found["method"].tolist() == recorded_rows["method"].tolist()
    pointing = found.set_index("method")["pointing"]
    assert pointing["queries, from 20 images"] > pointing["the image's centre"] + 0.2
