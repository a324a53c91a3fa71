"""Every notebook's "Run all", on the stand-in GPU. This file is ``make test-stand-in``."""

import pytest
from nbformat.v4 import new_code_cell, new_notebook
from rehearsal.runner import NOTEBOOKS, ROOT, read, rehearse

ON_COLAB = """
import sys
from unittest.mock import Mock, patch
from cpo_tutorial.storage.checkpoints import Checkpoint
colab = sys.modules["google.colab"] = sys.modules["google"] = Mock()
saves = patch.object(Checkpoint, "write").start()
"""


def notebook_of(*sources):
    return new_notebook(cells=[new_code_cell(source) for source in sources])


def replace_in(cells, old, new):
    (cell,) = (cell for cell in cells if old in cell.source)
    cell.source = cell.source.replace(old, new)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_on_a_gpu(path):
    outcome = rehearse(read(path))
    assert not outcome.faults, "\n".join(outcome.faults)
    assert bool(outcome.totals["widget answers"]) == (b"cpo-widget" in path.read_bytes())


def test_chapter_11_runs_another_method_and_spares_google_drive():
    cells = read(ROOT / "notebooks/11_full_runs.ipynb").cells
    cells = cells[: next(n for n, cell in enumerate(cells) if "first = {" in cell.source) + 1]
    for box in ("BCE", "CPO", "POSTERIOR"):
        replace_in(cells, f"{box} = True", f"{box} = False")
    replace_in(cells, 'ANOTHER = "none"', 'ANOTHER = "CEM-CPO"')
    replace_in(cells, "/content/drive/MyDrive", "drive")
    replace_in(cells, "estimate_time(**recipes[methods[0]])", "")
    check = """
colab.drive.flush_and_unmount.assert_called_once()
saves.assert_not_called()
(_,) = Path("drive").rglob("model.safetensors")
(result,) = first.values()
print(FULL, result.data.name, result.model.device.type, result.settings.method)
"""
    outcome = rehearse(new_notebook(cells=[new_code_cell(ON_COLAB), *cells, new_code_cell(check)]))
    assert not outcome.faults, "\n".join(outcome.faults)
    assert outcome.printed[-1] == "True cub cuda CEM-CPO\n" and outcome.totals["cuda steps"] == 2


def test_a_rehearsal_finds_each_kind_of_fault():
    outcome = rehearse(
        notebook_of(
            "from cpo_tutorial import run, toy_birds\nbirds = toy_birds(sizes=(96, 24, 24))",
            "assert len(birds.train) < 50",
            "model, images = run(birds).model, birds.test.inputs",
            "model.backbone(images)",
            "assert model(images).class_logits.isfinite().all()",
            "assert False, 'scores mean nothing after a fit was cut'",
            "from cpo_tutorial.views.widgets import intervention_desk\n"
            "desk = intervention_desk(model, images)\n"
            "desk.answer = lambda question: model(images)",
        )
    )
    expected = [
        "cell 1: assert len(birds.train) < 50  [96, 50]",
        "cell 3: Refused: conv2d got tensors on two devices",
        "cell 4: Refused: conv2d got tensors on two devices",
        "the widgets: RuntimeError: The desk answered: Refused",
    ]
    assert [f[: len(e)] for f, e in zip(outcome.faults, expected, strict=True)] == expected


def test_at_full_length_scores_are_held_and_the_streams_differ():
    notebook = notebook_of(
        "from cpo_tutorial import run, toy_birds\n"
        "result = run(toy_birds(sizes=(96, 24, 24)), epochs=3)\n"
        "print(result.history.train_loss.tolist())",
        "assert result.metrics['task_accuracy'] > 1",
    )
    usual, other = (rehearse(notebook, cut=False, streams=number) for number in (0, 1))
    assert usual.totals["cuda steps"] == 6 and usual.printed != other.printed
    assert [fault[:14] for fault in usual.faults] == ["cell 1: assert"]
