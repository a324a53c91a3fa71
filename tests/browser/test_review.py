"""A person answers an audit's page, and the audit reads what they saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect

from cpo_tutorial.audit import audit_table

ODD = "=<img src=x onerror=alert(1)>\"';</script>"
OPTIONS = {"features": "features.npy", "report": False}


@pytest.fixture
def table(page):
    """40 images, with one wrong word and one wrong yes, and the audit's page open."""
    kinds = np.arange(40) % 2
    names = [f"<b>{number},'.png" for number in range(40)]
    for name, kind in zip(names, kinds, strict=True):
        Image.new("RGB", (9, 9), (200 * kind, 90, 0)).save(name)
    np.save("features.npy", kinds[:, None] + np.linspace(0, 0.1, 40)[:, None])
    words = np.array(["=<i>brown", "red"])[kinds]
    frame = pd.DataFrame({"image": names, "class": words, ODD: kinds, "wing": words})
    frame.loc[4, ODD], frame.loc[7, "wing"] = 1, words[0]
    audit_table(frame, "out", **OPTIONS)
    page.goto(Path("out/audit.html").absolute().as_uri())
    return frame


def test_answers_by_mouse_and_keyboard_outlive_a_reload_and_close_the_loop(page, table):
    page.locator("main").get_by_role("group", name="wing").get_by_label("red").click()
    page.locator("main").get_by_role("group", name=ODD).get_by_label("yes").focus()
    page.keyboard.press("y")
    page.get_by_role("button", name="First unanswered").click()
    page.keyboard.press("?")
    page.reload()
    assert page.locator("#count").inner_text() == "3 of 80 answered."
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save").press("Enter")
    assert saving.value.suggested_filename == "review.csv"
    saving.value.save_as("review.csv")

    saved, proposed = (pd.read_csv(name, dtype=str) for name in ("review.csv", "out/review.csv"))
    assert sorted(saved.iloc[:, :3].values.tolist()) == sorted(proposed.iloc[:, :3].values.tolist())
    assert sorted(saved["truth"].dropna()) == ["1", "red"]
    found = audit_table(table, "again", reviewed="review.csv", **OPTIONS)
    assert found.changed.nonzero().tolist() == [[7, 1], [7, 2]]

    page.goto(Path("again/audit.html").absolute().as_uri())
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save").click()
    assert sorted(pd.read_csv(saving.value.path(), dtype=str)["truth"].dropna()) == ["1", "red"]


def test_users_text_stays_text_and_the_page_fits_a_phone(page, table):
    page.set_viewport_size({"width": 390, "height": 800})
    assert sorted(page.locator("main legend").all_inner_texts()) == [ODD, "wing"]
    assert "labelled =<i>brown, probably red" in page.locator("main").inner_text()
    assert page.locator("b, i, img:not([src^=data])").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    cells = [cell.bounding_box() for cell in page.locator("td:visible").all()]
    assert cells and max(box["x"] + box["width"] for box in cells) <= 390


def answer(page, number, key):
    question = page.locator("#checks fieldset").nth(number)
    question.locator(f"[data-key={key}]").or_(question.locator("[data-key='1']")).first.click()
    return question.get_attribute("data-image"), question.get_attribute("data-concept")


def saved_cells(page, name):
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save").click()
    saving.value.save_as(name)
    return {*map(tuple, pd.read_csv(name, dtype=str).dropna()[["image", "concept"]].to_numpy())}


def test_no_answer_is_lost_across_two_tabs_two_rounds_or_an_edit_of_the_table(page, table):
    other = page.context.new_page()
    other.goto(page.url)
    given = {answer(page, 0, "Y"), answer(other, 1, "N")}
    expect(page.locator("#unsaved")).to_have_text("2 not saved to a file yet.")
    assert saved_cells(page, "first.csv") == given and len(given) == 2
    expect(other.locator("#unsaved")).to_have_text("")

    given.add(answer(other, 2, "N"))  # It is in no file when the second round begins.
    table.loc[9, ODD] = 0
    audit_table(table, "second", reviewed="first.csv", **OPTIONS)
    page.goto(Path("second/audit.html").absolute().as_uri())
    assert page.locator("#earlier fieldset").count() == 2
    assert saved_cells(page, "second.csv") == given and len(given) == 3


def test_an_earlier_answer_can_be_corrected(page, table):
    review = pd.DataFrame({"image": [table["image"][0]], "concept": ODD, "truth": 1})
    audit_table(table, "second", reviewed=review, **OPTIONS)
    page.goto(Path("second/audit.html").absolute().as_uri())
    page.click("#earlier summary")
    page.locator("#earlier input:checked").press("n")
    saved_cells(page, "review.csv")
    assert pd.read_csv("review.csv").dropna()["truth"].tolist() == [0]


def test_a_newer_answer_in_the_file_replaces_the_browsers(page, table):
    question = page.locator("#checks fieldset[data-concept=wing]").first
    question.get_by_label("cannot tell").click()
    image = question.get_attribute("data-image")
    saved_cells(page, "first.csv")
    pd.DataFrame({"image": [image], "concept": "wing", "truth": "red"}).to_csv(
        "first.csv", index=False
    )
    audit_table(table, "second", reviewed="first.csv", **OPTIONS)
    page.goto(Path("second/audit.html").absolute().as_uri())
    assert saved_cells(page, "second.csv") == {(image, "wing")}
