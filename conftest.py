"""Settings that let the bare ``pytest --nbval notebooks/`` compare what can be compared."""

import os

import pytest

# Pictures differ with the fonts and the processor. The text around them is compared.
EMBEDDED_IMAGE = r"data:image/\w+;base64,[A-Za-z0-9+/=]+"
PLOTLY = "application/vnd.plotly.v1+json"


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("nbval", False):
        os.environ["TQDM_DISABLE"] = "1"
        os.environ["CPO_SMALL"] = "1"  # Or chapter 11 would train in full on a GPU.
        os.environ.setdefault("CPO_DEVICE", "cpu")  # The stored outputs are a CPU's.
        if config.getoption("dist", "no") in ("load", "worksteal"):
            config.option.dist = "loadfile"  # A notebook's cells need one kernel.


def pytest_collectstart(collector: pytest.Collector) -> None:
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += (PLOTLY, "stderr")
        collector.sanitize_patterns[EMBEDDED_IMAGE] = "IMAGE"
