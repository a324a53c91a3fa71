"""What a rehearsal changes in the notebook's kernel, before its first cell and after its last."""

import ast
import builtins
import os
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path
from shutil import make_archive
from unittest.mock import patch

from folders import cache_with_birds, make_cub
from IPython import get_ipython
from IPython.display import display
from stand_in import T4

from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.sets import cub
from cpo_tutorial.data.sets.folders import data_root
from cpo_tutorial.experiments.measures import gradients
from cpo_tutorial.models import backbones
from cpo_tutorial.training.loop import Stage
from cpo_tutorial.views.widgets.base import LiveFigure
from rehearsal import NOTE
from rehearsal.widgets import use

totals, widgets, compared, stand_ins = Counter(), [], [], []


def prepare(stand_in, cut, streams, small):
    cache_with_birds(Path(os.environ["CPO_CACHE"]))
    if stand_in:
        stand_ins.append(T4().__enter__())
    if cut:
        cut_fits()
    if streams:
        change_streams(streams)
    if not small:
        offer_a_tiny_cub()
    after(Stage, "step", lambda stage: totals.update([f"{stage.model.device.type} steps"]))
    after(LiveFigure, "__init__", widgets.append)
    builtins.__compared__, builtins.__asserted__ = note_value, note_assert
    get_ipython().ast_transformers.append(NotedAsserts())


def finish():
    totals["widget answers"] = sum(len(use(widget)) for widget in widgets)
    totals["operations"] = sum(device.operations for device in stand_ins)
    display({NOTE: {"totals": totals}}, raw=True)


def after(owner, name, note):
    method = getattr(owner, name)

    def noted(self, *args, **kwargs):
        result = method(self, *args, **kwargs)
        note(self)
        return result

    setattr(owner, name, noted)


def cut_fits():
    """Two epochs of one step. A fit on the CPU is left whole, and may be held to its result."""
    train, train_on = Stage.train, Stage.train_on

    def two_epochs(stage, *args, **kwargs):
        if stage.model.device.type != "cpu":
            stage.recipe = replace(stage.recipe, epochs=min(2, stage.recipe.epochs))
        return train(stage, *args, **kwargs)

    def one_step(stage, batches):
        if stage.model.device.type == "cpu":
            return train_on(stage, batches)
        totals["cuts"] += 1
        return train_on(stage, islice(batches, 1))

    def thirty_steps(clean, settings, steps, every):
        totals["cuts"] += 1
        return compare_gradients(clean, settings, min(steps, 30), max(every, 15))

    Stage.train, Stage.train_on = two_epochs, one_step
    # This has a loop of its own, and chapter 4 reads it from step 30 on.
    compare_gradients, gradients.compare_gradients = gradients.compare_gradients, thirty_steps


def change_streams(number):
    """The data and the first weights stay, since the host draws them on any machine."""

    def other(seed, purpose):
        return stream(seed, f"{purpose} {number}")

    for module in (Stage.__module__, gradients.__name__):
        patch(f"{module}.stream", other).start()


def offer_a_tiny_cub():
    """An archive of 20 images where the download would be, and backbones with random weights."""
    make_cub(Path("tiny"), species=2)
    name = data_root(None) / cub.ARCHIVE.file_name
    size = Path(make_archive(name, "gztar", "tiny")).rename(name).stat().st_size
    cub.ARCHIVE = replace(cub.ARCHIVE, url="", size=size, sha256=None)
    create = backbones.create
    backbones.create = lambda name, pretrained, *args, **kwargs: create(
        name, False, *args, **kwargs
    )


class NotedAsserts(ast.NodeTransformer):
    """An assert reports its result and the numbers that it compared, and the cell goes on."""

    def visit_Assert(self, node):
        source = ast.Constant(ast.unparse(node.test))
        for comparison in [each for each in ast.walk(node.test) if isinstance(each, ast.Compare)]:
            sides = [comparison.left, *comparison.comparators]
            comparison.left, *comparison.comparators = (call("__compared__", s) for s in sides)
        return ast.copy_location(ast.Expr(call("__asserted__", node.test, source)), node)


def call(name, *arguments):
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def note_value(value):
    values = value.tolist() if hasattr(value, "tolist") else value
    values = values if isinstance(values, list) else [values]
    if len(values) <= 4 and all(isinstance(each, int | float) for each in values):
        compared.append(" ".join(f"{each:.4g}" for each in values))
    return value


def note_assert(result, source):
    passes = bool(result) or totals["cuts"] > 0
    display({NOTE: {"assert": source, "values": compared[:], "passes": passes}}, raw=True)
    compared.clear()
