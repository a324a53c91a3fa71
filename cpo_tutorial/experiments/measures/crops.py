"""How often a random training crop removes the part that a true label describes."""

from pathlib import Path

import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.randomness import stream
from cpo_tutorial.data.augmentation import random_crop_boxes
from cpo_tutorial.data.dataset import ConceptData, group_of
from cpo_tutorial.data.images import ImageFiles
from cpo_tutorial.data.sets.birds import part_of
from cpo_tutorial.data.sets.cub import read_index
from cpo_tutorial.data.sets.folders import read_list

MIN_AREAS = (0.08, 0.2, 0.35, 0.5, 0.75, 1.0)

# The ids of CUB's landmarks that show a group, by the first word of its name after "has_".
# Size, shape and primary colour belong to no part, and are left out.
CUB_LANDMARKS = {
    "back": [1],
    "belly": [3],
    "bill": [2],
    "breast": [4],
    "crown": [5],
    "eye": [7, 11],
    "forehead": [6],
    "head": [5, 6, 7, 10, 11, 15],
    "leg": [8, 12],
    "nape": [10],
    "tail": [14],
    "throat": [15],
    "under": [14],
    "underparts": [3, 4],
    "upper": [14],
    "upperparts": [1, 9, 13],
    "wing": [9, 13],
}


def lost_to_crops(data: ConceptData, *, seed: int = 0) -> pd.DataFrame:
    """Crop each training image once, and count the labels of 1 whose part is cut away.

    A toy bird's part is gone when none of its pixels is left. CUB marks one point on each
    part, and there a part counts as gone when its point is, which happens sooner.

    Returns:
        For each ``min_area`` of the crop and each ``part``: how many ``positive`` labels it
        has, how many of them were ``hidden`` before the crop, and how many are ``cut``.
    """
    if getattr(data.train.inputs, "boxes", ()):
        raise InputError("CUB's parts are marked on whole photographs. Leave boxes out.")
    if data.train.masks is not None:
        points, members, aspect = _toy_parts(data, data.train.masks)
    elif data.name == "cub" and isinstance(data.train.inputs, ImageFiles):
        points, members, aspect = cub_parts(data, data.train.inputs.paths)
    else:
        raise InputError(f"{data.name} does not say where its parts are. Use birds or cub.")
    rows = []
    for min_area in MIN_AREAS:
        boxes = random_crop_boxes(
            len(aspect),
            generator=stream(seed, "crops"),
            min_area=min_area,
            image_aspect=aspect,
        )
        corner, size = boxes[:, None, :2], boxes[:, None, 2:]
        inside = ((points >= corner) & (points <= corner + size)).all(-1)
        for group, shows in members.items():
            columns = [group_of(name) == group for name in data.concept_names]
            positive = (data.train.concepts[:, columns] == 1).sum(1)
            seen, kept = shows.any(1), (shows & inside).any(1)
            counts = {
                "positive": positive,
                "hidden": positive[~seen],
                "cut": positive[seen & ~kept],
            }
            totals = {name: int(count.sum()) for name, count in counts.items()}
            rows.append({"min_area": min_area, "part": group, **totals})
    return pd.DataFrame(rows)


# Points (images, points, 2), which points show each group, and each image's aspect.
Parts = tuple[Tensor, dict[str, Tensor], Tensor]


def _toy_parts(data: ConceptData, masks: Tensor) -> Parts:
    centres = (torch.arange(masks.shape[-1]) + 0.5) / masks.shape[-1]
    points = torch.cartesian_prod(centres, centres).flip(1)
    members = {group: masks.flatten(1) == part_of(group) for group in data.group_names}
    return points[None], members, torch.ones(len(masks))


def cub_parts(data: ConceptData, paths: tuple[Path, ...]) -> Parts:
    folder = paths[0].parents[2]
    ids = read_index(folder).reset_index().set_index("path")["id"]
    wanted = ids[[f"{path.parent.name}/{path.name}" for path in paths]].to_numpy()
    table = read_list(folder / "parts/part_locs.txt", names=["id", "part", "x", "y", "seen"])
    table = table.sort_values(["id", "part"]).set_index("id").loc[wanted]
    landmarks = torch.tensor(table.to_numpy("float32")).view(len(paths), -1, 4)
    sizes = torch.tensor([_size(path) for path in paths])
    members = {
        group: (landmarks[..., 3] == 1) & torch.isin(landmarks[..., 0], torch.tensor(parts))
        for group in data.group_names
        if (parts := CUB_LANDMARKS.get(group.split("_")[1]))
    }
    points = (landmarks[..., 1:3] / sizes[:, None]).clamp(0, 1)
    return points, members, sizes[:, 0] / sizes[:, 1]


def _size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.size
