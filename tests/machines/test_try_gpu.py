"""The command for people with a real GPU, as far as a stand-in can take it."""

import re
from functools import partial

import pytest
import try_gpu
from stand_in import T4


def test_without_a_gpu_it_says_so():
    assert "no GPU" in try_gpu.main([])


@pytest.mark.parametrize("tests_pass", [True, False])
def test_it_prints_a_row_for_each_check_and_goes_on_after_a_failure(
    monkeypatch, capsys, tests_pass
):
    small = {"backbone": "test_resnet", "image_size": 32, "batch_size": 4, "embedding_samples": 2}
    monkeypatch.setattr(try_gpu, "speed", partial(try_gpu.speed, **small))
    monkeypatch.setattr(try_gpu, "run", partial(try_gpu.run, classes=2, epochs=1))
    monkeypatch.setattr(try_gpu, "gpu_tests", lambda: "9 passed" if tests_pass else 1 / 0)
    with T4():
        assert try_gpu.main(["--no-notebooks"]) == (0 if tests_pass else 1)
    table = capsys.readouterr().out.partition("hardware: Tesla T4")[2]
    assert len(re.findall(r"[1-9]\d* training images a second", table)) == len(try_gpu.RECIPES)
    assert "task accuracy" in table and ("FAILED" in table) != tests_pass
