"""How long a run will take, from its first steps."""

import math
import time
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from cpo_tutorial._support.randomness import seeded
from cpo_tutorial.evaluation import BATCH
from cpo_tutorial.running.finetuning import new_model
from cpo_tutorial.running.fit import new_stage
from cpo_tutorial.running.inputs import Data, resolve

WARM_UP_STEPS, TIMED_STEPS = 3, 8


@dataclass(frozen=True, repr=False)
class Estimate:
    """Writing checkpoints is not counted, and early stopping may end the run sooner."""

    epoch_seconds: float
    epochs: int
    device: str

    @property
    def seconds(self) -> float:
        return self.epoch_seconds * self.epochs

    def __repr__(self) -> str:
        return (
            f"On {self.device}, an epoch takes about {_in_words(self.epoch_seconds)}, "
            f"so {self.epochs} take {_in_words(self.seconds)}."
        )


def estimate_time(
    data: Data = "birds",
    *,
    root: str | Path | None = None,
    download: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Estimate:
    """Time a few steps of the run that ``run`` would make of the same arguments.

    It fills the caches first, so that work is neither counted nor done again.
    """
    source = resolve(data, settings, root, download, progress)
    chosen, prepared = source.settings, source.prepared
    model = new_model(prepared, chosen)
    train, val = prepared.train.on(model.device), prepared.val.on(model.device)
    stage = new_stage(model.stages[0], model, prepared, chosen, chosen.seed)
    endless = chain.from_iterable(stage.batches(train) for _ in repeat(0))
    sample = val.take(slice(2 * BATCH))
    with seeded(chosen.seed, "dropout"):
        stage.train_on(islice(endless, WARM_UP_STEPS))
        stage.validate(sample)
        start = time.perf_counter()
        stage.train_on(islice(endless, TIMED_STEPS))
        trained = time.perf_counter()
        stage.validate(sample)
    validation = (time.perf_counter() - trained) * len(prepared.val) / len(sample)
    training = (trained - start) * math.ceil(len(train) / chosen.batch_size) / TIMED_STEPS
    device = f"{model.device.type} in {str(stage.optimiser.dtype).removeprefix('torch.')}"
    return Estimate(training + validation, chosen.epochs * len(model.stages), device)


def _in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
