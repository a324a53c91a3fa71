"""The directives ``board`` and ``board-figure``, which show the benchmark's recorded runs."""

import io
from functools import cache

import pandas as pd
from docutils import nodes
from docutils.parsers.rst import Directive
from PIL import Image
from sphinx.application import Sphinx

from cpo_tutorial import recorded
from cpo_tutorial.views.board import leaderboard, noise_figure
from cpo_tutorial.views.plates import data_url

ALT = (
    "Four panels, one for each score, with a line for each method over the flip rates 0, 0.2, 0.4."
)


@cache
def best_tries() -> pd.DataFrame:
    return recorded.best_tries(recorded.results("benchmark"))


class Board(Directive):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        return [nodes.raw("", leaderboard(best_tries(), self.arguments[0]).html, format="html")]


class BoardFigure(Directive):
    def run(self) -> list[nodes.Node]:
        noise_figure(best_tries()).savefig(picture := io.BytesIO(), format="png", dpi=190)
        source = data_url(Image.open(picture))
        html = f'<p><img class="dark-light" alt="{ALT}" style="max-width:100%" src="{source}"></p>'
        return [nodes.raw("", html, format="html")]


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("board", Board)
    app.add_directive("board-figure", BoardFigure)
    return {"parallel_read_safe": True}
