"""The rendered book works with no network."""

import json
import re
from pathlib import Path

import pytest
from driving import swipe
from playwright.sync_api import expect

ROOT = Path(__file__).parents[2]
SITE = ROOT / "_build/html"
TOC = (ROOT / "_toc.yml").read_text()
PAGES = re.findall(r"(?:root|file): (\S+)", TOC)
UNFOLD = """async () => {
  document.querySelectorAll("article details").forEach((each) => (each.open = true));
  for (let frame = 0; frame < 4; frame++) await new Promise(requestAnimationFrame);
}"""
SETTLED = """async (id) => {
  await window.MathJax?.startup?.promise;
  const root = document.documentElement, target = document.getElementById(id);
  const top = () => target.getBoundingClientRect().top;
  for (let still = 0, was; still < 8; was = top()) {
    await new Promise(requestAnimationFrame);
    still = was === top() ? still + 1 : 0;
  }
  const atEnd = scrollY + innerHeight >= root.scrollHeight - 2;
  return [top(), atEnd, getComputedStyle(root).scrollBehavior];
}"""
BROKEN_WORDS = """cells => cells.flatMap((cell) => {
  const texts = document.createTreeWalker(cell, NodeFilter.SHOW_TEXT), broken = [];
  for (let text; (text = texts.nextNode()); ) {
    for (const word of text.data.matchAll(/\\w{2,}/g)) {
      const range = new Range();
      range.setStart(text, word.index);
      range.setEnd(text, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word[0]);
    }
  }
  return broken;
})"""


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.parametrize("site", ["file"], indirect=True)  # A browser allows less from disk.
def test_a_page_draws_its_maths_and_plots_and_fits_a_phone(page, site, name):
    page.set_viewport_size({"width": 320, "height": 800})
    page.goto(f"{site}/{name}.html")
    article = page.locator("article.bd-article")
    expect(article.locator(".math:not(:has(mjx-container))")).to_have_count(0, timeout=30_000)
    expect(article.locator("mjx-merror")).to_have_count(0)
    expect(article.locator(".cpo-plotly:not(:has(.scatterlayer .trace))")).to_have_count(0)
    prose = " ".join(article.locator("p, td").all_inner_texts())
    assert "$" not in prose.replace("$CPO_", "")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    starts = "all => all.map(equation => equation.getBoundingClientRect().left)"
    assert min(page.locator("div.math mjx-container").evaluate_all(starts), default=0) >= 0
    cut_off = "all => all.filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText)"
    page.evaluate(UNFOLD)
    parts = "pre, div.highlight, div.math, div.math mjx-container, table, :has(> table)"
    assert article.locator(parts).evaluate_all(cut_off) == []
    assert article.locator("td").evaluate_all(BROKEN_WORDS) == []
    printed = "\n".join(article.locator(".cell_output pre").all_text_contents())
    assert re.findall(r"(?m)^(?=.{56}).*\S {2,}\S.*", printed) == [], "columns would wrap"


def test_the_contents_drawer_closes_after_a_tap(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site}/notebooks/10_streaming.html")
    page.locator("button.secondary-toggle, label.secondary-toggle").locator("visible=true").tap()
    page.locator(".bd-sidebar-secondary").get_by_role("link", name="Exercises").tap()
    expect(page.locator(".bd-sidebar-secondary")).not_to_be_in_viewport()
    expect(page.locator("#exercises h2")).to_be_in_viewport()


def test_a_number_on_the_scorecard_leads_to_its_runs(page, site):
    page.goto(f"{site}/book/scorecard.html")
    test = page.locator(".cpo-test", has_text="sequential CPO − sequential BCE")
    test.get_by_role("link").click()
    page.wait_for_url("**/evidence.html#*")
    expect(page.locator("section:has(> :target), section:target").last).to_contain_text(
        "Sequential CPO"
    )


def links_to_sections():
    """For each page, the sections that other pages link to."""
    found = {}
    for path in SITE.glob("[bn]*/*.html"):
        article = path.read_text("utf-8").partition("<article")[2].partition("</article>")[0]
        for target, anchor in re.findall(r'href="([^":#]+\.html)#([^"]+)"', article):
            name = (path.parent / target).resolve().relative_to(SITE.resolve()).as_posix()
            found.setdefault(name, set()).add(anchor)
    return {name: anchors for name, anchors in found.items() if "bibliography" not in name}


