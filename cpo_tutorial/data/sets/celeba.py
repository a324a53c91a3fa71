"""CelebA (Liu et al., 2015), as a task whose concepts do not determine the class."""

from pathlib import Path

import pandas as pd
import torch

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.sets.download import is_web_page
from cpo_tutorial.data.sets.folders import class_count, damaged, data_root, read_list
from cpo_tutorial.data.splitting import split_70_10_20

CONCEPTS = (
    "Attractive",
    "High_Cheekbones",
    "Male",
    "Mouth_Slightly_Open",
    "Smiling",
    "Wearing_Lipstick",
)
HIDDEN = ("Heavy_Makeup", "Wavy_Hair")
SUBSET = 16_883  # A twelfth of the 202,599 images.
HOW_TO_GET = (
    "CelebA may not be passed on, so fetch it yourself: img_align_celeba.zip and "
    "list_attr_celeba.txt from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html, or Kaggle's "
    "celeba-dataset. Unzip the images, and point --root or CPO_DATA at the folder."
)


def load_celeba(root: str | Path | None = None, *, classes: int | None = None) -> ConceptData:
    """A fixed twelfth of CelebA, split 70/10/20, in torchvision's or Kaggle's layout.

    The class is the combination of eight attributes, of which six are the concepts. Its
    name is those eight bits.

    Args:
        root: The folder with ``list_attr_celeba.txt`` or ``.csv``, or the one above it.
            The default is ``CPO_DATA``.
        classes: Keep only the first so many combinations.
    """
    table_path = _find_table(data_root(root))
    attributes = _read_attributes(table_path)
    folder = _image_folder(table_path.parent)
    on_disk = attributes[attributes.index.isin([path.name for path in folder.iterdir()])]
    if on_disk.empty:
        raise InputError(f"{folder} has none of the images that are listed. {HOW_TO_GET}")
    if len(on_disk) < max(SUBSET, len(attributes)):
        notice(
            f"CelebA has {len(on_disk):,} images here, of {len(attributes):,} listed. "
            f"Using {min(len(on_disk), SUBSET):,}; the paper draws {SUBSET:,} from the whole."
        )
    order = torch.randperm(len(on_disk), generator=stream(0, "subset"))
    chosen = on_disk.iloc[order[:SUBSET].numpy()]

    bits = torch.tensor(chosen.to_numpy() == 1)
    codes, numbers = (bits * 2 ** torch.arange(7, -1, -1)).sum(1).unique(return_inverse=True)
    count = class_count(classes, len(codes))
    images = ImageFiles(tuple(folder / name for name in chosen.index), size=64)
    everything = Split(images, bits[:, : len(CONCEPTS)], numbers).take(numbers < count)
    return ConceptData(
        "celeba",
        *split_70_10_20(everything),
        concept_names=CONCEPTS,
        class_names=tuple(f"{code:08b}" for code in codes[:count].tolist()),
        label_source="attributes",
        image_size=64,
    )


def _find_table(root: Path) -> Path:
    below = sorted(path for path in root.glob("*") if "celeba" in path.name.lower())
    for folder in (root, *below):
        for name in ("list_attr_celeba.txt", "list_attr_celeba.csv"):
            if (folder / name).is_file():
                return folder / name
    raise InputError(f"There is no list_attr_celeba.txt or .csv in {root}. {HOW_TO_GET}")


def _read_attributes(path: Path) -> pd.DataFrame:
    """The eight attributes, each −1 or 1, by file name."""
    _refuse_web_page(path)
    if path.suffix == ".csv":
        # A spreadsheet may have saved it again, with its own separator.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            separator = max(",;\t", key=file.read(4096).count)
        table = read_list(path, sep=separator, header=0, skipinitialspace=True)
        table = table.rename(columns=str.strip)
        if "image_id" not in table:
            raise damaged(path, "its first line has no column image_id")
        table = table.set_index("image_id")
    else:
        # Line 1 is a count. Line 2 has no name for the file column, so that is the index.
        table = read_list(path, skiprows=1, header=0)
    wanted = [*CONCEPTS, *HIDDEN]
    if absent := [name for name in wanted if name not in table]:
        raise damaged(path, f"it has no column {absent[0]}")
    odd = ~table[wanted].isin([-1, 1, "-1", "1"]).all(axis=1)
    if odd.any():
        raise damaged(path, f"{odd.idxmax()} has a value other than -1 and 1")
    if table.index.has_duplicates:
        raise damaged(path, f"{table.index[table.index.duplicated()][0]} is listed twice")
    return table[wanted].astype(int).sort_index()


def _image_folder(root: Path) -> Path:
    torchvision_layout = root / "img_align_celeba"
    for folder in (torchvision_layout / "img_align_celeba", torchvision_layout):
        if folder.is_dir():
            return folder
    archive = root / "img_align_celeba.zip"
    if archive.exists():
        _refuse_web_page(archive)
        raise InputError(f"The images are still in {archive}. Unzip it there.")
    raise InputError(f"There is no folder img_align_celeba in {root}. {HOW_TO_GET}")


def _refuse_web_page(path: Path) -> None:
    if is_web_page(path):
        raise InputError(
            f"{path} is a web page, which Google Drive sends when its quota is used up. "
            "Delete it, and download it again later or use Kaggle's copy."
        )
