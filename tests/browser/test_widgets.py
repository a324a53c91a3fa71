"""The widgets with no kernel."""

import math
import re
from dataclasses import replace

import pandas as pd
import pytest
import torch
from driving import check_explorer, numbers, swipe, use_desk, use_dial, use_explorer
from playwright.sync_api import expect
from plotly.offline import get_plotlyjs

from cpo_tutorial import recorded, run, toy_birds, views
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


def test_the_desk_in_the_book(page, site):
    page.goto(f"{site}/notebooks/08_interventions.html")
    first_two = toy_birds().test.take(torch.tensor([20, 109]))
    use_desk(page.locator(".cpo-desk"), toy_models()["CBM-CPO"], first_two)


def test_the_dial_on_the_home_page(page, site):
    page.goto(f"{site}/book/index.html")
    use_dial(page.locator(".cpo-dial"), recorded.by_flip_rate())


def test_a_dial_on_a_grid_has_a_knob_for_lambda(page, tmp_path):
    runs = recorded.results("cub200_map").query("weights == 'last'")
    (file := tmp_path / "dial.html").write_text(
        f"<meta charset=utf-8>{noise_dial(runs).html()}", "utf-8"
    )
    page.goto(file.as_uri())
    widget = page.locator(".cpo-dial")
    knob = widget.get_by_role("slider", name="Weight λ")
    knob.press("Home")
    for weight, part in runs.groupby("concept_weight"):
        expect(widget.locator(".dial b").last).to_have_text(f"{weight:g}")
        use_dial(widget, part)
        knob.press("ArrowRight")


def test_three_pieces_of_evidence_add_up_by_keyboard(page, site):
    page.goto(f"{site}/notebooks/15_infer_the_labels.html")
    widget, worth = page.locator(".cpo-evidence"), math.log(0.7 / 0.3)

    def steps():
        return widget.locator("[data-value]").evaluate_all("all => all.map(e => +e.dataset.value)")

    assert steps()[:4] == pytest.approx([-5 * worth, -worth, worth, -5 * worth])
    expect(widget).to_contain_text("The label is overruled")
    for _ in range(3):
        widget.get_by_role("slider").first.press("ArrowRight")
    assert steps()[3:] == pytest.approx([worth, 0.7])
    expect(widget).to_contain_text("The label stands")
    widget.get_by_role("button", name="labelled no").click()
    assert steps()[2:] == pytest.approx([-worth, -worth, 0.3])


def test_on_a_phone_a_finger_moves_even_the_smallest_block_beside_its_bars(page, site, birds):
    page.set_viewport_size({"width": 390, "height": 660})
    page.goto(f"{site}/notebooks/09_uncertainty.html")
    widget = page.locator(".cpo-explorer")
    frame, stage = widget.locator(".frame"), widget.locator(".stage")
    for key in ["Shift+ArrowLeft", "Shift+ArrowUp"] * 9:
        frame.press(key)
    widget.locator(".beliefs").evaluate(
        "e => e.scrollIntoView({block: 'end', behavior: 'instant'})"
    )
    assert stage.bounding_box()["y"] > 100  # Clear of the page's header.
    box, step = frame.bounding_box(), stage.bounding_box()["width"] / 64
    swipe(page, box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, down=12 * step)
    check_explorer(widget, toy_models(), birds.inputs[1:60:10], 0, "block", (18, 32, 8, 8))
    assert stage.locator("img").evaluate("picture => picture.naturalWidth") == 512
    assert widget.locator("canvas").get_attribute("width") == "64"


def test_a_revealed_label_is_in_sight(page, birds):
    page.set_content(intervention_desk(toy_models()["CBM-CPO"], birds.take(slice(1))).html())
    for _ in range(12):
        page.get_by_role("button", name="Reveal").click()
    expect(page.locator(".concept:has([aria-pressed=true])").nth(11)).to_be_in_viewport(ratio=0.9)


# The script that a notebook runs, with a kernel that answers only when the test tells it to.
SLOW_KERNEL = """async ([script, config]) => {
    const address = URL.createObjectURL(new Blob([script], {type: "text/javascript"}));
    const model = {get: () => config, on: (_, then) => (window.reply = then)};
    model.send = (message) => (window.asked = message);
    (await import(address)).default.render({model, el: document.body});
}"""


