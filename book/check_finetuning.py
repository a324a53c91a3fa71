"""Does ``finetune=True``, with no other setting, do as well as the same backbone frozen?"""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

from cpo_tutorial import ConceptData, run
from cpo_tutorial.data import load_cub
from cpo_tutorial.experiments.results import write_results
from cpo_tutorial.models.backbones import FROZEN_BACKBONE
from cpo_tutorial.running.provenance import provenance

BACKBONES = ("resnet18.a1_in1k", FROZEN_BACKBONE, "convnext_tiny.fb_in22k")
SPECIES = 16
SCORES = ("task_accuracy", "concept_auc", "seconds")


def scores(birds: ConceptData, backbone: str, model: str, finetune: bool) -> dict[str, Any]:
    result = run(birds, backbone=backbone, model=model, finetune=finetune, progress=False)
    row = {"backbone": backbone, "model": model, "finetune": finetune}
    row["kept"] = "tuned" if result.model.architecture.start_frozen else "frozen"
    row |= {name: result.metrics[name] for name in SCORES} | provenance()
    print(row, flush=True)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cub", required=True, help="the folder that holds CUB_200_2011")
    birds = load_cub(parser.parse_args().cub, classes=SPECIES, labels="paper", boxes=True)
    rows = [scores(birds, *each) for each in product(BACKBONES, ("cbm", "cem"), (False, True))]
    write_results(rows, Path("finetuning.csv"))


if __name__ == "__main__":
    main()
