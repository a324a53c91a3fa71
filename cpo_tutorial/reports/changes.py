"""What a repair changed, by class and value."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

#: The command prints so many of them.
PRINTED = 5


def changes_by_class(
    before: Tensor,
    after: Tensor,
    classes: Tensor,
    concept_names: Sequence[str],
    class_names: Sequence[str],
) -> pd.DataFrame:
    """A row for each class and concept with a change. Those that lose the most come first."""

    def by_class(cells: Tensor) -> Tensor:
        empty = torch.zeros(len(class_names), cells.shape[1], dtype=torch.int32)
        return empty.index_add_(0, classes, cells.int())

    lost, gained = by_class((before == 1) & (after == 0)), by_class((before == 0) & (after == 1))
    kinds, concepts = (lost + gained).nonzero().T
    counts = {"had": by_class(before == 1), "lost": lost, "gained": gained}
    table = pd.DataFrame(
        {
            "class": [class_names[number] for number in kinds.tolist()],
            "concept": [concept_names[number] for number in concepts.tolist()],
            **{name: count[kinds, concepts].numpy() for name, count in counts.items()},
        }
    )
    return table.sort_values(["lost", "gained"], ascending=False, ignore_index=True)


def changes_in_words(changes: pd.DataFrame) -> str:
    lines = [
        f"  {row['class']}, {row['concept'].replace('::', ': ')}: "
        f"{row['lost']:,} of {row['had']:,} removed, {row['gained']:,} added"
        for row in changes.head(PRINTED).to_dict("records")
    ]
    if len(changes) > PRINTED:
        lines.append(f"  and {len(changes) - PRINTED:,} more pairs of a class and a value")
    return "\n".join(lines)
