"""Makes the notebooks' stored outputs work in the book, with no kernel and no network."""

import json
import re
import shutil
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

PLOTLY = "application/vnd.plotly.v1+json"


def adapt_notebook(app: Sphinx, docname: str, source: list[str]) -> None:
    if Path(app.env.doc2path(docname)).suffix != ".ipynb":
        return
    notebook = json.loads(source[0])
    for cell in notebook["cells"]:
        if "caption" in cell["metadata"].get("tags", []):
            cell["source"] = ":::{div} cpo-caption\n" + "".join(cell["source"]) + "\n:::"
        for output in cell.get("outputs", []):
            if figure := output.get("data", {}).get(PLOTLY):
                output["data"] = {"text/html": plotly_placeholder(figure)}
    source[0] = json.dumps(notebook)


def plotly_placeholder(figure: dict[str, Any]) -> str:
    alt = escape(figure["layout"]["meta"]["alt"])
    content = escape(json.dumps(figure, separators=(",", ":")))
    return f'<div class="cpo-plotly" role="group" aria-label="{alt}" data-figure="{content}"></div>'


def choose_scripts(
    app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: nodes.document | None
) -> None:
    if 'class="cpo-plotly"' in context.get("body", ""):
        app.add_js_file("plotly.min.js", loading_method="defer")
        app.add_js_file("draw-plotly.js", loading_method="defer")
    if page == "search":
        app.add_js_file("search-excerpts.js", loading_method="defer")
    # The book has no live kernel, and Thebe's script is added twice, which is an error.
    context["script_files"][:] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename}{script.attributes.get('body')}".lower()
    ]


def finish(app: Sphinx, error: Exception | None) -> None:
    if error is not None:
        return
    library = files("plotly") / "package_data" / "plotly.min.js"
    shutil.copyfile(str(library), Path(app.outdir) / "_static" / "plotly.min.js")
    # The theme preloads its fonts in a way that browsers refuse on file:// pages.
    for page in Path(app.outdir).rglob("*.html"):
        html = page.read_text(encoding="utf-8")
        page.write_text(re.sub(r'<link rel="preload" as="font"[^>]*>', "", html), encoding="utf-8")


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("source-read", adapt_notebook)
    app.connect("html-page-context", choose_scripts, priority=900)
    app.connect("build-finished", finish)
    return {"parallel_read_safe": True}
