"""The ``command-help`` directive, which shows what ``cpo-tutorial COMMAND --help`` prints."""

import os
import re
from contextlib import redirect_stdout, suppress
from html import escape
from io import StringIO
from unittest.mock import patch

from docutils import nodes
from docutils.parsers.rst import Directive
from sphinx.application import Sphinx

from cpo_tutorial.cli import build_parser

#: An option, and the help that follows it on the same line or the next.
OPTION = re.compile(r"^  (\S.*?)(?:(?: {2,}|\n {3,})(.*))?$", re.MULTILINE)


class CommandHelp(Directive):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        """A table, since help that was wrapped for a terminal cannot be wrapped again."""
        text = StringIO()
        with patch.dict(os.environ, COLUMNS="9999"), redirect_stdout(text), suppress(SystemExit):
            build_parser().parse_args([self.arguments[0], "--help"])
        rows = "".join(
            f"<tr><td>{_code(option)}</td><td>{escape(meaning)}</td></tr>"
            for option, meaning in OPTION.findall(text.getvalue())
        )
        table = f"<thead><tr><th>argument</th><th>meaning</th></tr></thead><tbody>{rows}</tbody>"
        return [nodes.raw("", f'<div><table class="table">{table}</table></div>', format="html")]


def _code(option: str) -> str:
    """A line may break between its words, and not at a flag's hyphens."""
    words = (f'<span style="white-space:nowrap">{escape(word)}</span>' for word in option.split())
    return f'<code class="literal">{" ".join(words)}</code>'


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("command-help", CommandHelp)
    return {"parallel_read_safe": True}
