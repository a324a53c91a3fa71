"""Images with words under them, and what a model makes of one."""

from collections.abc import Sequence
from html import escape

from torch import Tensor

from cpo_tutorial.data.images import as_pil
from cpo_tutorial.views.plates import CARD, ROW, Html, data_url
from cpo_tutorial.views.style import INK, MUTED


def gallery(images: Tensor, titles: Sequence[str], *, alt: str, width: int = 104) -> Html:
    """uint8 images ``(n, 3, height, width)`` in rows that wrap, each over its title."""
    tiles = "".join(
        f'<div style="width:{width}px;margin:4px;text-align:center;font-size:13px;'
        f'line-height:1.25;white-space:pre-line">{_picture(image, title, width)}'
        f"{escape(title)}</div>"
        for image, title in zip(images, titles, strict=True)
    )
    return _card(tiles, alt)


def concept_bars(
    image: Tensor, names: Sequence[str], probs: Tensor, truth: Tensor, *, alt: str
) -> Html:
    """One image beside a bar for each concept's probability. A dot marks a true concept."""
    bars = "".join(
        f'<div style="display:flex;align-items:center;gap:6px;width:255px;font-size:13px">'
        f'<span style="flex:1;text-align:right">{escape(name.replace("::", ": "))}</span>'
        f'<span style="width:9px">{"●" if label == 1 else ""}</span>'
        f'<span style="width:56px;background:#e4e4e4"><span style="display:block;height:10px;'
        f'width:{prob:.0%};background:{INK if label == 1 else MUTED}"></span></span>'
        f"<span>{prob:.2f}</span></div>"
        for name, prob, label in zip(names, probs.tolist(), truth.tolist(), strict=True)
    )
    picture = f'<div style="align-self:center;margin:6px">{_picture(image, alt, 140)}</div>'
    return _card(f'{picture}<div style="flex:0 1 520px;columns:255px;gap:4px">{bars}</div>', alt)


def _picture(image: Tensor, alt: str, width: int) -> str:
    source = data_url(as_pil(image), "jpeg", quality=93, subsampling=0)
    return (
        f'<img class="dark-light" alt="{escape(alt)}" width="{width}" '
        f'style="display:block;border-radius:6px" src="{source}">'
    )


def _card(content: str, alt: str) -> Html:
    opening = f'<div class="cpo-figure" role="group" aria-label="{escape(alt)}"'
    return Html(f'{opening} style="{CARD};{ROW}">{content}</div>', f"Figure: {alt}")
