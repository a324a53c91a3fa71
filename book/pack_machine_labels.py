"""Have a vision-language model label CUB's training and validation birds, and pack its scores.

It needs open_clip_torch and tokenizers, which the package does not. The wording of the prompts is
the only thing that is chosen, by its ROC-AUC on the training images.
"""

import argparse
import re

import numpy as np
import open_clip
import torch
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.functional import normalize

from cpo_tutorial._support.devices import best_device
from cpo_tutorial.data import cub_features, load_cub
from cpo_tutorial.data.features import cached_features
from cpo_tutorial.data.sets.packed import FOLDER
from cpo_tutorial.metrics import concept_auc

MODEL = "timm/ViT-B-16-SigLIP"
TOKENS, END = 64, 1
PROMPTS = (
    "a photo of a bird with a {value} {part}",
    "{value} {part}",
    "a {value} {part} bird",
    "a close up of the {value} {part} of a bird",
)
#: A score is stored in 8 bits, in steps of so many deviations.
STEP = 1 / 16


class ImageTower(nn.Module):
    def __init__(self, visual: nn.Module) -> None:
        super().__init__()
        self.visual = visual

    def forward(self, images: Tensor) -> Tensor:
        return self.visual(images / 127.5 - 1)


def words_of(concept: str) -> dict[str, str]:
    """``has_wing_color::brown`` has the part ``wing`` and the value ``brown``."""
    group, value = (re.sub(r"_\(.*", "", each) for each in concept.split("::"))
    part = re.sub("^has_|_(color|shape|pattern|length)$", "", group)
    part = {"primary": "plumage", "size": "body", "shape": "body", "leg": "legs"}.get(part, part)
    value = re.sub("[_-]", " ", value).removesuffix(" tail").removesuffix(" wings")
    value = {"about the same as head": "long", "shorter than head": "short"}.get(value, value)
    return {"part": part.replace("_", " "), "value": value}


@torch.no_grad()
def embedded(model: nn.Module, tokenizer: Tokenizer, texts: list[str]) -> Tensor:
    ids = [each.ids + [END] * (TOKENS - len(each.ids)) for each in tokenizer.encode_batch(texts)]
    return normalize(model.encode_text(torch.tensor(ids)))


def scores_of(images: Tensor, texts: Tensor, training: int) -> Tensor:
    """Some prompts suit every image, and some images every prompt. Both are taken off."""

    def standardised(scores: Tensor) -> Tensor:
        return (scores - scores[:training].mean(0)) / scores[:training].std(0)

    scores = standardised(images @ texts.T)
    return standardised(scores - scores.mean(1, keepdim=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cub", required=True, help="the folder that holds CUB_200_2011")
    birds = load_cub(parser.parse_args().cub, labels="paper", boxes=True)
    assert torch.equal(birds.train.classes, cub_features().train.classes), "The order must match."
    model = open_clip.create_model(f"hf-hub:{MODEL}").eval()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tower, splits = ImageTower(model.visual), (birds.train, birds.val)
    seen = [cached_features(s.inputs, tower, best_device(), True, "bfloat16") for s in splits]
    images, training = normalize(torch.cat(seen)), len(birds.train)

    words = [*map(words_of, birds.concept_names)]
    texts = {
        prompt: embedded(model, tokenizer, [prompt.format(**each) for each in words])
        for prompt in PROMPTS
    }
    tried = {}
    for prompts in [*((prompt,) for prompt in PROMPTS), PROMPTS]:
        scores = scores_of(images, sum(texts[prompt] for prompt in prompts), training)
        tried[prompts] = concept_auc(scores[:training], birds.train.concepts), scores
        print(f"ROC-AUC {tried[prompts][0]:.3f} on the training images: {prompts}")
    best = max(tried, key=lambda prompts: tried[prompts][0])
    np.savez_compressed(
        FOLDER / "cub_machine.npz",
        scores=(tried[best][1] / STEP).round().clamp(-127, 127).numpy().astype("int8"),
        step=STEP,
        prompts=best,
    )


if __name__ == "__main__":
    main()
