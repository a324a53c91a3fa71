"""Animals with Attributes 2 (Xian et al., 2019)."""

from pathlib import Path

import torch

from cpo_tutorial._support.errors import InputError
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.sets.download import Archive
from cpo_tutorial.data.sets.folders import class_count, find_folder, read_list
from cpo_tutorial.data.splitting import split_70_10_20

ARCHIVE = Archive(
    url="https://cvml.ista.ac.at/AwA2/AwA2-data.zip",
    file_name="AwA2-data.zip",
    size=13_923_888_724,
    sha256=None,  # None is published. The zip's own checksums are checked as it unpacks.
    folder="Animals_with_Attributes2",
)
MATRIX, PREDICATES = "predicate-matrix-binary.txt", 85

# The column at which each of the 28 groups starts. None marks a predicate that is alone.
# fmt: off
GROUP_STARTS = {
    0: "colour", 8: "fur", 14: "size", 18: "limbs", 25: None, 26: "teeth", 30: None, 31: None,
    32: None, 33: None, 34: "movement", 39: "speed", 41: "strength", 43: None, 44: "gait",
    46: "activity", 48: None, 49: None, 50: None, 51: "diet", 56: "feeding", 62: "region",
    65: "habitat", 78: "temper", 80: None, 81: "social", 83: None, 84: None,
}
# fmt: on


def load_awa2(
    root: str | Path | None = None, *, classes: int | None = None, download: bool = False
) -> ConceptData:
    """AwA2, split 70/10/20. An image's 85 concepts are those of its class.

    Args:
        root: The folder ``Animals_with_Attributes2``, or the one above it. The default is
            ``CPO_DATA``.
        classes: Keep only the first so many animals of ``classes.txt``.
        download: Fetch the archive if the folder is not there.
    """
    folder = find_folder(root, ARCHIVE, MATRIX, download)
    animals = list(read_list(folder / "classes.txt", names=["id", "name"], dtype=str)["name"])
    predicates = read_list(folder / "predicates.txt", (PREDICATES, 2), dtype=str)[1]
    rows = read_list(folder / MATRIX, (len(animals), PREDICATES), dtype="int64")
    matrix = torch.tensor(rows.to_numpy())

    animals = animals[: class_count(classes, len(animals))]
    photographs = [_photographs(folder / "JPEGImages" / animal) for animal in animals]
    numbers = torch.repeat_interleave(torch.tensor([len(paths) for paths in photographs]))
    images = ImageFiles(tuple(path for paths in photographs for path in paths))
    return ConceptData(
        "awa2",
        *split_70_10_20(Split(images, matrix[numbers], numbers)),
        concept_names=tuple(_grouped(name, column) for column, name in enumerate(predicates)),
        class_names=tuple(animal.replace("+", " ") for animal in animals),
        label_source="class matrix",
    )


def _photographs(folder: Path) -> list[Path]:
    # macOS leaves a "._name.jpg", which is no image, beside each file on some disks.
    paths = [path for path in folder.glob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg")]
    if not paths:
        raise InputError(
            f"There are no images in {folder}. They are in {ARCHIVE.file_name}, not in the "
            "small base archive: unpack that here."
        )
    return sorted(paths)


def _grouped(predicate: str, column: int) -> str:
    group = GROUP_STARTS[max(start for start in GROUP_STARTS if start <= column)]
    return f"{group}::{predicate}" if group else predicate
