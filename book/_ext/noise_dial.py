"""The ``noise-dial`` directive, which draws the widget from the recorded runs."""

from docutils import nodes
from docutils.parsers.rst import Directive
from sphinx.application import Sphinx

from cpo_tutorial import recorded
from cpo_tutorial.views.widgets import noise_dial


class NoiseDial(Directive):
    def run(self) -> list[nodes.Node]:
        names = {"CBM-BCE + RandInt": "BCE + RandInt", "CBM-CPO": "CPO"}
        runs = recorded.by_flip_rate().replace({"method": names})
        return [nodes.raw("", noise_dial(runs).html(), format="html")]


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("noise-dial", NoiseDial)
    return {"parallel_read_safe": True}
