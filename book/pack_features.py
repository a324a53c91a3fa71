"""Make the packed features that come with the package, from the data sets' own archives.

The book's page on data sets says where each input comes from.
"""

import argparse
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from cpo_tutorial import ConceptData
from cpo_tutorial.data.sets.cub import ANSWERS, find_cub, read_answers, read_index
from cpo_tutorial.data.sets.packed import FOLDER
from cpo_tutorial.running.inputs import resolve

COMPONENTS = 128
BACKBONE = {"backbone": "vit_small_patch14_reg4_dinov2.lvd142m", "image_size": 168}
ASPECTS = ("ambiance", "food", "noise", "service")
WORDS = {"Negative": "bad", "Positive": "good", "unknown": "unsaid"}


def write(name: str, features: np.ndarray, split: np.ndarray, **rest: Any) -> None:
    """The training split alone decides the components and their 8-bit steps."""
    scaled = StandardScaler().fit(features[split == 0]).transform(features)
    components = PCA(COMPONENTS, svd_solver="full").fit(scaled[split == 0]).transform(scaled)
    scale = np.abs(components[split == 0]).max(0) / 127
    np.savez_compressed(
        FOLDER / f"{name}.npz",
        features=(components / scale).round().clip(-127, 127).astype("int8"),
        scale=scale.astype("float32"),
        split=split.astype("int8"),
        **rest,
    )


def joined(data: ConceptData, part: str) -> np.ndarray:
    return torch.cat([getattr(split, part) for split in data.splits.values()]).numpy()


def write_images(name: str, data: ConceptData, **labels: np.ndarray) -> None:
    write(
        name,
        joined(data, "inputs"),
        np.arange(3).repeat([len(split) for split in data.splits.values()]),
        classes=joined(data, "classes").astype("int16"),
        concept_names=data.concept_names,
        class_names=data.class_names,
        **labels,
    )


def pack_cub(root: str, species_concepts: str, answers: Path | None) -> None:
    folder = find_cub(root)
    data = resolve("cub", {"labels": "percentages", "boxes": True, **BACKBONE}, folder).prepared
    names = [path.name for split in data.splits.values() for path in split.images.paths]
    index = read_index(folder).reset_index()
    index = index.set_index(index["path"].str.split("/").str[-1]).loc[names]
    answers = answers or folder / ANSWERS
    answered = (index["training"] == 1) & index["id"].isin(np.loadtxt(answers, usecols=0))
    said, certainty = read_answers(answers, index["id"][answered].to_numpy())
    write_images(
        "cub",
        data,
        species_concepts=np.loadtxt(species_concepts).astype(bool),
        answered=np.flatnonzero(answered).astype("int16"),
        answers=said.bool().numpy(),
        certainty=certainty.numpy(),
    )


def pack_wbcatt(root: str) -> None:
    table = {"image_column": "path", "class_column": "label", "ignore_columns": ["img_name"]}
    data = resolve(root, table | BACKBONE).prepared
    write_images("wbcatt", data, concepts=joined(data, "concepts").astype(bool))


def pack_cebab(archive: str) -> None:
    """The texts that have a majority for their stars, with five of each panel's votes."""
    from sentence_transformers import SentenceTransformer

    with zipfile.ZipFile(archive) as files:
        texts = pd.concat(
            pd.DataFrame(json.loads(files.read(f"CEBaB-v1.1/{name}.json"))).assign(split=split)
            for split, name in enumerate(["train_inclusive", "dev", "test"])
        )
    texts = texts[texts["review_majority"].str.isdecimal()].sort_values(["split", "id"])
    # A few texts occur in two splits, and only the earlier keeps them.
    earliest = texts.groupby(texts["description"].str.lower().str.split().str.join(" ").to_numpy())
    texts = texts[texts["split"] == earliest["split"].transform("min")]
    assert texts.groupby("original_id")["split"].nunique().max() == 1
    votes = np.full((len(texts), len(ASPECTS), 5), -1, "int8")
    # An edit inherits its original's votes, so the same rater must come first for both.
    lots: dict[tuple[str, ...], float] = {}
    random = np.random.default_rng(0)
    for row, text in enumerate(texts.to_dict("records")):
        for column, aspect in enumerate(ASPECTS):
            panel = dict(text[f"{aspect}_aspect_validation_workers"])
            turn = {
                rater: lots.setdefault((text["original_id"], aspect, rater), random.random())
                for rater in sorted(panel)
            }
            words = [[*WORDS].index(panel[rater]) for rater in sorted(turn, key=turn.get)[:5]]
            votes[row, column, : len(words)] = words
    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    write(
        "cebab",
        model.encode(texts["description"].tolist()),
        texts["split"].to_numpy(),
        classes=texts["review_majority"].to_numpy("int16") - 1,
        concept_names=[f"{aspect}::{word}" for aspect in ASPECTS for word in WORDS.values()],
        class_names=["1 star", *(f"{stars} stars" for stars in range(2, 6))],
        votes=votes,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cub", help="the folder CUB_200_2011")
    parser.add_argument("--species-concepts", help="Koh et al.'s labels, as 200 rows of 112")
    parser.add_argument("--answers", type=Path, help=f"default: CUB's {ANSWERS}")
    parser.add_argument("--wbcatt", help="the folder with its three tables and its images")
    parser.add_argument("--cebab", help="CEBaB-v1.1.zip")
    given = parser.parse_args()
    if bool(given.cub) != bool(given.species_concepts):
        parser.error("--cub and --species-concepts go together")
    if given.cub:
        pack_cub(given.cub, given.species_concepts, given.answers)
    if given.wbcatt:
        pack_wbcatt(given.wbcatt)
    if given.cebab:
        pack_cebab(given.cebab)


if __name__ == "__main__":
    main()
