"""The benchmark's table in four formats, and its figure."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from pylatexenc.latexencode import unicode_to_latex

from cpo_tutorial._support.files import FORMAT_VERSION, write_files
from cpo_tutorial._support.text import inert_table
from cpo_tutorial.reports.pages import render
from cpo_tutorial.views.board import HEADS, METHODS, NOTE, TRACKS, standings, tables
from cpo_tutorial.views.board_figure import choosable_figure, noise_figure

FILES = ("leaderboard.md", "leaderboard.tex", "leaderboard.html", "noise.pdf", "noise.png")


def write_leaderboard(
    runs: pd.DataFrame, tracks: Sequence[str], shown: Sequence[str], out: Path
) -> None:
    found = pd.concat(standings(runs[runs["track"] == track]) for track in tracks)
    text = inert_table(found.assign(format_version=FORMAT_VERSION)[["format_version", *found]])
    facts: dict[str, Any] = {
        "tables": tables(found),
        "heads": HEADS,
        "titles": TRACKS,
        "note": NOTE,
        "methods": METHODS,
        "figure": choosable_figure(runs, shown),
        "failures": found.query("error != ''"),
        "latex": _latex,
        "markdown": _markdown,
    }
    figure, files = noise_figure(runs, shown), {}
    files["leaderboard.csv"] = text.to_csv(index=False, float_format="%.6g").encode("utf-8-sig")
    for kind in ("md", "tex", "html"):
        name = f"leaderboard.{kind}"
        files[name] = render(name, title="Concepts with wrong labels", **facts)
    for kind in ("pdf", "png"):
        with mpl.rc_context({"pdf.fonttype": 42}):  # Many venues refuse the default, Type 3.
            figure.savefig(picture := io.BytesIO(), format=kind, dpi=200)
        files[f"noise.{kind}"] = picture.getvalue()
    write_files({out / name: content for name, content in reversed(files.items())})


def _latex(text: str) -> str:
    return unicode_to_latex(" ".join(text.split()), unknown_char_policy="replace")


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>\[\]&$~#!:@])", r"\\\1", " ".join(text.split()))
