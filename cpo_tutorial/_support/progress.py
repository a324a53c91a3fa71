"""Progress bars that suit a terminal and a notebook alike."""

import os
from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm


class _Bar(tqdm):
    def close(self) -> None:
        # In a notebook, a bar that ends short of its total stays, in red. Stopping early is
        # no failure, and a failure has its traceback.
        self.total = self.n
        super().close()


def progress_bar(items: Iterable[Any] | None, task: str, show: bool, **options: Any) -> tqdm:
    # tqdm's notebook bar ignores tqdm's own variable, which keeps bars out of stored outputs.
    hidden = not show or bool(os.environ.get("TQDM_DISABLE"))
    return _Bar(items, task, disable=hidden, leave=False, **options)
