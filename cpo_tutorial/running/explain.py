"""A model's answers by name, with calibrated probabilities and the reasons for each."""

from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial._support.files import as_path, claimed
from cpo_tutorial.data.decoding import unreadable
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.images import ImageFiles, as_pil
from cpo_tutorial.evaluation import answers, batch_slices, evaluating
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.backbones import frozen_network
from cpo_tutorial.reports.predictions import PAGE, TABLE, Explanation, write_predictions
from cpo_tutorial.running.calibration import Calibration
from cpo_tutorial.running.predict import listed
from cpo_tutorial.storage.models import as_model

SHOWN = 200
OWN_COLUMNS = ["image", "class", "probability"]
Corrections = Mapping[str, Any] | None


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
    features passes on its index.

    Args:
        model/inputs: As in ``predict``. A file that cannot be read is named, and skipped.
        corrections: An expert's answers, such as ``{"crest": 1, "beak": "cone"}``. To correct
            only some images, name them: ``{"crest": {"a.jpg": 1}}``.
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
    if not model.calibration:
        notice("This model was stored without a calibration, so its probabilities are raw ones.")
    calibration = model.calibration or Calibration.none(model.concepts)
    numbers, classes = torch.empty(len(asked.names), 1 + model.concepts), []
    for rows in batch_slices(asked.inputs):
        said = answers(model, asked.inputs[rows], asked.answers[rows])
        chosen = said.class_logits.argmax(1, keepdim=True)
        numbers[rows, :1] = calibration.class_prob(said.class_logits, chosen)
        numbers[rows, 1:] = calibration.concept_probs(said.concept_logits, asked.answers[rows])
        classes += [spec.class_names[number] for number in chosen[:, 0].tolist()]
    concepts = [f"concept: {n}" if n.casefold() in OWN_COLUMNS else n for n in spec.concept_names]
    table = pd.DataFrame(numbers.numpy(), columns=["probability", *concepts], dtype=float)
    words = pd.DataFrame({"image": asked.names, "class": classes})
    if out:
        # Reasons take a pass for each concept, so only the page's cards get them.
        shown = numbers[:, 0].argsort(stable=True)[:SHOWN]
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
    answers, inputs = _corrections(spec.concept_names, names, corrections), seen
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
            found += _reasons(model, names, asked.inputs[batch], asked.answers[batch])
    return found


def _reasons(
    model: ConceptModel, names: list[str], inputs: Tensor, answers: Tensor
) -> Iterator[Explanation]:
    """Each concept is moved as an expert would move it, so this serves every model."""
    spec, answers = model.architecture, answers.to(model.device)
    encoding = model.encode(inputs.to(model.device))
    calibration = model.calibration or Calibration.none(model.concepts)
    probs = calibration.concept_probs(encoding.logits, answers)
    ranked = model.classify(encoding, answers).argsort(dim=1, descending=True, stable=True)
    chosen = ranked[:, :1]

    def given(corrections: Tensor) -> Tensor:
        """The chosen class's logit and probability, ``(2, batch, 1)``."""
        logits = model.classify(encoding, corrections)
        return torch.stack([logits.gather(1, chosen), calibration.class_prob(logits, chosen)])

    now, even = given(answers), given(torch.full_like(answers, 0.5))
    changes = now.new_empty(3, 2, len(answers), model.concepts)
    for concept, (place, value) in product(range(model.concepts), enumerate((0, 0.5, 1))):
        moved = answers.clone()
        moved[:, concept] = value
        changes[place, :, :, concept] = (given(moved) - now)[..., 0]
    no, unsure, yes = changes
    stakes = probs * yes[1].abs() + (1 - probs) * no[1].abs()
    tables = torch.stack([probs, -unsure[0], stakes], 2).cpu().numpy()
    numbers, index = torch.cat([now[1], now[0], even[0]], 1).tolist(), pd.Index(spec.concept_names)
    classes = [[spec.class_names[number] for number in row] for row in ranked[:, :2].tolist()]
    for name, kind, (prob, logit, base), table in zip(names, classes, numbers, tables, strict=True):
        concepts = pd.DataFrame(table, index, ["probability", "part", "stake"])
        first = index[table[:, 2].argmax()] if table[:, 2].any() else None
        facts = model.additive, bool(model.calibration), kind[-1]
        yield Explanation(name, kind[0], prob, logit, base, concepts, first, *facts)


def _corrections(concepts: tuple[str, ...], images: list[str], given: Corrections) -> Tensor:
    if not isinstance(given, Mapping | None):
        raise InputError('Give corrections by name, as in {"crest": 1}. predict takes a tensor.')
    answers = torch.full((len(images), len(concepts)), torch.nan)
    for name, values in (given or {}).items():
        by_image = values.items() if isinstance(values, Mapping) else [(None, values)]
        for image, value in by_image:
            check_name("image", str(image), [str(image)] if image is None else images)
            rows = torch.tensor([image is None or str(image) == each for each in images])
            concept, group = name, [c.startswith(f"{name}::") for c in concepts]
            if isinstance(value, str) and any(group):
                concept, value = f"{name}::{value}", 1
                answers[rows[:, None] & torch.tensor(group)] = 0
            check_name("concept", concept, concepts)
            if value not in (0, 1):
                raise InputError(f"The correction of {name!r} must be 0 or 1, not {value!r}.")
            answers[rows, concepts.index(concept)] = float(value)
    return answers
