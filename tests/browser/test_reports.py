"""The pages that commands write: offline, on a phone, in the dark, with odd names."""

from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from cpo_tutorial import compare_losses, explain, predict_table, run
from cpo_tutorial.models import Architecture, build_model

MARKUP = '<img src=x onerror="document.title=1"><b id=odd>{{ 7*7 }}&amp;'
LONG = "w" * 120


def opened(page, path):
    page.context.set_offline(True)
    page.set_viewport_size({"width": 390, "height": 800})
    page.emulate_media(color_scheme="dark")
    page.goto(Path(path).absolute().as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate("getComputedStyle(document.body).color") == "rgb(255, 255, 255)"
    assert page.locator("#odd, script").count() == 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)")
    return page.inner_text("body")


def test_the_predictions_page(page):
    concepts = tuple(f"{MARKUP}{LONG}{n}" for n in range(4))
    model = build_model(Architecture("cbm", concepts, (f"a {MARKUP}", f"b {MARKUP}")))
    model.concept_head.bias.data += 3
    Image.new("RGB", (70, 50), "teal").save(name := f"{MARKUP}{LONG}.png")
    with pytest.warns(UserWarning, match="Skipped"):
        table = predict_table(model, [name, f"gone {MARKUP}.png"], out="out")
    text = opened(page, "out/predictions.html")
    assert name in text and table["class"][0] in text and f"Check first: {MARKUP}" in text
    assert f"gone {MARKUP}" in page.text_content("details")
    assert page.locator("img").count() == 1 and "Runner-up: " in text
    assert page.inner_text("figcaption > p:last-child strong") in page.inner_text("table")
    cells = page.locator("td:last-child").all_inner_texts()
    favours = explain(model, name)[0].reasons["favours"].tolist()
    assert [float(cell.replace("−", "-")) for cell in cells] == pytest.approx(favours, abs=0.006)


@pytest.fixture
def oddly_named(features):
    names = {
        kind: tuple(f"{MARKUP}{LONG}. ¶{n}" for n in range(6)) for kind in ("concept", "class")
    }
    features.test.concepts[:, 0] = 1
    return replace(
        features, name=MARKUP, concept_names=names["concept"], class_names=names["class"]
    )


def test_the_report(page, oddly_named):
    result = run(oddly_named, epochs=2, out="out")
    text = opened(page, "out/report.html")
    assert f"{result.metrics['task_accuracy']:.3f}" in page.inner_text("#scores")
    assert oddly_named.concept_names[0] in page.inner_text("#verdict") and MARKUP in text
    assert MARKUP in page.inner_text("#confusions") and page.locator(".concepts tr").count() == 7
    page.click("summary")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    charts = page.locator("svg[role=img]").all()
    assert len(charts) == 4
    for chart in charts:
        assert chart.locator("polyline").first.bounding_box()["width"] > 50
        ink = chart.locator("text").first.evaluate("text => getComputedStyle(text).fill")
        assert ink == "rgb(255, 255, 255)"


def test_a_notebook_shows_the_same_report(page, oddly_named):
    result = run(oddly_named, epochs=2, out="out")
    page.goto(Path("out/report.html").absolute().as_uri())
    expected = page.inner_text("body")
    page.goto("about:blank")
    page.set_content(result._repr_html_())
    assert page.frame_locator("iframe").locator("body").inner_text() == expected


def test_the_comparison_page(page, features):
    data = replace(features, name=MARKUP + LONG)
    found = compare_losses(data, "out", seeds=2, epochs=1, concept_weights=[3])
    text = opened(page, "out/comparison.html")
    assert data.name in text and f"{found['high'][0]:.3f}" in text and "understate" in text
    assert page.locator("img").count() == 2
    cells = [cell.bounding_box() for cell in page.locator("td:visible").all()]
    assert cells and max(box["x"] + box["width"] for box in cells) <= 390
