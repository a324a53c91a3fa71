"""One interface, two ways to answer it.

A widget's script draws the controls, and asks a question whenever the reader moves one. With a
kernel, Python answers. In a web page the same script asks JavaScript, which has the weights.
"""

import json
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import traitlets
from anywidget import AnyWidget
from PIL.Image import Image

from cpo_tutorial._support.errors import InputError
from cpo_tutorial.views.plates import data_url
from cpo_tutorial.views.style import INK, looks

FOLDER = Path(__file__).parent

Json = dict[str, Any]


class LiveFigure(AnyWidget):
    """A widget that also shows itself as self-contained HTML, when it can.

    Attributes:
        answer: Takes one of the script's questions, and returns what Python would reply.
    """

    config = traitlets.Dict().tag(sync=True)
    # Version 7 of ipywidgets has this method, and IPython would then never ask for the HTML.
    _ipython_display_ = None

    def __init__(
        self, name: str, config: Json, answer: Callable[[Json], Json], offline: Json | None
    ) -> None:
        """``offline`` is what the script needs to answer alone, or ``None`` if it cannot."""
        self._name, self._offline, self.answer = name, offline, answer
        self._script = _read("common.js") + _read(f"{name}.js")
        self._script += f"const STYLE = {_literal(_read('widgets.css'))};\n"
        self._esm = self._script + _read("kernel.js")
        super().__init__(config=config)
        self.on_msg(self._reply)

    def __repr__(self) -> str:
        return f"Live figure: the {self._name}. Run this cell to use it."

    def with_pictures(self, pictures: Sequence[Image]) -> Self:
        """Show the reader larger versions of the examples. The models get what they got before."""
        if len(pictures) != (count := len(self.config.get("examples", []))):
            raise InputError(f"Give a picture for each of {count} examples, not {len(pictures)}.")
        urls = [data_url(picture, "jpeg", quality=88) for picture in pictures]
        self.config = self.config | {"pictures": urls}
        return self

    def html(self) -> str | None:
        """The face that needs no kernel and no network. Its text shows where scripts may not."""
        if self._offline is None:
            return None
        place = f"cpo-{uuid.uuid4().hex[:12]}"
        start = (
            f"const config = {_literal(self.config)};\n"
            f"const answer = answerOffline(config, {_literal(self._offline)});\n"
            f'mount(document.getElementById("{place}"), config, (q, show) => show(answer(q)));'
        )
        return (
            f'<div id="{place}" class="cpo-widget cpo-{self._name}">{self!r}</div>'
            f"<script>(() => {{\n{self._script}{_read('network.js')}{start}\n}})();</script>"
        )

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        html = self.html()
        return data | {"text/plain": repr(self)} | ({"text/html": html} if html else {}), metadata

    def _reply(self, _: object, message: Json, buffers: object) -> None:
        try:
            self.send({"view": message["view"], "answer": self.answer(message["question"])})
        except KeyboardInterrupt:  # The script asks nothing more until it has a reply.
            self.send({"view": message["view"], "error": "Interrupted. Move a control to go on."})
        except Exception as error:  # A callback's traceback is shown nowhere.
            self.send({"view": message["view"], "error": f"{type(error).__name__}: {error}"})


def methods(names: list[str]) -> list[Json]:
    """Names with their colours. Black would vanish on a dark page, so it follows the text."""
    return [
        {"name": str(name), "colour": "currentColor" if look.colour == INK else look.colour}
        for name, look in looks(names).items()
    ]


def _read(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def _literal(value: object) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
