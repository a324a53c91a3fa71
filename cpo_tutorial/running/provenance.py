"""What made a result: the versions, the hardware and the commit."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

from cpo_tutorial._support.devices import best_device

CHECKOUT = Path(__file__).parents[2]


def provenance() -> dict[str, str]:
    return {
        "package_version": version("cpo-tutorial"),
        "torch_version": torch.__version__.partition("+")[0],
        "timm_version": version("timm"),
        "hardware": _hardware(),
        "commit": _commit(),
    }


def _hardware() -> str:
    if best_device().type == "cuda":
        return torch.cuda.get_device_name()
    if best_device().type == "mps":
        return "Apple GPU"
    name = platform.processor() or platform.machine()
    with suppress(OSError, IndexError):
        described = Path("/proc/cpuinfo").read_text().split("model name")[1]
        name = described.splitlines()[0].partition(":")[2].strip()
    return f"{name}, threads: {torch.get_num_threads()}"


@cache
def _commit() -> str:
    """The checkout's commit, with "+" if code was edited since. Empty once installed."""
    if not (CHECKOUT / ".git").exists() or not (CHECKOUT / "pyproject.toml").exists():
        return ""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(CHECKOUT), *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    try:
        edited = git("diff", "--name-only", "HEAD", "--", "cpo_tutorial/*.py")
        return git("rev-parse", "--short", "HEAD") + ("+" if edited else "")
    except OSError:
        return ""
