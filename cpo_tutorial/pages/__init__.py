"""The HTML pages that commands write. Each is one file that loads nothing."""

import base64
import hashlib
import io
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

THUMBNAIL = 240


def render(template: str, script: str = "", **values: Any) -> bytes:
    """A template of this folder, with every value escaped. Only the named script may run."""
    pages = _pages()
    code = PackageLoader(__name__, ".").get_source(pages, script)[0] if script else ""
    allowed = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    return pages.get_template(template).render(script=code, allowed=allowed, **values).encode()


def thumbnail(image: Image.Image) -> str:
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    small.save(buffer, "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


@cache
def _pages() -> Environment:
    loader = PackageLoader(__name__, ".")
    return Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
