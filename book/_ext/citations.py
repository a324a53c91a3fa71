"""Leads each citation to its own entry in the bibliography.

A notebook cites with a plain link, which also works in Jupyter. Its text gives the entry's key:
the first word and the year, so that "Koh et al. (2020)" is ``koh2020``.
"""

import re
from dataclasses import dataclass, field

from sphinx.application import Sphinx
from sphinxcontrib.bibtex.plugin import register_plugin
from sphinxcontrib.bibtex.style.referencing import BracketStyle
from sphinxcontrib.bibtex.style.referencing.author_year import AuthorYearReferenceStyle

CITATION = re.compile(r"\[(\w+)[^][]*? (\()?(\d{4})\)?\]\((?:\.\./book/)?bibliography\.md\)")


@dataclass
class RoundBrackets(AuthorYearReferenceStyle):
    bracket_textual: BracketStyle = field(default_factory=lambda: BracketStyle("(", ")"))


def cite(app: Sphinx, docname: str, source: list[str]) -> None:
    def role(match: re.Match[str]) -> str:
        author, bracket, year = match.groups()
        return f"{{cite:{'t' if bracket else 'alp'}}}`{author.lower()}{year}`"

    source[0] = CITATION.sub(role, source[0])


def setup(app: Sphinx) -> dict[str, bool]:
    register_plugin("sphinxcontrib.bibtex.style.referencing", "author_year_round", RoundBrackets)
    app.connect("source-read", cite)
    return {"parallel_read_safe": True}
