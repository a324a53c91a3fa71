"""CUB-200-2011 (Wah et al., 2011), read from its raw archive."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial._support.errors import InputError, check_name, notice
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.images import Box, ImageFiles
from cpo_tutorial.data.sets.download import Archive
from cpo_tutorial.data.sets.folders import class_count, damaged, find_folder, read_list
from cpo_tutorial.data.sets.packed import species_concepts

ARCHIVE = Archive(
    url="https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz?download=1",
    file_name="CUB_200_2011.tgz",
    size=1_150_585_339,
    sha256="0c685df5597a8b24909f6a7c9db6d11e008733779a671760afef78feb49bf081",
    folder="CUB_200_2011",
)
ANSWERS = "attributes/image_attribute_labels.txt"
PERCENTAGES = "attributes/class_attribute_labels_continuous.txt"
LABEL_SOURCES = ("vote", "paper", "percentages", "raw")
ATTRIBUTES = 312

# The 112 attributes that Koh et al. (2020) kept, counted from 0. They are listed because
# applying the published rule again gives a different number of them.
# fmt: off
CONCEPTS = [
    1, 4, 6, 7, 10, 14, 15, 20, 21, 23, 25, 29, 30, 35, 36, 38, 40, 44, 45, 50, 51, 53, 54,
    56, 57, 59, 63, 64, 69, 70, 72, 75, 80, 84, 90, 91, 93, 99, 101, 106, 110, 111, 116, 117,
    119, 125, 126, 131, 132, 134, 145, 149, 151, 152, 153, 157, 158, 163, 164, 168, 172, 178,
    179, 181, 183, 187, 188, 193, 194, 196, 198, 202, 203, 208, 209, 211, 212, 213, 218, 220,
    221, 225, 235, 236, 238, 239, 240, 242, 243, 244, 249, 253, 254, 259, 260, 262, 268, 274,
    277, 283, 289, 292, 293, 294, 298, 299, 304, 305, 308, 309, 310, 311,
]
# fmt: on


def load_cub(
    root: str | Path | None = None,
    *,
    classes: int | None = None,
    labels: str | None = None,
    download: bool = False,
    boxes: bool = False,
) -> ConceptData:
    """CUB with its official test set. A fixed fifth of the rest is for validation.

    Args:
        root: The folder ``CUB_200_2011``, or the one above it. The default is ``CPO_DATA``.
        classes: Keep only the first so many species.
        labels: ``"vote"`` gives each image its species' majority answer, by the paper's rule.
            ``"paper"`` is that vote as Koh et al. released it, which comes with the package.
            ``"percentages"`` thresholds the archive's per-species percentages at 50.
            ``"raw"`` keeps each image's own answers. The default is the vote, or with a
            notice the percentages if the per-image answers are absent.
        download: Fetch the archive if the folder is not there.
        boxes: Cut each photograph to the bird's bounding box, and stretch that to a square.
    """
    if labels is not None:
        check_name("label source", labels, LABEL_SOURCES)
    folder = find_cub(root, download)
    index = read_index(folder)
    names = read_list(folder / "classes.txt", (int(index["class"].max()) + 1, 2), dtype=str)[1]
    count = class_count(classes, len(names))
    index = index[index["class"] < count]
    images = ImageFiles(_existing_paths(folder, index))
    if boxes:
        images = ImageFiles(images.paths, boxes=_read_boxes(folder, index))
    species = torch.tensor(index["class"].to_numpy())
    training = torch.tensor(index["training"].to_numpy() == 1)

    if labels is None:
        labels = "vote" if (folder / ANSWERS).exists() else "percentages"
        if labels == "percentages":
            notice(f"CUB has no {ANSWERS}, so its labels come from the class percentages.")
    certainty = None
    if labels == "paper":
        concepts = species_concepts()[species]
    elif labels == "percentages":
        percentages = read_list(folder / PERCENTAGES, (len(names), ATTRIBUTES), dtype="float64")
        concepts = torch.tensor(percentages.to_numpy()[:, CONCEPTS] >= 50)[species]
    else:
        concepts, certainty = read_answers(folder / ANSWERS, index.index.to_numpy())
    if labels == "vote" and certainty is not None:
        concepts = vote(concepts[training], certainty[training], species[training], count)
        concepts = concepts[species]

    everything = Split(images, concepts, species, certainty)
    rows = training.nonzero()[:, 0]
    rows = rows[torch.randperm(len(rows), generator=stream(0, "split"))]
    val, train = rows.tensor_split([len(rows) // 5])
    return ConceptData(
        name="cub",
        train=everything.take(train),
        val=everything.take(val),
        test=everything.take(~training),
        concept_names=_concept_names(folder),
        class_names=tuple(name.partition(".")[2].replace("_", " ") for name in names[:count]),
        label_source=labels,
        loaded_with=(("boxes", bool(boxes)),),
    )


def find_cub(root: str | Path | None, download: bool = False) -> Path:
    return find_folder(root, ARCHIVE, "images.txt", download)


def read_index(folder: Path) -> pd.DataFrame:
    """For each image id: its ``path``, its ``class`` from 0, and whether it is ``training``."""
    files = {
        "images.txt": ("path", "str"),
        "image_class_labels.txt": ("class", "int64"),
        "train_test_split.txt": ("training", "int64"),
    }
    lists = {
        file: read_list(folder / file, names=["id", name], dtype={"id": "int64", name: kind})
        for file, (name, kind) in files.items()
    }
    longest = max(lists.values(), key=len)
    for file, table in lists.items():
        if not table["id"].equals(longest["id"]):
            raise damaged(folder / file, f"it lists {len(table):,} of {len(longest):,} images")
    index = pd.concat([table.set_index("id") for table in lists.values()], axis=1)
    return index.assign(**{"class": index["class"] - 1})


def _read_boxes(folder: Path, index: pd.DataFrame) -> tuple[Box, ...]:
    path, columns = folder / "bounding_boxes.txt", ["id", "left", "top", "width", "height"]
    table = read_list(path, names=columns, dtype="float64").round().astype(int)
    table = table.drop_duplicates("id").set_index("id").reindex(index.index, fill_value=0)
    if (table < [0, 0, 1, 1]).any(axis=None):
        raise damaged(path, "an image has no box, or an empty one")
    return tuple((x, y, x + w, y + h) for x, y, w, h in table.to_numpy().tolist())


def read_answers(path: Path, image_ids: np.ndarray) -> tuple[Tensor, Tensor]:
    """The crowd workers' answers and certainties for these images, each ``(images, 112)``."""
    if not path.exists():
        raise InputError(
            f"{path} is missing. Unpack the archive again, or use the labels 'percentages'."
        )
    # Some rows have a stray sixth field.
    rows = read_list(path, usecols=range(4), dtype="int32").to_numpy()
    image, attribute, present, certainty = rows[np.isin(rows[:, 0], image_ids)].T
    in_range = np.isin(present, (0, 1)) & np.isin(certainty, (1, 2, 3, 4))
    if not (in_range & (attribute >= 1) & (attribute <= ATTRIBUTES)).all():
        raise damaged(path, "an attribute, answer or certainty is out of range")
    table = np.zeros((2, image_ids.max() + 1, ATTRIBUTES), dtype=np.int8)
    table[:, image, attribute - 1] = present, certainty
    answers, certainties = torch.from_numpy(table[:, image_ids][:, :, CONCEPTS])
    if unanswered := int((certainties == 0).any(1).sum()):
        raise damaged(path, f"it lacks answers for {unanswered:,} images")
    return answers.float(), certainties


