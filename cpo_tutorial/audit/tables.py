"""The audit of a user's table."""

import time
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_path, check_writable, claimed, digest
from cpo_tutorial.audit.classes import named_classes
from cpo_tutorial.audit.columns import Columns
from cpo_tutorial.audit.evidence import evidence_inputs
from cpo_tutorial.audit.findings import Audit
from cpo_tutorial.audit.labels import audit_split, check_request
from cpo_tutorial.audit.outputs import FILES, Origin, write_audit
from cpo_tutorial.audit.questions import by_column, read_reviews
from cpo_tutorial.audit.review import Review, possible_values
from cpo_tutorial.data.answers import Answers
from cpo_tutorial.data.dataset import group_numbers, group_of
from cpo_tutorial.data.images import CENTRE_CROP, naming_unreadable
from cpo_tutorial.data.splitting import TooFewRows
from cpo_tutorial.data.tables.concepts import ConceptColumn
from cpo_tutorial.data.tables.reader import LabelTable, images_folder, read_table
from cpo_tutorial.models.backbones import FROZEN_BACKBONE, GIVEN_FEATURES
from cpo_tutorial.reports.changes import changes_by_class

Source = str | Path | pd.DataFrame


@dataclass(frozen=True, repr=False)
class TableAudit(Audit):
    """An audit of a table, in the order of its rows.

    Attributes:
        suspects: A row for each known label, most suspect first, with the columns ``image``,
            ``concept``, ``label`` and ``p_wrong``. A cell of words has one row, for its own word.
        changes: For each ``class`` and ``concept`` that the repair touches, how many rows ``had``
            the concept, and how many ``lost`` and ``gained`` it.
    """

    suspects: pd.DataFrame
    changes: pd.DataFrame = field(default_factory=pd.DataFrame, kw_only=True)


def audit_table(
    source: Source,
    out: str | Path | None = None,
    *,
    backbone: str = FROZEN_BACKBONE,
    image_size: int | None = None,
    whole_image: bool = True,
    precision: str = "auto",
    reviewed: Source | list[Source] | None = None,
    flip_rate: float | None = None,
    class_determines: bool = False,
    repair: bool = False,
    overwrite: bool = False,
    report: bool = True,
    progress: bool = True,
    **options: Any,
) -> TableAudit:
    """Audit every row of a table. The table itself is never changed.

    Args:
        source: As in ``load_table``.
        out: A folder for ``audit.html``, ``suspects.csv``, ``review.csv``, ``repaired.csv`` and
            ``audit.json``.
        backbone: A timm model, whose frozen features describe the images. Or ``"cnn"``, to
            train small networks instead, which needs no download.
        image_size: In pixels. The default is the backbone's, or 168 for DINOv2.
        whole_image: Whether to stretch each image to a square. Otherwise its centre is cut out.
        precision: Of the features. ``"auto"`` is bfloat16 on a CPU that has it, and else float32.
        reviewed: A table with ``image``, ``concept`` and ``truth``, such as ``review.csv`` once
            it is filled in. Its answers are taken as true, and calibrate all other labels.
            Or a list of such tables.
        flip_rate: The share of labels that are wrong, if you know it.
        class_determines: Whether all images of a class truly have the same concepts.
        repair: Whether to take the errors for random, and change labels on the images' and
            classes' evidence alone. Otherwise a change needs a review, raters, a stated rate or
            ``class_determines``. Either way, only a review's answer changes a test row, be it
            named in the table or drawn as ``load_table`` would.
        overwrite: Whether to replace an earlier audit in ``out``. A review's answers never are.
        report: Whether to print what was understood of the table.
        options: ``root`` and how to read the table, as in ``load_table``.
    """
    if out is not None:
        _check_folder(as_path(out), source, overwrite)
    table = read_table(source, **options)
    if report:
        print(table, flush=True)
    written, table = table.columns, _with_groups_as_words(table)
    split, review = table.everything, None
    labels, columns, is_test = split.concepts, _columns(table), _test_rows(table, options)
    folder = images_folder(_given(source), options.get("root"))
    reviews = [] if reviewed is None else reviewed if isinstance(reviewed, list) else [reviewed]
    if reviewed is not None:
        review = read_reviews([*map(_given, reviews)], table, folder, options.get("encoding"))
        if report:
            parts = by_column(table, review.truth)
            answered = sum(int(part.isfinite().any(1).sum()) for part in parts)
            print(f"The review answers {answered:,} cells.", flush=True)
    check_request(labels, review and review.truth, flip_rate, class_determines)
    backbone = backbone if split.holds_images else GIVEN_FEATURES
    if table.images and split.holds_images and not class_determines:
        with naming_unreadable(table.images):
            images = table.images if whole_image else replace(table.images, keep=CENTRE_CROP)
            inputs = evidence_inputs(images, backbone, image_size, progress, precision)
        split = replace(split, inputs=inputs)
    named_test = None if "test" in table.drawn else is_test
    names = [column.name for column in table.columns], table.cells.columns[table.image_column]
    found = audit_split(
        split, columns, progress, review, flip_rate, class_determines, named_test, names
    )
    review = review or Review(torch.full((), torch.nan).expand_as(labels))
    has_grounds = repair or found.grounds not in ("evidence", "nothing")
    _hold_back(found, split.hardened().concepts, review.truth, is_test, has_grounds)
    audit = _in_the_tables_words(found, table)
    if out is not None:
        origin = Origin(backbone, _identity(_given(source), folder), _last_saved(reviews))
        with claimed(as_path(out)):
            _check_folder(as_path(out), source, overwrite)  # Another may have ended meanwhile.
            write_audit(as_path(out), table, written, audit, review, origin)
    return audit


