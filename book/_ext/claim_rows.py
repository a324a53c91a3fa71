"""The scorecard as HTML: a row for each claim, with its tests."""

from html import escape
from typing import Any

import pandas as pd

from cpo_tutorial.views.plates import Html

MARKS = {
    "holds": "●",
    "holds in part": "◐",
    "holds in part, reversed in part": "◑",
    "reversed": "⇄",
    "unclear": "?",
    "not seen at our scale": "○",
    "not tested": "–",
}
FINDINGS = {
    "fits": "✓",
    "reversed": "⇄",
    "falls short": "↓",
    "unclear": "?",
    "no difference": "○",
    "fails": "✗",
    "one seed": "·",
    "not run": "–",
}


def claim_rows(card: pd.DataFrame, chapters: str) -> Html:
    """Draw rows of ``scorecard()``. ``chapters`` is where the evidence's pages are."""
    rows = "".join(_claim(tests, chapters) for _, tests in card.groupby("claim", sort=False))
    text = card.drop_duplicates("claim")[["verdict", "claim"]].to_string(index=False)
    return Html(f'<div class="cpo-claims">{rows}</div>', text)


def _claim(tests: pd.DataFrame, chapters: str) -> str:
    claim = {key: escape(str(value)) for key, value in tests.iloc[0].items()}
    lines = "".join(
        _test(test, f"{chapters}/{test['evidence'].replace('#', '.html#')}")
        for test in tests.to_dict("records")
    )
    return (
        f'<div class="cpo-claim" data-verdict="{claim["verdict"]}">'
        f'<p><span class="cpo-verdict">{MARKS[claim["verdict"]]} {claim["verdict"]}</span> '
        f"<strong>{claim['claim']}</strong> ({claim['source']})</p>{lines}"
        f'<p class="cpo-next">{claim["next"]}</p></div>'
    )


def _test(test: dict[Any, Any], link: str) -> str:
    mark = FINDINGS[test["finding"]]
    ours = "not run" if mark == "–" else f'<a href="{link}">{_signed(test["ours"])}</a>'
    scale = escape(test["scale"]) if mark != "–" else ""
    if mark != "–" and pd.notna(test["low"]):
        ours += f" [{_signed(test['low'])}, {_signed(test['high'])}], {test['finding']}"
        scale += f", {test['seeds']:.0f} seeds"
    elif test["finding"] == "one seed":
        scale += ", one seed"
    heading, paper = "the paper", _signed(test["paper"])
    if pd.isna(test["paper"]):
        heading, paper = "needs", escape(test["expected"])
    return (
        f'<div class="cpo-test"><span title="{test["finding"]}">{mark}</span>'
        f"<span>{escape(test['test'])} <small>{scale}</small></span>"
        f"<span><small>{heading}</small> {paper}</span>"
        f"<span><small>ours</small> {ours}</span></div>"
    )


def _signed(value: float) -> str:
    return f"{value:+.3f}".replace("-", "−") if round(value, 3) else "0.000"
