"""Uses each widget as a reader would, and holds what it shows against the Python models."""

import json
import math

import pytest
import torch
from playwright.sync_api import expect

from cpo_tutorial import predict
from cpo_tutorial.data.augmentation import block, crop
from cpo_tutorial.experiments.measures.uncertainty import uncertainty_range

TOLERANCE = 0.005


def numbers(locator):
    return locator.locator("[data-value]").evaluate_all("all => all.map(e => +e.dataset.value)")


def answered(locator, **question):
    """Waits until the numbers on show are the answer to this question."""
    text = json.dumps(question, separators=(",", ":")).replace(".0,", ",").replace(".0]", "]")
    expect(locator).to_have_attribute("data-question", text, timeout=30_000)


def drag(page, widget, selector, steps_right, steps_down):
    widget.locator(".stage").scroll_into_view_if_needed()
    widget.locator(selector).hover()
    step = widget.locator(".stage").bounding_box()["width"] / 64
    box = widget.locator(selector).bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.down()
    page.mouse.move(x + steps_right * step, y + steps_down * step, steps=3)
    page.mouse.up()


def swipe(page, x, y, down):
    touch = page.context.new_cdp_session(page)
    for step in range(5):
        kind, point = "touchMove" if step else "touchStart", {"x": x, "y": y + down * step / 4}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})


def check_explorer(widget, models, images, image, mode, steps):
    box = [step / 64 for step in steps]
    answered(widget.locator(".beliefs"), image=image, mode=mode, box=box)
    concept = widget.locator("select").evaluate("select => select.selectedIndex")
    plain = images[image][None]
    pair = torch.cat([plain, {"block": block, "crop": crop}[mode](plain, box)])
    reference = torch.cat([images, block(images, (0.2, 0.2, 0.6, 0.6))])
    cards = (widget.locator(f"{part} .card").all() for part in (".beliefs", ".doubts"))
    for card, doubts, model in zip(*cards, models.values(), strict=True):
        low, high = uncertainty_range(model, predict(model, reference).uncertainty)
        result = predict(model, pair)
        unsure = ((result.uncertainty - low) / (high - low)).clamp(0, 1)
        wanted = [result.concept_probs[:, concept], unsure[:, concept], unsure[1].topk(3).values]
        shown = numbers(card) + numbers(doubts)
        assert shown == pytest.approx(torch.cat(wanted).tolist(), abs=TOLERANCE)
    return numbers(widget.locator(".cards"))


def use_explorer(page, widget, models, images):
    def check(*state):
        shown.append(check_explorer(widget, models, images, *state))
        assert len(shown) == 1 or shown[-1] != shown[-2]

    shown = []
    check(0, "block", (18, 20, 26, 24))
    drag(page, widget, ".frame", 10, -12)
    check(0, "block", (28, 8, 26, 24))
    drag(page, widget, ".handle", 30, 5)
    check(0, "block", (28, 8, 36, 29))
    widget.get_by_role("button", name="Image 2").click()
    widget.locator("select").select_option(index=1)
    check(1, "block", (28, 8, 36, 29))
    widget.get_by_role("button", name="Crop").click()
    check(1, "crop", (12, 4, 42, 42))
    widget.locator(".frame").press("ArrowDown")
    widget.locator(".frame").press("Shift+ArrowLeft")
    check(1, "crop", (12, 6, 40, 42))


def use_desk(widget, model, split):
    images, classes = split.inputs[:], widget.locator(".classes")

    def check(image, given):
        corrections = [given.get(j) for j in range(model.concepts)]
        answered(classes, image=image, corrections=corrections)
        tensor = torch.tensor([[math.nan if c is None else float(c) for c in corrections]])
        probs = predict(model, images[image][None], tensor).class_logits[0].softmax(0)
        rows = classes.locator("[data-class]").evaluate_all("all => all.map(e => +e.dataset.class)")
        assert rows[0] == probs.argmax()
        assert numbers(classes) == pytest.approx(probs[rows].tolist(), abs=TOLERANCE)
        return numbers(classes)

    order = predict(model, images).uncertainty.argsort(dim=1, descending=True, stable=True).tolist()
    untouched = check(0, {})
    first_yes = widget.locator(".concept button").nth(1)
    first_yes.click()
    assert check(0, {order[0][0]: 1}) != untouched
    first_yes.press("Space")
    assert check(0, {}) == untouched
    widget.get_by_role("button", name="Image 2").click()
    for _ in range(2):
        widget.get_by_role("button", name="Reveal").click()
    check(1, {j: int(split.concepts[1, j]) for j in order[1][:2]})
    widget.get_by_role("button", name="Start again").click()
    check(1, {})


def use_dial(widget, runs):
    scores = ["task_accuracy", "concept_auc", "corrected_accuracy"]
    dial, wrong = widget.get_by_role("slider").first, []
    dial.click(position={"x": 2, "y": 16})
    for rate, part in runs.groupby("noise"):
        expect(widget.locator(".dial b").first).to_have_text(f"{rate:.0%}")
        means = part.groupby("method", sort=False)[scores].mean().to_numpy().T.ravel()
        assert numbers(widget.locator(".cards")) == pytest.approx(means, abs=TOLERANCE)
        wrong.append(widget.locator(".chip.wrong").count())
        dial.press("ArrowRight")
    assert wrong == [round(24 * rate) for rate in sorted(set(runs["noise"]))]
