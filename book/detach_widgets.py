"""Take out of stored notebooks each widget's link to a kernel that is gone.

JupyterLab prefers that link to the widget's HTML, and would show "model not found".
"""

import sys

import nbformat

LINK = "application/vnd.jupyter.widget-view+json"

for path in sys.argv[1:]:
    notebook = nbformat.read(path, as_version=4)
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            output.get("data", {}).pop(LINK, None)
    nbformat.write(notebook, path)
