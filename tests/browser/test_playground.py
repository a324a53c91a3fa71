"""The playground's page, used as a reader would: by mouse, by keyboard and on a phone."""

import re

import pytest
from playwright.sync_api import expect

from cpo_tutorial.views.style import LOOKS

PHONE = {"width": 390, "height": 800}
PATIENCE = 120_000
# A page on disk is the harder case, and test_book.py loads this one from a server too.
pytestmark = pytest.mark.parametrize("site", ["file"], indirect=True)


class Playground:
    """It opens paused, as it does for a reader who has asked for less motion."""

    def __init__(self, page, site, motion="reduce"):
        page.emulate_media(reduced_motion=motion)
        page.goto(f"{site}/book/playground.html")
        self.page, self.root = page, page.locator(".cpo-playground")
        self.maps = self.root.locator("canvas")
        self.steps, self.said = self.root.locator(".steps"), self.root.get_by_role("status")
        self.repeats = self.root.locator(".repeats").first

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def pictures(self):
        return self.maps.evaluate_all("all => all.map((canvas) => canvas.toDataURL())")

    def steps_in_ten_frames(self):
        return self.steps.evaluate("""async (steps) => {
          const frames = async (n) => { while (n--) await new Promise(requestAnimationFrame); };
          await frames(3);
          const before = steps.textContent;
          await frames(10);
          return steps.textContent - before;
        }""")

    def expect_wrong_labels(self, count):
        expect(self.repeats).to_have_text(re.compile(f" of {count}$"))


def test_it_trains_by_itself_and_stops_at_the_end(page, site):
    playground = Playground(page, site, motion="no-preference")
    expect(playground.steps).to_have_text("400", timeout=PATIENCE)
    assert playground.steps_in_ten_frames() == 0
    shown = playground.root.locator('[data-score="task"] b').all_inner_texts()
    bce, cpo = (int(text.removesuffix("%")) for text in shown)
    assert 50 < bce < cpo
    expect(playground.said).to_contain_text(f"Task: BCE {bce}%, CPO {cpo}%")
    last = playground.root.locator("polyline.cpo").first.get_attribute("points").split()[-1]
    assert [float(each) for each in last.split(",")] == pytest.approx([100, 100 - cpo], abs=0.5)

    playground.maps.first.click()
    assert playground.steps_in_ten_frames() > 0, "a flip sets it learning again"


def test_it_stops_out_of_view_and_goes_on_in_view(page, site):
    page.set_viewport_size(PHONE)
    playground = Playground(page, site)
    playground.button("Play").click()
    assert playground.steps_in_ten_frames() > 0
    page.evaluate("scrollTo({ top: document.body.scrollHeight, behavior: 'instant' })")
    assert playground.steps_in_ten_frames() == 0
    expect(playground.button("Pause")).to_be_attached()
    playground.maps.first.evaluate("map => map.scrollIntoView({ behavior: 'instant' })")
    assert playground.steps_in_ten_frames() > 0


def test_step_flip_and_reset(page, site):
    playground = Playground(page, site)
    assert playground.steps_in_ten_frames() == 0
    start = playground.pictures()
    playground.button("Step").click()
    expect(playground.steps).to_have_text("1")
    stepped = playground.pictures()
    assert not {*stepped} & {*start}

    playground.maps.nth(3).click()
    playground.button("Step").focus()
    playground.button("Step").hover()
    changed = [old != new for old, new in zip(stepped, playground.pictures(), strict=True)]
    assert changed == [False, False, True, True], "both models get the flip, for one concept"

    playground.button("Reset").click()
    expect(playground.steps).to_have_text("0")
    assert playground.pictures() == start
    playground.button("New points").click()
    assert not {*playground.pictures()} & {*start}


def test_after_a_reset_a_change_trains(page, site):
    playground = Playground(page, site, motion="no-preference")
    playground.button("Reset").click()
    assert playground.steps_in_ten_frames() == 0
    playground.root.get_by_label("RandInt").press("ArrowLeft")
    assert playground.steps_in_ten_frames() > 0


def test_a_run_comes_back_by_its_seed_by_its_address_and_after_back(page, site):
    playground = Playground(page, site)
    first, weight = playground.pictures(), playground.root.get_by_label("Concept weight λ")
    playground.button("New points").click()
    playground.root.get_by_label("Seed").fill("1")
    playground.root.get_by_label("Seed").press("Enter")
    assert playground.pictures() == first

    playground.button("New points").click()
    weight.press("ArrowRight")
    playground.maps.first.click()
    playground.button("Step").click()
    wanted, address = playground.pictures(), page.url
    page.goto(f"{site}/book/notation.html")
    for come_back in (page.go_back, lambda: page.goto(address)):
        come_back()
        expect(weight).to_have_value("6")
        expect(playground.root.locator(".weight")).to_have_text(["λ = 10"] * 2)
        playground.button("Step").click()
        assert playground.pictures() == wanted

    page.goto(f"{site}/book/playground.html?seed=-4&lambda=7&estimator=x&flips=999")
    assert playground.pictures() == first


