"""The ``wheel`` role: a link to the package as it was when the book was built."""

from pathlib import Path

from docutils import nodes
from hatchling.builders.wheel import WheelBuilder
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxRole

ROOT = Path(__file__).parents[2]


class Wheel(SphinxRole):
    def run(self) -> tuple[list[nodes.Node], list[nodes.system_message]]:
        site = str(self.env.app.outdir)
        (built,) = WheelBuilder(str(ROOT)).build(directory=site, versions=["standard"])
        address = "../" * self.env.docname.count("/") + Path(built).name
        return [nodes.reference(text=self.text, refuri=address)], []


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_role("wheel", Wheel())
    return {"parallel_read_safe": True}
