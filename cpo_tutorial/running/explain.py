"""A model's answers by name, with calibrated probabilities and the reasons for each."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.files import as_path, claimed
from cpo_tutorial.data.decoding import unreadable
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles, as_pil
from cpo_tutorial.evaluation import batch_slices, evaluating
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.backbones import frozen_network
from cpo_tutorial.reports.predictions import PAGE, TABLE, Explanation, write_predictions
from cpo_tutorial.running.corrections import Corrections, Images, as_labels
from cpo_tutorial.running.predict import listed
from cpo_tutorial.running.reasons import Answered, explanations
from cpo_tutorial.storage.models import as_model

SHOWN = 200
LACKING = {
    "calibration": "This model was stored without a calibration, so its probabilities are raw.",
    "familiar": "This model has no summary of its training set, so it cannot tell an unfamiliar "
    "image.",
}
OWN_COLUMNS = ["image", "class", "probability", "unfamiliar"]


def explain(
    model: Any, inputs: Any, corrections: Corrections = None, **options: Any
) -> list[Explanation]:
    """An explanation of each answer. The arguments are those of ``predict_table``."""
    model = as_model(model)
    asked = _request(model, inputs, corrections, **options)
    return _explained(model, asked, torch.arange(len(asked.names)))


def predict_table(
    model: Any,
    inputs: Any,
    corrections: Corrections = None,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """A row for each image, with its class, that class's probability, and each concept's.

    The probabilities are calibrated, and those of one column's words sum to 1. A data frame of
    features passes on its index. The last column, ``unfamiliar``, is true for an image that lies
    far from the training set. Its class is a mere guess, and has only a guess's probability.

    Args:
        model/inputs: As in ``predict``. A file that cannot be read is named, and skipped.
        corrections: An expert's answers, such as ``{"crest": 1, "beak": "cone"}``. To correct
            only some images, name them: ``{"crest": {"a.jpg": 1}}``. Or a table with the
            columns ``image``, ``concept`` and ``truth``, like an audit's ``review.csv``.
        out: A folder for ``predictions.csv`` and ``predictions.html``.
        options: ``progress``, and a table's ``root``, ``image_column``, ``sheet``, ``encoding``
            and ``features``.
    """
    if not out:
        return _tabulated(model, inputs, corrections, None, options)
    folder = as_path(out)
    with claimed(folder):
        for file in (folder / PAGE, folder / TABLE):
            if file.exists() and not overwrite:
                raise InputError(f"{file} exists. Choose another folder, or add --overwrite.")
        return _tabulated(model, inputs, corrections, folder, options)


class Request(NamedTuple):
    """What was asked about. ``seen`` are the images, and ``inputs`` perhaps their features."""

    names: list[str]
    seen: Tensor | ImageFiles
    inputs: Tensor | ImageFiles
    answers: Tensor
    skipped: list[str]


def _tabulated(
    model: Any, inputs: Any, corrections: Corrections, out: Path | None, options: dict[str, Any]
) -> pd.DataFrame:
    model = as_model(model)
    asked, spec = _request(model, inputs, corrections, **options), model.architecture
    if lacks := [text for note, text in LACKING.items() if not getattr(model, note)]:
        notice(" ".join(lacks))
    numbers, classes = torch.empty(len(asked.names), 1 + model.concepts), []
    strange = torch.zeros(len(numbers), dtype=torch.bool)
    with evaluating(model):
        for rows in batch_slices(asked.inputs):
            said = Answered(model, asked.inputs[rows], asked.answers[rows])
            numbers[rows, 0], numbers[rows, 1:] = said.chances[:, 0], said.probs.cpu()
            classes += [spec.class_names[number] for number in said.best[:, 0].tolist()]
            strange[rows] = False if said.unfamiliar is None else said.unfamiliar
    concepts = [f"concept: {n}" if n.casefold() in OWN_COLUMNS else n for n in spec.concept_names]
    table = pd.DataFrame(numbers.numpy(), columns=["probability", *concepts], dtype=float)
    table["unfamiliar"] = (
        strange.numpy() if model.familiar else pd.array([None] * len(table), "boolean")
    )
    words = pd.DataFrame({"image": asked.names, "class": classes})
    if out:
        # Reasons take a pass for each concept, so only the page's cards get them.
        shown = (numbers[:, 0] - strange.float()).argsort(stable=True)[:SHOWN]
        pictures = [as_pil(asked.seen[n]) if asked.seen.ndim == 4 else None for n in shown.tolist()]
        explained = [*zip(_explained(model, asked, shown), pictures, strict=True)]
        write_predictions(out, words, table, explained, asked.skipped)
    answered = words.join(table)
    is_by_row = isinstance(inputs, pd.DataFrame | pd.Series) and asked.seen.ndim == 2
    return (
        answered.set_axis(inputs.index) if is_by_row and not options.get("features") else answered
    )


def _request(
    model: ConceptModel, given: Any, corrections: Corrections, progress: bool = True, **options: Any
) -> Request:
    spec, device, broken = model.architecture, model.device, {}
    names, seen = listed(spec, given, **options)
    names = [name.encode(errors="replace").decode() for name in names]
    images = Images(names, seen.paths if isinstance(seen, ImageFiles) else ())
    answers, inputs = as_labels(corrections, model, images, options.get("encoding")), seen
    if isinstance(seen, ImageFiles) and all(isinstance(path, Path) for path in seen.paths):
        broken = unreadable(dict.fromkeys(seen.paths))
        for reason in broken.values():
            notice(f"Skipped. {reason}")
        # A long table names an image many times.
        kept = [*{path: n for n, path in enumerate(seen.paths) if path not in broken}.values()]
        inputs = seen = seen.take(torch.tensor(kept, dtype=torch.long))
        names, answers = [names[row] for row in kept], answers[kept]
        if kept and spec.frozen_part and not spec.last_stage:
            network = frozen_network(*spec.frozen_part, spec.bfloat16_features)
            inputs = cached_features(seen, network, device, progress)
    skipped = [reason.encode(errors="replace").decode() for reason in broken.values()]
    return Request(names, seen, inputs, answers, skipped)


def _explained(model: ConceptModel, asked: Request, rows: Tensor) -> list[Explanation]:
    found: list[Explanation] = []
    with evaluating(model):
        for batch in rows.split(batch_slices(asked.inputs)[0].stop):
            names = [asked.names[row] for row in batch.tolist()]
            said = Answered(model, asked.inputs[batch], asked.answers[batch])
            found += explanations(said, names)
    return found
