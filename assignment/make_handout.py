"""Writes handout.ipynb, which is solution.ipynb with a blank in place of each answer."""

import re
from pathlib import Path

import nbformat

FOLDER = Path(__file__).parent
ANSWER = re.compile(r"(#|<!--) BEGIN SOLUTION.*?END SOLUTION( -->)?", re.DOTALL)
BLANKS = {
    "code": 'raise NotImplementedError("Write your code here.")',
    "markdown": "*Write your answer here.*",
}


def handout(solution: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(solution, as_version=4)
    for number, cell in enumerate(notebook.cells):
        if cell.source.count("BEGIN SOLUTION") != len(ANSWER.findall(cell.source)):
            raise SystemExit(f"Cell {number} of {solution.name} has a solution with no end.")
        cell.source = ANSWER.sub(BLANKS[cell.cell_type], cell.source)
        if "END SOLUTION" in cell.source:
            raise SystemExit(f"Cell {number} of {solution.name} has a solution with no beginning.")
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    notebook.cells = [
        cell for cell in notebook.cells if "solution-only" not in cell.metadata.get("tags", ())
    ]
    return notebook


if __name__ == "__main__":
    nbformat.write(handout(FOLDER / "solution.ipynb"), FOLDER / "handout.ipynb")
