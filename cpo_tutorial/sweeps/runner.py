"""Doing those of a sweep's runs that are not on disk yet. A failure stops only its own run."""

from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cpo_tutorial.datasets.folders import data_root
from cpo_tutorial.errors import InputError, TrainingError
from cpo_tutorial.files import digest
from cpo_tutorial.progress import progress_bar
from cpo_tutorial.runs.inputs import DATA_SETTINGS, Source
from cpo_tutorial.runs.settings import Settings, make_settings
from cpo_tutorial.sweeps.experiment_file import Values
from cpo_tutorial.sweeps.jobs import DataName, Job, run_here, run_on
from cpo_tutorial.tables.reader import is_table

#: A job whose result is on disk, or the reason why there is none.
Outcome = Job | Exception


@dataclass
class Runner:
    measure: str
    folder: Path
    root: str | Path | None
    download: bool
    executor: Executor | None
    progress: bool
    #: A failure is kept too, so that a failed download is tried only once.
    sources: dict[str, Source | Exception] = field(default_factory=dict)
    loaded: dict[DataName, Source] = field(default_factory=dict)

    def run(self, wanted: Sequence[Values | Exception], *, tuning: bool) -> list[Outcome]:
        """An outcome for each set of settings. One that is a failure already stays so."""
        planned = [v if isinstance(v, Exception) else self._job(v, tuning) for v in wanted]
        jobs = [each for each in planned if isinstance(each, Job)]
        missing = {job: self.loaded[job.data] for job in jobs if not job.path.exists()}
        endings = run_on(self.executor, missing) if self.executor else run_here(missing)
        name, show = "tuning" if tuning else "runs", self.progress and bool(missing)
        with closing(endings):
            ended = progress_bar(endings, name, show, total=len(missing), unit="run")
            failures = {job: error for job, error in ended if error is not None}
        return [failures.get(each, each) for each in planned]

    def _job(self, values: Values, tuning: bool) -> Outcome:
        try:
            settings = make_settings(**values)
        except InputError as error:
            return error
        key = digest([getattr(settings, name) for name in DATA_SETTINGS])
        if key not in self.sources:
            self.sources[key] = self._load(settings)
        if isinstance(source := self.sources[key], Exception):
            return source
        data = DataName(source.settings, source.root, source.identity)
        self.loaded[data] = source
        return Job(self.measure, tuning, settings, data, self.folder)

    def _load(self, settings: Settings) -> Source | Exception:
        source = Source(settings, progress=self.progress)
        if is_table(settings.data):
            source.root = None if self.root is None else Path(self.root).absolute()
        elif settings.data != "birds":  # They are drawn, and have no folder.
            source.root, source.download = data_root(self.root).absolute(), self.download
        try:
            _ = source.identity
        except Exception as error:
            return error
        return source


def cause(error: Exception) -> str:
    expected = isinstance(error, InputError | TrainingError)
    return str(error) if expected else f"{type(error).__name__}: {error}"
