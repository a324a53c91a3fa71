"""A data set that several runs share, in this process or in others."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from cpo_tutorial.data.dataset import ConceptData
from cpo_tutorial.errors import InputError
from cpo_tutorial.runs.inputs import load_data, prepare_inputs
from cpo_tutorial.runs.settings import Settings


@dataclass(eq=False)
class Source:
    """Each form of the data is made once, when it is first needed.

    Attributes:
        table: Where the settings' table was found, if they name one.
        identity: Changes when an image or a label does, but not when the folder moves.
    """

    settings: Settings
    root: Path | None
    table: Path | None
    identity: str = ""
    download: bool = False
    progress: bool = False

    @cached_property
    def loaded(self) -> ConceptData:
        data = load_data(self.settings, self.root, self.download, self.table)
        if self.identity and self.identity != data.identity():
            raise InputError(f"A worker's copy of {data.name} differs. Give all the same files.")
        self.identity = data.identity()
        return data

    @cached_property
    def prepared(self) -> ConceptData:
        return prepare_inputs(self.loaded, self.settings, self.progress)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process is sent only the name, and loads the data once for all its jobs."""
        return _in_this_process, (self.settings, self.root, self.table, self.identity)


@lru_cache(maxsize=4)
def _in_this_process(*name: Any) -> Source:
    return Source(*name)
