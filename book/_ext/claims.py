"""The ``claims`` directive: one topic of the scorecard, computed from the recorded results."""

from functools import cache

import pandas as pd
from claim_rows import MARKS, claim_rows
from docutils import nodes
from docutils.parsers.rst import Directive
from sphinx.application import Sphinx

from cpo_tutorial.scorecard import scorecard


@cache
def recorded_card() -> pd.DataFrame:
    return scorecard()


class Claims(Directive):
    required_arguments = 1
    final_argument_whitespace = True

    def run(self) -> list[nodes.Node]:
        card = recorded_card()
        rows = card[card["topic"] == self.arguments[0]]
        if rows.empty:
            raise self.error(f"No claim has the topic {self.arguments[0]!r}.")
        return [nodes.raw("", claim_rows(rows, "../notebooks").html, format="html")]


class Tally(Directive):
    def run(self) -> list[nodes.Node]:
        counts = recorded_card().drop_duplicates("claim")["verdict"].value_counts()
        parts = (f"{verdict} ({counts.get(verdict, 0)})" for verdict in MARKS)
        text = f"The verdicts on {counts.sum()} claims are: {', '.join(parts)}."
        return [nodes.paragraph(text=text)]


def setup(app: Sphinx) -> dict[str, bool]:
    app.add_directive("claims", Claims)
    app.add_directive("claims-tally", Tally)
    return {"parallel_read_safe": True}