def vote(answers: Tensor, certainty: Tensor, species: Tensor, count: int) -> Tensor:
    """Each species' majority answer, ``(count, concepts)``, by Koh et al.'s rule.

    "Absent" does not count when the part was not visible, and "present" wins a tie.
    """
    ballots = torch.where(answers == 1, 1, torch.where(certainty == 1, 0, -1))
    tally = torch.zeros(count, answers.shape[1], dtype=torch.long)
    return (tally.index_add(0, species, ballots) >= 0).float()


def _concept_names(folder: Path) -> tuple[str, ...]:
    # The archive puts this file beside its folder, and people often move it inside.
    places = [folder.absolute().parent, folder, folder / "attributes"]
    for path in (place / "attributes.txt" for place in places):
        if path.exists():
            return tuple(read_list(path, (ATTRIBUTES, 2), dtype=str)[1].iloc[CONCEPTS])
    raise InputError(
        f"attributes.txt is missing. It unpacks beside {folder}: put it there or inside."
    )


def _existing_paths(folder: Path, index: pd.DataFrame) -> tuple[Path, ...]:
    paths = tuple(folder / "images" / path for path in index["path"])
    if missing := [row for row, path in enumerate(paths) if not path.is_file()]:
        whole = index["class"].iloc[missing].min()
        hint = f", or use --classes {whole}, which are all there" if whole >= 2 else ""
        raise InputError(
            f"{len(missing):,} of {len(paths):,} images are missing, such as {paths[missing[0]]}. "
            f"Unpack the archive again{hint}."
        )
    return paths
