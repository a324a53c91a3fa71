"""The directives that show the benchmark's recorded runs, and say what its methods are."""

from functools import cache
from html import escape

import pandas as pd
from docutils import nodes
from docutils.parsers.rst import Directive
from sphinx.application import Sphinx

from cpo_tutorial import recorded
from cpo_tutorial.views.board import METHODS, leaderboard
from cpo_tutorial.views.board_figure import choosable_figure


@cache
def runs() -> pd.DataFrame:
    return recorded.board_scores(recorded.results("benchmark"))


class Board(Directive):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        return [nodes.raw("", leaderboard(runs(), self.arguments[0]).html, format="html")]


class BoardFigure(Directive):
    def run(self) -> list[nodes.Node]:
        return [nodes.raw("", f"{choosable_figure(runs())}<p></p>", format="html")]


class BoardMethods(Directive):
    def run(self) -> list[nodes.Node]:
        items = (
            f"<li><b>{escape(name)}.</b> {escape(what)}</li>" for name, what in METHODS.items()
        )
        return [nodes.raw("", f"<ul>{''.join(items)}</ul>", format="html")]


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("board", Board)
    app.add_directive("board-figure", BoardFigure)
    app.add_directive("board-methods", BoardMethods)
    return {"parallel_read_safe": True}