def _in_the_tables_words(found: Audit, table: LabelTable) -> TableAudit:
    found.concepts.index = pd.Index(table.concept_names)
    found.columns.index = pd.Index([column.name for column in table.columns])
    parts = {each.name: getattr(found, each.name) for each in fields(found)}
    images, classes = table.cells.columns[table.image_column], table.class_names
    parts["classes"] = named_classes(found.classes, images, classes)
    changes = changes_by_class(
        found.labels, found.repaired, table.everything.classes, table.concept_names, classes
    )
    return TableAudit(**parts, suspects=_suspects(table, found), changes=changes)


def _identity(table: Path | pd.DataFrame, folder: Path) -> str:
    if isinstance(table, Path):
        return digest(str(table.resolve()))
    return digest(str(folder.resolve()), [*map(str, table)])


def _last_saved(reviews: list[Source]) -> float:
    """When the newest of the reviews was written, in seconds."""
    given = map(_given, reviews)
    times = [each.stat().st_mtime if isinstance(each, Path) else time.time() for each in given]
    return max(times, default=0.0)


def _given(source: Source) -> Path | pd.DataFrame:
    return source if isinstance(source, pd.DataFrame) else as_path(source)


def _with_groups_as_words(table: LabelTable) -> LabelTable:
    """Neighbouring ``group::value`` columns with just one yes in every answer are one column."""
    answers = table.everything.answers or Answers.of(table.everything.concepts)
    pairs = zip(table.columns, by_column(table, answers.labels), strict=True)
    columns: list[ConceptColumn] = []
    for name, members in groupby(pairs, lambda pair: group_of(pair[0].name)):
        own, parts = zip(*members, strict=True)
        said = torch.cat(parts, 1)
        one_each = (said.eq(1).sum(1) == 1) & (said.sum(1) == 1) | said.isnan().all(1)
        if len(own) > 1 and one_each.all() and all("::" in each.name for each in own):
            words = tuple(each.name.partition("::")[2] for each in own)
            labels = torch.cat([each.labels for each in own], 1)
            own = (ConceptColumn(name, name, labels, words, is_words=True),)
        columns += own
    return replace(table, columns=columns)


def _hold_back(
    found: Audit, given: Tensor, truth: Tensor, is_test: Tensor, has_grounds: bool
) -> None:
    """In place, undo the changes that nothing entitles the audit to."""
    layout = found.layout
    settled = layout.total(possible_values(layout, truth)).T == 1
    refuted = layout.any_of((given == 1) & (truth == 0))
    held = (is_test[:, None] | ~(refuted | has_grounds)) & ~settled
    given = given.masked_fill(refuted[:, layout.of_concept], torch.nan)
    torch.where(held[:, layout.of_concept], given, found.repaired, out=found.repaired)


def _columns(table: LabelTable) -> Columns:
    answers = table.everything.answers or Answers.of(table.everything.concepts)
    parts = by_column(table, answers.labels)
    choices = [number for number, part in enumerate(parts) for _ in range(part.shape[1])]
    words = [column.is_words for column in table.columns]
    blank = [bool((part.sum(1) == 0).any()) or part.shape[1] == 1 for part in parts]
    return Columns(
        choices,
        [not w or b for w, b in zip(words, blank, strict=True)],
        group_numbers(table.concept_names),
    )


def _test_rows(table: LabelTable, options: dict[str, Any]) -> Tensor:
    """Those that the table names, or else those that training on it would draw."""
    if "test" not in table.drawn:
        return torch.tensor([name == "test" for name in table.splits or ()])
    try:
        drawn = table.divided(options.get("split_by")).test.ids
    except TooFewRows:
        drawn = None
    ids = pd.Index(table.cells.columns[table.image_column])
    return torch.tensor(ids.isin([] if drawn is None else drawn))


def _suspects(table: LabelTable, audit: Audit) -> pd.DataFrame:
    rows, concepts = audit.ranking()
    images = pd.Index(table.cells.columns[table.image_column])
    columns = {
        "image": pd.Categorical.from_codes(rows, images),
        "concept": pd.Categorical.from_codes(concepts, pd.Index(table.concept_names)),
        "label": audit.labels.numpy()[rows, concepts].astype("int8"),
        "p_wrong": audit.doubt.numpy()[rows, audit.layout.of_concept.numpy()[concepts]],
    }
    return pd.DataFrame(columns, copy=False)


def _check_folder(out: Path, source: Source, overwrite: bool) -> None:
    earlier = [out / name for name in FILES if (out / name).exists()]
    table = None if isinstance(source, pd.DataFrame) else as_path(source)
    if table and table.exists() and any(map(table.samefile, earlier)):
        raise InputError(
            f"The audit would write over its own table, {table}. Choose another --out."
        )
    earlier = [path for path in earlier if path.name != "review.csv"]
    if earlier and not overwrite:
        raise InputError(
            f"{out} already holds {earlier[0].name}. Choose another folder, or replace it with "
            "--overwrite (overwrite=True in Python)."
        )
    check_writable(out)
