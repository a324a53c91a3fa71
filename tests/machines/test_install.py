"""The package works where the checkout is out of reach."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("route", ["wheel", "git", "zip"])
def test_an_installed_copy_trains_and_has_the_recorded_results(route, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "cpo_tutorial", source / "cpo_tutorial")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        call(sys.executable, "-m", "build", "--outdir", "dist", source)
        (target,) = Path("dist").glob("*.whl")
    elif route == "zip":
        target = shutil.make_archive("repository", "zip", tmp_path, "source")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Copy", "--no-gpg-sign"]):
            call(*git, *step)
        target = f"git+{source.as_uri()}"
    call(sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, target)
    shutil.rmtree(source)

    environment = os.environ | {"PYTHONPATH": str(site)}
    code = (
        "from cpo_tutorial import recorded as r, views; r.results('cub_default'); print(r.FOLDER)"
    )
    assert call(sys.executable, "-c", code, env=environment).startswith(str(site))
    if route == "wheel":  # pip builds the same wheel by the other routes.
        assert target.stat().st_size < 8_000_000
        train = ["train", "--data", "cub_features", "--out", "out", "--quiet"]
        call(site / "bin" / "cpo-tutorial", *train, env=environment | {"HF_HUB_OFFLINE": "1"})
        scores = json.loads(Path("out/metrics.json").read_text())
        assert scores["task_accuracy"] >= 0.85 and scores["concept_auc"] >= 0.975