def test_each_setting_reaches_the_models_that_it_should(page, site):
    playground = Playground(page, site)

    def after_three_steps():
        playground.button("Step").click(click_count=3)
        expect(playground.steps).to_have_text("3")
        return playground.pictures()[:2]

    changes = [
        ("Estimator", lambda field: field.select_option("expected"), [False, True]),
        ("Halve BCE’s λ", lambda field: field.check(), [True, False]),
        ("Concept weight λ", lambda field: field.press("ArrowRight"), [True, True]),
        ("RandInt", lambda field: field.press("Home"), [True, True]),
        ("Flip rate", lambda field: field.press("ArrowLeft"), [True, True]),
    ]
    before = after_three_steps()
    for name, change, wanted in changes:
        change(playground.root.get_by_label(name))
        after = after_three_steps()
        assert [old != new for old, new in zip(before, after, strict=True)] == wanted, name
        before = after
    playground.expect_wrong_labels(60)
    expect(playground.root.locator(".weight")).to_have_text(["λ = 5", "λ = 10"])
    expect(playground.root.locator('[aria-pressed="true"]')).to_have_count(0)


def test_it_works_by_keyboard_alone(page, site):
    playground, keys = Playground(page, site), page.keyboard

    def tab_to(control):
        for _ in range(12):
            keys.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {control}")

    playground.button("CPO helps").focus()
    tab_to(playground.button("True labels"))
    keys.press("Enter")
    playground.expect_wrong_labels(0)
    tab_to(playground.button("Pause"))
    keys.press("Space")
    assert playground.steps_in_ten_frames() == 0

    tab_to(playground.maps.first)
    expect(playground.said).to_contain_text("Inside the circle? Labelled yes, which is right")
    middle, unmoved = playground.said.inner_text(), playground.pictures()
    keys.press("ArrowRight")
    assert playground.said.inner_text() != middle and playground.pictures()[0] != unmoved[0]
    keys.press("Enter")
    expect(playground.said).to_contain_text("Labelled no, which is wrong")
    playground.expect_wrong_labels(1)

    tab_to(playground.root.get_by_label("Concept weight λ"))
    keys.press("ArrowLeft")
    expect(playground.root.get_by_label("Concept weight λ")).to_have_attribute(
        "aria-valuetext", "10"
    )
    playground.expect_wrong_labels(1)
    assert "playground.html?" in page.url


def test_it_fits_a_phone_and_a_tap_flips_the_label_under_it(page, site):
    page.set_viewport_size(PHONE)
    playground = Playground(page, site)
    for preset in playground.root.locator(".presets button").all():
        preset.tap()
        expect(preset).to_have_attribute("aria-pressed", "true")
    playground.button("True labels").tap()
    playground.button("Pause").tap()

    controls = playground.root.locator("button, canvas, label").all()
    boxes = [control.bounding_box() for control in controls]
    assert all(box["x"] >= 0 and box["x"] + box["width"] <= 390 for box in boxes)
    assert min(box["height"] for box in boxes) >= 36
    assert playground.root.locator(".board").bounding_box()["height"] <= PHONE["height"]
    bce, cpo = (playground.maps.nth(n).bounding_box() for n in (0, 1))
    assert bce["y"] == cpo["y"] and bce["width"] > 150
    expect(playground.maps.first).to_have_css("touch-action", "manipulation")

    x, y = page.evaluate("(({ x, y }) => [x, y])(Learning.makePoints(1, 0)[7])")
    place = {"x": (x + 1) / 2 * cpo["width"], "y": (1 - y) / 2 * cpo["width"]}
    playground.maps.nth(1).tap(position=place)
    expect(playground.said).to_contain_text(f"Point at {x:.2f}, {y:.2f}.")
    playground.expect_wrong_labels(1)


def test_it_has_the_books_colours_and_follows_the_theme(page, site):
    playground = Playground(page, site)
    for method in ("BCE", "CPO"):
        expect(playground.root).to_have_css(f"--{method.lower()}", LOOKS[method].colour.lower())
    assert playground.steps_in_ten_frames() == 0
    light = playground.pictures()
    page.evaluate("document.documentElement.dataset.theme = 'dark'")
    assert not {*playground.pictures()} & {*light}


def test_after_back_from_a_heading_the_address_and_the_page_agree(page, site):
    playground = Playground(page, site)
    weights = playground.root.locator(".weight")
    page.evaluate("location.hash = 'elsewhere'")
    playground.button("True labels").click()
    expect(weights).to_have_text(["λ = 30"] * 2)
    page.go_back()
    expect(weights).to_have_text(["λ = 5"] * 2)
    assert "lambda=5" in page.url


def test_a_tap_leaves_no_ring_over_the_label_that_it_flipped(page, site):
    playground = Playground(page, site)
    before = playground.pictures()
    playground.maps.first.tap()
    assert playground.pictures() != before
    playground.maps.first.tap()
    assert playground.pictures() == before
