"""Every link inside the rendered book, and in the README, leads somewhere."""

import re
from functools import cache
from html import unescape
from pathlib import Path
from urllib.parse import unquote, urlsplit
from zipfile import ZipFile

import pytest

ROOT = Path(__file__).parents[2]
PAGES = sorted(ROOT.glob("_build/html/[bn]*/*.html"))
PAPER = ["https://proceedings.mlr.press/v267/penaloza25a.html", "https://arxiv.org/abs/2504.18026"]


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


@pytest.mark.skipif(not PAGES, reason="the book is not built: run `make book`")
def test_a_citation_leads_to_its_own_entry():
    bibliography = (ROOT / "_build/html/book/bibliography.html").read_text(encoding="utf-8")
    entries = dict(re.findall(r'class="citation" id="(\w+)"(.*?)</div>', bibliography, re.DOTALL))
    pages = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    links = re.findall(r'href="[^"]*bibliography.html#?(\w*)"[^>]*>([^<]*\d{4})\)?</a>', pages)
    assert len(links) > 10
    assert [(at, text) for at, text in links if text[-4:] not in entries.get(at, "")] == []
    (paper,) = (entry for entry in entries.values() if "Concept Mislabeling" in entry.title())
    assert all(f'href="{address}"' in paper for address in PAPER)


@pytest.mark.skipif(not PAGES, reason="the book is not built: run `make book`")
def test_the_home_page_offers_the_package_that_built_it():
    home = ROOT / "_build/html/book/index.html"
    (link,) = re.findall(r'href="([^"]+\.whl)"', home.read_text(encoding="utf-8"))
    with ZipFile(home.parent / link) as wheel:
        assert (
            wheel.read("cpo_tutorial/losses.py") == (ROOT / "cpo_tutorial/losses.py").read_bytes()
        )


@pytest.mark.parametrize("name", ["README.md", "book/index.md", "book/bibliography.md"])
def test_the_way_in_links_to_the_paper(name):
    text = (ROOT / name).read_text(encoding="utf-8")
    assert [address for address in PAPER if f"({address})" not in text] == []


def test_the_readmes_links():
    readme = ROOT / "README.md"
    links = re.findall(r"\]\((.*?)\)", readme.read_text(encoding="utf-8"))
    assert list(broken(readme, [*links, "nowhere.md"])) == ["nowhere.md"]
