"""The HTML pages that commands write. Each is one file that loads nothing."""

import base64
import hashlib
import io
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

THUMBNAIL = 240
_FILES = PackageLoader("cpo_tutorial.reports")
_PAGES = Environment(loader=_FILES, autoescape=True, undefined=StrictUndefined, trim_blocks=True)


def render(template: str, script: str = "", **values: Any) -> bytes:
    """A template of the package, with every value escaped. Only the named script may run."""
    code = _FILES.get_source(_PAGES, script)[0] if script else ""
    allowed = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    return _PAGES.get_template(template).render(script=code, allowed=allowed, **values).encode()


def thumbnail(image: Image.Image) -> str:
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    small.save(buffer, "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