@pytest.mark.parametrize("site", ["file"], indirect=True)
def test_every_link_to_a_section_lands_on_its_heading_on_a_phone(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(reduced_motion="no-preference")
    links, missed = links_to_sections(), []
    assert sum(map(len, links.values())) > 50
    for name, anchors in links.items():
        for anchor in sorted(anchors):
            page.goto("about:blank")
            page.goto(f"{site}/{name}#{anchor}")
            top, at_end, scrolling = page.evaluate(SETTLED, anchor)
            assert scrolling == "smooth"
            if not -2 <= top <= (700 if at_end else 150):
                missed.append((name, anchor, top))
    assert missed == []


@pytest.mark.parametrize("site", ["file"], indirect=True)
def test_the_reader_chooses_the_methods_of_the_leaderboards_figure(page, site):
    page.goto(f"{site}/book/leaderboard.html")
    box = page.get_by_role("checkbox", name="ProbCBM")
    line = page.locator(f'[data-method="{box.get_attribute("value")}"]').first
    expect(line).to_have_css("display", "none")
    box.check()
    expect(line).not_to_have_css("display", "none")


def test_wrapped_code_is_still_the_notebooks(page, site):
    page.goto(f"{site}/notebooks/10_streaming.html")
    cells = json.loads((ROOT / "notebooks/10_streaming.ipynb").read_bytes())["cells"]
    written = ["".join(cell["source"]) + "\n" for cell in cells if cell["cell_type"] == "code"]
    assert page.locator(".cell_input pre").all_text_contents() == written[1:]


def test_a_swipe_that_starts_on_a_chart_scrolls_the_page(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site}/notebooks/04_gradients_under_noise.html")
    page.evaluate("MathJax.startup.promise")
    chart = page.locator(".cpo-plotly .nsewdrag").first
    chart.evaluate("chart => chart.scrollIntoView({block: 'center', behavior: 'instant'})")
    box, before = chart.bounding_box(), page.evaluate("scrollY")
    swipe(page, box["x"] + 100, box["y"] + 150, down=-140)
    page.wait_for_function(f"scrollY > {before} + 60")


def test_when_served_a_notebook_downloads_and_search_shows_plain_excerpts(page, site):
    if site.startswith("file"):
        pytest.skip("a browser allows neither from disk")
    page.goto(f"{site}/notebooks/10_streaming.html")
    page.locator(".dropdown-download-buttons button").first.click()
    with page.expect_download() as download:
        page.locator(".btn-download-source-button").click()
    assert (
        download.value.path().read_bytes() == (ROOT / "notebooks/10_streaming.ipynb").read_bytes()
    )

    page.goto(f"{site}/search.html?q=posterior")
    expect(page.locator("#search-results")).to_contain_text("Search finished", timeout=30_000)
    expect(page.locator("p.context").first).to_contain_text("osterior")
    html = (ROOT / "_build/html/notebooks/05_cpo_as_inference.html").read_text(encoding="utf-8")
    text = page.evaluate("html => Search.htmlToText(html)", html)
    assert "A small β gives BCE" in text and "\\" not in text
    assert "@title" in html and "@title" not in text, "folded code is in the excerpts"


def test_two_sliders_move_a_curve_independently(page, site):
    page.goto(f"{site}/notebooks/05_cpo_as_inference.html")
    plot = page.locator(".cpo-plotly").first

    def cpo_at_even_odds():
        return plot.evaluate(
            "plot => plot.data.find(t => t.visible && t.name.startsWith('CPO')).y[24]"
        )

    def move_to_left_end(slider):
        plot.locator(".slider-rail-touch-rect").nth(slider).click(position={"x": 3, "y": 8})
        page.wait_for_timeout(500)

    def weighted_mean(beta, prior):
        odds = (prior / (1 - prior)) ** (beta / (1 + beta))
        return pytest.approx(odds / (1 + odds), abs=0.002)

    expect(plot.locator(".slider-group")).to_have_count(2)
    assert cpo_at_even_odds() == weighted_mean(1, 0.7)
    move_to_left_end(1)
    assert cpo_at_even_odds() == weighted_mean(1, 0.1)
    move_to_left_end(0)
    assert cpo_at_even_odds() == weighted_mean(0.1, 0.1)

    prior = plot.get_by_role("slider").last
    prior.press("End")
    expect(prior).to_have_attribute("aria-valuetext", "0.9")
    assert cpo_at_even_odds() == weighted_mean(0.1, 0.9)
    page.keyboard.press("ArrowLeft")
    expect(prior).not_to_have_attribute("aria-valuetext", "0.9")
