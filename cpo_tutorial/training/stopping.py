"""Early stopping: a stage's epochs so far, and the weights of the best of them."""

import math
from typing import Any

from cpo_tutorial.errors import TrainingError
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.training.recipe import Recipe

Row = dict[str, Any]


class EarlyStopping:
    def __init__(self, model: ConceptModel, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe
        self.rows: list[Row] = []
        self.best_epoch, self.best_weights = 0, model.state_dict()

    @property
    def epochs(self) -> int:
        return len(self.rows)

    @property
    def since_best(self) -> int:
        return self.epochs - self.best_epoch

    @property
    def finished(self) -> bool:
        return self.epochs >= self.recipe.epochs or self.since_best >= self.recipe.patience

    def record(self, row: Row) -> None:
        """Note an epoch's scores, and copy the model's weights if they are the best yet."""
        if not math.isfinite(loss := row["train_loss"] + row["val_loss"]):
            raise TrainingError(
                f"The loss became {loss} in epoch {row['epoch']}. Lower the learning rate (now "
                f"{self.recipe.learning_rate:g}), and check that the inputs hold no NaN."
            )
        self.rows.append(row)
        if self.epochs == 1 or self._merit(row) > self._merit(self.rows[self.best_epoch - 1]):
            self.best_epoch = self.epochs
            self.best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}

    def history(self) -> list[Row]:
        return [row | {"best": row["epoch"] == self.best_epoch} for row in self.rows]

    def _merit(self, row: Row) -> float:
        by_loss = self.recipe.stop_on == "loss" or math.isnan(row["val_score"])
        return -row["val_loss"] if by_loss else row["val_score"]
