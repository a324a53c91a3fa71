"""Set the audit beside other ways to merge CEBaB's raters. It writes `cebab_merges.csv`."""

import argparse
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multiannotator import get_label_quality_multiannotator
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from cpo_tutorial.audit import audit_table
from cpo_tutorial.running.provenance import provenance

FEATURES = Path("cebab_features.npz")
SPLITS = {"train_inclusive": "train", "dev": "val", "test": "test"}
ASPECTS = ("ambiance", "food", "noise", "service")
# Here "unknown" is an answer. To the table reader it would be a missing one.
WORDS = {"Negative": "bad", "Positive": "good", "unknown": "unsaid"}
LABEL = ["image", "concept"]


def read(archive: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The texts that have a majority for their stars, and a row for each vote."""
    with zipfile.ZipFile(archive) as files:
        texts = pd.concat(
            pd.DataFrame(json.loads(files.read(f"CEBaB-v1.1/{name}.json"))).assign(split=split)
            for name, split in SPLITS.items()
        )
    texts = texts[texts["review_majority"].str.isdecimal()].sort_values("id")
    assert texts.groupby("original_id")["split"].nunique().max() == 1
    texts = texts.assign(image="text " + texts["id"]).rename(columns={"review_majority": "class"})
    votes = [
        (text["image"], text["class"], aspect, rater, WORDS[word], f"{text['original_id']}{panel}")
        for text in texts.to_dict("records")
        for aspect in ASPECTS
        for panel in [dict(sorted(dict(text[f"{aspect}_aspect_validation_workers"]).items()))]
        for rater, word in panel.items()
    ]
    columns = ["image", "class", "concept", "rater", "label", "panel"]
    return texts.set_index("image"), pd.DataFrame(votes, columns=columns)


def shuffled(votes: pd.DataFrame, seed: int) -> pd.DataFrame:
    """An edit inherits its original's votes, and they come in the same order for both."""
    groups = votes.groupby(["panel", "concept", "rater"]).ngroup().to_numpy()
    return votes.iloc[np.random.default_rng(seed).random(groups.max() + 1)[groups].argsort()]


def audited(votes: pd.DataFrame) -> pd.DataFrame:
    found = audit_table(votes.drop(columns="panel"), features=FEATURES, report=False)
    return pd.DataFrame(found.posterior.numpy(), votes["image"].unique(), found.concepts.index)


def dawid_skene(votes: pd.DataFrame, labels: pd.MultiIndex) -> np.ndarray:
    """EM on a confusion matrix for each rater and a prior for each aspect, from the majority."""
    item = labels.get_indexer(pd.MultiIndex.from_frame(votes[LABEL]))
    rater, word = (pd.factorize(votes[name], sort=True)[0] for name in ("rater", "label"))
    belief = pd.crosstab(item, word, normalize="index").to_numpy()
    for _ in range(50):
        confusion = np.ones((rater.max() + 1, 3, 3))
        np.add.at(confusion, (rater, word), belief[item])
        prior = pd.DataFrame(belief, labels).groupby("concept").transform("mean")
        belief = prior.to_numpy(copy=True)
        np.multiply.at(belief, item, (confusion / confusion.sum(1, keepdims=True))[rater, word])
        belief /= belief.sum(1, keepdims=True)
    return belief.argmax(1)


def crowdlab(votes: pd.DataFrame, plurality: pd.Series, inputs: pd.DataFrame) -> np.ndarray:
    """With out-of-fold logistic regression on what the audit sees: the text, and its class."""
    probs = []
    for _, part in plurality.groupby("concept"):
        images = part.index.get_level_values("image")
        tried = [
            cross_val_predict(
                LogisticRegression(C=strength, max_iter=300),
                inputs.loc[images].to_numpy(),
                part,
                groups=images.str.split("_").str[0],
                cv=GroupKFold(5),
                method="predict_proba",
            )
            for strength in (0.001, 0.01, 0.1)
        ]
        best = max(tried, key=lambda each: np.log(each[range(len(part)), part]).sum())
        probs.append(pd.DataFrame(best, part.index))
    words = votes.assign(word=pd.factorize(votes["label"], sort=True)[0])
    matrix = words.pivot(index=LABEL, columns="rater", values="word").loc[plurality.index]
    found = get_label_quality_multiannotator(
        matrix.to_numpy(float),
        pd.concat(probs).loc[plurality.index].to_numpy(),
        return_detailed_quality=False,
        return_annotator_stats=False,
        verbose=False,
    )
    return found["label_quality"]["consensus_label"].to_numpy()


def merge_three(votes: pd.DataFrame, inputs: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Each method merges three votes, and is judged where the other two agree."""
    votes = shuffled(votes.drop_duplicates(["panel", "concept", "rater"]), seed)
    votes = votes[votes.groupby(LABEL)["rater"].transform("size") == 5]
    turn, word = votes.groupby(LABEL).cumcount(), pd.factorize(votes["label"], sort=True)[0]
    words = votes.assign(turn=turn, word=word).pivot(index=LABEL, columns="turn", values="word")
    given, plurality = votes[turn < 3], words[1].where(words[1] == words[2], words[0])
    ours = audited(given)
    ours.columns = pd.MultiIndex.from_tuples(name.split("::") for name in ours)
    merged = {
        "one rater": words[0],
        "majority": plurality,
        "Dawid-Skene": dawid_skene(given, words.index),
        "CROWDLAB": crowdlab(given, plurality, inputs),
        "our audit": ours.stack(0).sort_index(axis=1).loc[words.index].to_numpy().argmax(1),
    }
    agreed = words[3] == words[4]
    wrong = pd.DataFrame(merged, words.index).ne(words[3], axis=0)[agreed].mean()
    rows = wrong.rename_axis("method").reset_index(name="wrong")
    return rows.assign(seed=seed, labels=agreed.sum(), **provenance())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", help="CEBaB-v1.1.zip")
    texts, votes = read(parser.parse_args().archive)
    if not FEATURES.exists():
        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        vectors = model.encode(texts["description"].tolist())
        training = vectors[texts["split"] == "train"]
        scaled = (vectors - training.mean(0)) / training.std(0).clip(1e-6)
        np.savez(FEATURES, features=scaled, image=texts.index.to_numpy(str))
    inputs = pd.DataFrame(np.load(FEATURES)["features"], texts.index)
    inputs = inputs.join(5 * pd.get_dummies(texts["class"], dtype="float32"))
    merges = pd.concat(merge_three(votes, inputs, seed) for seed in range(3))
    merges.to_csv("cebab_merges.csv", index=False)


if __name__ == "__main__":
    main()
