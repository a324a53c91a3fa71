"""The audit of a user's table."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import as_path, check_writable, claimed, digest
from cpo_tutorial.audit.evidence import evidence_inputs
from cpo_tutorial.audit.labels import Audit, audit_split, check_request, leaning
from cpo_tutorial.audit.outputs import FILES, write_audit
from cpo_tutorial.audit.questions import by_column, read_review
from cpo_tutorial.data.answers import hardened
from cpo_tutorial.data.images import CENTRE_CROP, naming_unreadable
from cpo_tutorial.data.tables.reader import LabelTable, images_folder, read_table
from cpo_tutorial.models.backbones import FROZEN_BACKBONE, GIVEN_FEATURES

Source = str | Path | pd.DataFrame


@dataclass(frozen=True, repr=False)
class TableAudit(Audit):
    """An audit of a table, in the order of its rows.

    Attributes:
        suspects: A row for each known label, most suspect first, with the columns ``image``,
            ``concept``, ``label`` and ``p_wrong``.
    """

    suspects: pd.DataFrame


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
        precision: Of the features. ``"bfloat16"`` is faster on processors that have it.
        reviewed: A table with ``image``, ``concept`` and ``truth``, such as ``review.csv`` once
            it is filled in. Its answers are taken as true, and calibrate all other labels.
            Or a list of such tables.
        flip_rate: The share of labels that are wrong, if you know it.
        class_determines: Whether all images of a class truly have the same concepts.
        repair: Whether to take the errors for random, and change labels on the images' and
            classes' evidence alone. Otherwise a change needs a review, raters, a stated rate or
            ``class_determines``. Either way, only a review's answer changes a test row.
        overwrite: Whether to replace an earlier audit in ``out``. A review's answers never are.
        report: Whether to print what was understood of the table.
        options: ``root`` and how to read the table, as in ``load_table``.
    """
    if out is not None:
        _check_folder(as_path(out), source, overwrite)
    table = read_table(source, **options)
    if report:
        print(table, flush=True)
    split, truth = table.everything, None
    shares = leaning(split.answers) if split.answers else split.concepts
    _keep_one_word(table, labels := hardened(shares), shares, shares)
    if reviewed is not None:
        truth, folder = (
            torch.full_like(labels, torch.nan),
            images_folder(_given(source), options.get("root")),
        )
        for each in reviewed if isinstance(reviewed, list) else [reviewed]:
            try:
                read_review(_given(each), table, folder, options.get("encoding"), truth)
            except InputError as error:
                name = "" if isinstance(each, pd.DataFrame) else f" {each}"
                raise InputError(f"The review{name}: {error}") from error
        if report:
            answered = sum(int(part.isfinite().any(1).sum()) for part in by_column(table, truth))
            print(f"The review answers {answered:,} cells.", flush=True)
    check_request(labels, truth, flip_rate, class_determines)
    backbone = backbone if split.holds_images else GIVEN_FEATURES
    if table.images and split.holds_images and not class_determines:
        with naming_unreadable(table.images):
            images = table.images if whole_image else replace(table.images, keep=CENTRE_CROP)
            inputs = evidence_inputs(images, backbone, image_size, progress, precision)
        split = replace(split, inputs=inputs)
    found = audit_split(split, progress, truth, flip_rate, class_determines, labels)
    truth = torch.full((), torch.nan).expand_as(labels) if truth is None else truth
    _keep_one_word(table, found.repaired, found.p_wrong.float().sub_(labels).abs_(), labels)
    _hold_back(table, found, truth, repair or found.grounds not in ("evidence", "nothing"))
    found.concepts.index = pd.Index(table.concept_names)
    audit = TableAudit(**vars(found), suspects=_suspects(table, found))
    if out is not None:
        if isinstance(given := _given(source), Path):
            identity = digest(str(given.resolve()))
        else:
            identity = digest(
                str(images_folder(given, options.get("root")).resolve()), [*map(str, given)]
            )
        with claimed(as_path(out)):
            _check_folder(as_path(out), source, overwrite)  # Another may have ended meanwhile.
            write_audit(as_path(out), table, audit, audit.suspects, truth, backbone, identity)
    return audit


def _given(source: Source) -> Path | pd.DataFrame:
    return source if isinstance(source, pd.DataFrame) else as_path(source)


def _keep_one_word(table: LabelTable, labels: Tensor, p_yes: Tensor, given: Tensor) -> None:
    """In place. A cell that has or was given any word gets one: the likeliest."""
    parts = (by_column(table, each) for each in (labels, p_yes, given))
    for column, part, chances, before in zip(table.columns, *parts, strict=True):
        if column.is_words:
            rows = chances.isfinite().all(1) & (before.ne(0) | part.ne(0)).any(1)
            part[rows] = torch.eye(part.shape[1])[chances[rows].argmax(1)]


def _hold_back(table: LabelTable, found: Audit, truth: Tensor, has_grounds: bool) -> None:
    """In place, undo the changes that nothing entitles the audit to."""
    rows = torch.tensor([s == "test" or not has_grounds for s in table.splits or [""] * len(truth)])
    parts = (by_column(table, each) for each in (found.repaired, found.labels, truth))
    for after, before, answers in zip(*parts, strict=True):
        unanswered = answers.isnan().all(1)
        after[rows & unanswered] = before[rows & unanswered]
        for value in (0, 1):  # No value is erased, unless a person answered for all its cells.
            erased = (before == value)[:, ~(after == value).any(0)].any(1) & unanswered
            after[erased] = before[erased]


def _suspects(table: LabelTable, audit: Audit) -> pd.DataFrame:
    rows, concepts = audit.ranking()
    images = pd.Index(table.cells.columns[table.image_column])
    columns = {
        "image": pd.Categorical.from_codes(rows, images),
        "concept": pd.Categorical.from_codes(concepts, pd.Index(table.concept_names)),
        "label": audit.labels.numpy()[rows, concepts].astype("int8"),
        "p_wrong": audit.p_wrong.numpy()[rows, concepts],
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
