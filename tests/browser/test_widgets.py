"""The widgets with no kernel."""

from dataclasses import replace

import pandas as pd
import pytest
import torch
from driving import check_explorer, use_desk, use_dial, use_explorer
from playwright.sync_api import expect
from plotly.offline import get_plotlyjs

from cpo_tutorial import predict, recorded, run, toy_birds, views
from cpo_tutorial.recorded.checkpoints import toy_models
from cpo_tutorial.views.widgets import intervention_desk, noise_dial, uncertainty_explorer

ODD_NAME = '<b>a&"b"</script>'


@pytest.fixture(scope="module")
def birds():
    test = toy_birds().test
    return test.take((test.certainty == 4).all(1))


def test_the_explorer_in_the_book(page, site, birds):
    page.goto(f"{site}/notebooks/09_uncertainty.html")
    use_explorer(page, page.locator(".cpo-explorer"), toy_models(), birds.inputs[1:60:10])


def test_the_desk_in_the_book(page, site, birds):
    page.goto(f"{site}/notebooks/08_interventions.html")
    model = toy_models()["CBM-CPO"]
    mistaken = birds.take(predict(model, birds.inputs).class_logits.argmax(1) != birds.classes)
    use_desk(page.locator(".cpo-desk"), model, mistaken.take(slice(6)))


def test_the_dial_on_the_home_page(page, site):
    page.goto(f"{site}/book/index.html")
    widget, runs = page.locator(".cpo-dial"), recorded.results("cub200_map")
    knob = widget.get_by_role("slider", name="Weight λ")
    knob.press("Home")
    runs = runs.query("weights == 'last' and method != 'CBM-CPO, no RandInt'")
    for weight, part in runs.groupby("concept_weight"):
        expect(widget.locator(".dial b").last).to_have_text(f"{weight:g}")
        use_dial(widget, part)
        knob.press("ArrowRight")


def test_a_finger_drags_the_block(page, birds):
    models, images = toy_models(), birds.inputs[:2]
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(uncertainty_explorer(models, images).html())
    frame, step = (
        page.locator(".frame").bounding_box(),
        page.locator(".stage").bounding_box()["width"] / 64,
    )
    touch = page.context.new_cdp_session(page)
    for kind, steps in [("touchStart", 0), ("touchMove", 6), ("touchMove", 12)]:
        point = {"x": frame["x"] + 20, "y": frame["y"] + 20 + steps * step}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    check_explorer(page.locator(".cpo-widget"), models, images, 0, "block", (18, 32, 26, 24))


@pytest.fixture
def oddly_named(few_birds):
    concepts, classes = (tuple(f"{ODD_NAME}{n}" for n in range(24)) for _ in range(2))
    return replace(few_birds, concept_names=concepts, class_names=classes)


def test_a_readers_own_models_work_and_their_names_stay_text(page, oddly_named):
    models = {
        f"{ODD_NAME}{name}": run(oddly_named, model=name, epochs=2, embedding_samples=2).model
        for name in ("coop", "probcbm")
    }
    coop, some = models[f"{ODD_NAME}coop"], oddly_named.test.take(slice(3))
    runs = recorded.results("cub_noise").query("method == 'CBM-CPO'").assign(method=ODD_NAME)
    figures = [uncertainty_explorer(models, some), intervention_desk(coop, some), noise_dial(runs)]
    page.set_content("<!doctype html>" + "".join(figure.html() for figure in figures))
    use_explorer(page, page.locator(".cpo-explorer"), models, some.inputs)
    use_desk(page.locator(".cpo-desk"), coop, some)
    for part in ["option", ".truth", ".doubt", ".card", ".name", ".verdict", ".classes"]:
        expect(page.locator(part).first).to_contain_text(ODD_NAME)
    expect(page.locator(".cpo-dial .card").first).to_contain_text(ODD_NAME)


def test_names_stay_text_in_every_kind_of_figure(page, few_birds):
    table = pd.DataFrame({"x": [0, 1] * 2, ODD_NAME: [1, 2, 3, 4], "method": ODD_NAME})
    images, ones = few_birds.test.inputs, torch.ones(1)
    for figure in [
        views.lines(table, "x", ODD_NAME, alt=ODD_NAME),
        views.summary(table, [ODD_NAME]),
        views.gallery(images[:1], [ODD_NAME], alt=ODD_NAME),
        views.concept_bars(images[0], [ODD_NAME], ones, ones, alt=ODD_NAME),
    ]:
        page.set_content(figure._repr_html_())
        expect(page.locator("body")).to_contain_text(ODD_NAME)
        expect(page.locator("b")).to_have_count(0)

    def curves(knob):
        return {ODD_NAME: [knob, 2], "other": 1}

    knob, words = views.Slider("knob", [0, 1], 0), {"xlabel": "x", "ylabel": ODD_NAME}
    plot = views.sliders([0, 1], curves, knob, alt=ODD_NAME, **words).figure
    page.set_content("<div id='plot'></div>")
    page.add_script_tag(content=get_plotlyjs())
    page.evaluate("figure => { Plotly.newPlot('plot', JSON.parse(figure)) }", plot.to_json())
    expect(page.locator(".legendtext").first).to_have_text(ODD_NAME)
    expect(page.locator(".ytitle")).to_have_text(ODD_NAME)
