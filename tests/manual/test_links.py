"""Every link inside the rendered book, and in the README, leads somewhere."""

import re
from functools import cache
from html import unescape
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted(ROOT.glob("_build/html/[bn]*/*.html"))


@cache
def anchors(page):
    return set(re.findall(r' id="([^"]+)"', page.read_text(encoding="utf-8")))


def broken(page, links):
    for link in links:
        address = urlsplit(unescape(link))
        target = page.parent / unquote(address.path) if address.path else page
        if address.scheme:
            continue
        in_page = address.fragment and target.suffix == ".html"
        if not target.exists() or (in_page and unquote(address.fragment) not in anchors(target)):
            yield link


@pytest.mark.skipif(not PAGES, reason="the book is not built: run `make book`")
def test_the_books_links():
    found = {
        page.name: list(
            broken(page, re.findall(r'<a [^>]*?href="([^"]+)"', page.read_text("utf-8")))
        )
        for page in PAGES
    }
    assert {name: links for name, links in found.items() if links} == {}


def test_the_readmes_links():
    readme = ROOT / "README.md"
    links = re.findall(r"\]\((.*?)\)", readme.read_text(encoding="utf-8"))
    assert list(broken(readme, [*links, "nowhere.md"])) == ["nowhere.md"]
