"""Marks each line of code with its indentation, so that on a phone it wraps under itself."""

import re
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx

# Pygments closes its spans at the end of every line.
BLOCK = re.compile(r'(?<=<div class="highlight"><pre><span></span>).*?(?=</pre>)', re.DOTALL)


def marked(line: str) -> str:
    text = re.sub(r"<[^>]*>", "", line)
    indent = len(text) - len(text.lstrip(" "))
    return f'<span class="cpo-line" style="--indent:{indent}">{line}</span>'


def mark_lines(
    app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: nodes.document | None
) -> None:
    if "body" in context:
        context["body"] = BLOCK.sub(
            lambda block: "".join(map(marked, block[0].splitlines(keepends=True))), context["body"]
        )


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("html-page-context", mark_lines)
    return {"parallel_read_safe": True}
