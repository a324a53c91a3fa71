"""How long each widget takes to answer the reader, in a page with no kernel.

An update is timed from the event to the end of layout. The target is 100 ms.
"""

import shutil
import statistics

from playwright.sync_api import sync_playwright

from cpo_tutorial import recorded, toy_birds
from cpo_tutorial.recorded.checkpoints import toy_models
from cpo_tutorial.views.widgets import intervention_desk, noise_dial, uncertainty_explorer

TARGET_MS, UPDATES = 100, 60
NUDGE = """root.querySelector('.frame').dispatchEvent(
    new KeyboardEvent('keydown', {key: turn % 2 ? 'ArrowLeft' : 'ArrowRight'}))"""
CLICK = "root.querySelector('.concept button').click()"
TURN = """const dial = root.querySelector('input');
    dial.value = turn % 5;
    dial.dispatchEvent(new Event('input'))"""
TIMED = """turn => {
    const root = document.querySelector('.cpo-widget').shadowRoot;
    const start = performance.now();
    ACTION;
    document.body.offsetHeight;
    return performance.now() - start;
}"""


def main() -> None:
    models, birds = toy_models(), toy_birds(sizes=(1, 1, 8)).test
    explorer = uncertainty_explorer(models, birds)
    cases = {
        "explorer, block": (explorer, NUDGE, None),
        "explorer, crop": (explorer, NUDGE, "Crop"),
        "desk": (intervention_desk(models["CBM-CPO"], birds), CLICK, None),
        "dial": (noise_dial(recorded.by_flip_rate()), TURN, None),
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print(f"{'':16}{'median':>10}{'slowest':>10}{'slowest / target':>18}")
        for name, (widget, action, button) in cases.items():
            page = browser.new_page()
            page.set_content(widget.html() or "")
            if button:
                page.get_by_role("button", name=button).click()
            times = [page.evaluate(TIMED.replace("ACTION", action), n) for n in range(UPDATES)]
            median, slowest = statistics.median(times), max(times)
            print(f"{name:16}{median:7.1f} ms{slowest:7.1f} ms{slowest / TARGET_MS:18.2f}")


if __name__ == "__main__":
    main()
