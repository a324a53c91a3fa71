"""One HTML page of the most suspect labels. It has no script, and loads nothing."""

import base64
import io
from html import escape
from pathlib import Path

from cpo_tutorial.audit.labels import Audit
from cpo_tutorial.data.images import open_rgb
from cpo_tutorial.tables.reader import LabelTable

SHOWN, THUMBNAIL = 200, 240
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }
body { margin: 2em auto; max-width: 72em; padding: 0 1em; overflow-wrap: anywhere; }
main { display: grid; gap: 1em; grid-template-columns: repeat(auto-fill, minmax(15em, 1fr)); }
figure { border: 1px solid #8886; border-radius: 8px; margin: 0; overflow: hidden; }
img { aspect-ratio: 1; background: #8882; display: block; object-fit: contain; width: 100%; }
figcaption { padding: 0.5em 0.7em; }
figcaption p { margin: 0 0 0.4em; }
small { display: block; opacity: 0.75; }
th, td { padding: 0.15em 1em 0.15em 0; text-align: right; }
th:first-child, td:first-child { text-align: left; }
"""


def audit_page(table: LabelTable, audit: Audit) -> str:
    by_row: dict[int, list[int]] = {}
    for row, concept in zip(*(each[:SHOWN].tolist() for each in audit.ranking()), strict=True):
        by_row.setdefault(row, []).append(concept)
    cards = "".join(_card(table, audit, row, concepts) for row, concepts in by_row.items())
    known, changed = (~audit.labels.isnan()).sum(0).tolist(), audit.changed.sum(0).tolist()
    counts = "".join(
        f"<tr><td>{escape(name)}</td><td>{total:,}</td><td>{count:,}</td></tr>"
        for name, total, count in zip(table.concept_names, known, changed, strict=True)
    )
    title = escape(f"Audit of {table.name}")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{POLICY}">
<title>{title}</title><style>{STYLE}</style></head><body>
<h1>{title}</h1>
<p><strong>{audit}</strong></p>
<p>These are the {min(SHOWN, sum(known))} most suspect labels. A suspect is a label that its image
and the rest of its class speak against, and it may be right all the same. Look at them before
you train on <code>repaired.csv</code>. Every label is in <code>suspects.csv</code>.</p>
<main>{cards}</main>
<h2>By concept</h2>
<table><tr><th>concept</th><th>known</th><th>changed</th></tr>{counts}</table>
</body></html>
"""


def _card(table: LabelTable, audit: Audit, row: int, concepts: list[int]) -> str:
    name = escape(table.cells.columns[table.image_column][row])
    kind = escape(table.class_names[table.everything.classes[row]])
    doubts = "".join(
        f"<p><strong>{escape(table.concept_names[concept].replace('::', ': '))}</strong><br>"
        f"labelled {'yes' if audit.labels[row, concept] else 'no'}, "
        f"{_percent(audit.p_wrong[row, concept].item())} likely wrong</p>"
        for concept in concepts
    )
    return (
        f'<figure><img alt="{name}" src="{_thumbnail(table.images.paths[row])}"><figcaption>'
        f"{doubts}<small>{kind}</small><small>row {table.cells.rows[row]}, {name}</small>"
        "</figcaption></figure>"
    )


def _percent(probability: float) -> str:
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _thumbnail(path: Path) -> str:
    image, buffer = open_rgb(path), io.BytesIO()
    image.thumbnail((THUMBNAIL, THUMBNAIL))
    image.save(buffer, "jpeg", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