@pytest.mark.parametrize("make", [intervention_desk, uncertainty_explorer])
def test_an_answer_that_the_kernel_has_not_renewed_is_marked(page, birds, make):
    figure = make(toy_models()["CBM-CPO"], birds.take(slice(2)))
    page.clock.install()
    page.evaluate(SLOW_KERNEL, [figure._esm, figure.config])
    shown, notice = page.locator(".answer").first, page.get_by_role("status")

    def reply(**instead):
        asked = page.evaluate("asked")
        content = instead or {"answer": figure.answer(asked["question"])}
        page.evaluate("message => reply(message)", {"view": asked["view"]} | content)

    def expect_fresh():
        expect(shown).to_be_visible()
        expect(shown).to_have_css("opacity", "1")
        expect(notice).to_be_empty()

    reply()
    expect_fresh()
    page.get_by_role("button", name="Image 2").click()
    expect(page.locator(".answer:visible")).to_have_count(0)
    page.clock.fast_forward(2000)
    expect(notice).to_contain_text("run this cell again")
    reply()
    expect_fresh()

    page.get_by_role("button", name=re.compile("Reveal|Crop")).click()
    page.clock.fast_forward(2000)
    expect(shown).to_have_css("opacity", "0.25")
    page.get_by_role("button", name=re.compile("Reveal|Block")).click()
    reply()
    assert page.locator(".cpo-widget[data-stale]").count() == 1, "a newer question still waits"
    reply(error="ValueError: no")
    expect(notice).to_have_text("ValueError: no")
    expect(shown).to_have_css("opacity", "0.25")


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
    runs = recorded.by_flip_rate().query("method == 'CBM-CPO'").assign(method=ODD_NAME)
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


EVERY_STATE = """(host) => {
  const root = host.shadowRoot, [votes, image, rate] = root.querySelectorAll("input");
  const values = ({ min, max, step }) =>
    Array.from({ length: Math.round((max - min) / step) + 1 }, (_, n) => +min + n * step);
  const faults = [];
  let ties = 0;
  for (const button of root.querySelectorAll("button")) {
    button.click();
    for (votes.value of values(votes)) for (image.value of values(image)) {
      for (rate.value of values(rate)) {
        rate.dispatchEvent(new Event("input"));
        let step;
        for (const reading of root.querySelectorAll(".reading")) {
          step = Math.abs(reading.querySelector("[data-value]").dataset.value);
          const [bar, fill] = [".bar", ".fill"].map(
            (part) => reading.querySelector(part).getBoundingClientRect());
          const shown = Math.min(bar.right, fill.right) - Math.max(bar.left, fill.left);
          if (step > 1e-9 && shown < 4) faults.push([votes.value, image.value, rate.value]);
        }
        const isTie = root.querySelector(".verdict").textContent.includes("tie");
        if (isTie !== step < 1e-9) faults.push(["tie", votes.value, image.value, rate.value]);
        ties += isTie;
      }
    }
  }
  return [faults.slice(0, 5), ties];
}"""


@pytest.mark.parametrize("site", ["file"], indirect=True)
def test_in_every_state_each_step_can_be_seen_and_a_tie_is_called_a_tie(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{site}/notebooks/15_infer_the_labels.html")
    faults, ties = page.locator(".cpo-evidence").evaluate(EVERY_STATE)
    assert faults == [] and ties > 0


def test_on_a_phone_the_dials_bars_are_on_the_screen_with_its_slider(page, site):
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(f"{site}/book/index.html")
    slider, cards = (
        page.locator(f".cpo-dial {part}").bounding_box() for part in ("input", ".cards")
    )
    assert 0 < cards["y"] + cards["height"] - slider["y"] < 600


def test_a_block_on_the_part_that_a_model_looks_at_moves_its_answer(page, site):
    page.goto(f"{site}/notebooks/16_where_it_looks.html")
    widget = page.locator(".cpo-parts")
    widget.locator("select").select_option(index=3)
    widget.locator(".stage").scroll_into_view_if_needed()
    before, ring = numbers(widget), widget.locator(".ring").bounding_box()
    page.mouse.click(ring["x"] + ring["width"] / 2, ring["y"] + ring["height"] / 2)
    assert len(before) == 3 and numbers(widget)[2] < before[2] - 0.1
