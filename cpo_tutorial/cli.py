"""The command line. It calls the same functions as the notebooks."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import cpo_tutorial
from cpo_tutorial import recorded
from cpo_tutorial._support.devices import DEVICES, best_device, on_device
from cpo_tutorial._support.errors import OUT_OF_MEMORY, InputError, TrainingError, explained
from cpo_tutorial._support.fields import Names, type_of
from cpo_tutorial._support.files import as_path, check_writable
from cpo_tutorial.audit import audit_table
from cpo_tutorial.data.tables.options import TABLE_OPTIONS
from cpo_tutorial.data.tables.reader import is_table
from cpo_tutorial.experiments.experiment_file import read_experiment
from cpo_tutorial.experiments.sweep import sweep
from cpo_tutorial.reports.changes import changes_in_words
from cpo_tutorial.running.defaults import VARYING, make_settings
from cpo_tutorial.running.run import run
from cpo_tutorial.running.settings import SETTINGS
from cpo_tutorial.storage.runs import CHECKPOINT_MINUTES, REPORT, RunFolder

AUDIT_SETTINGS = ("backbone", "image_size", "whole_image", "precision", *TABLE_OPTIONS)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, TextIOWrapper):  # Windows redirects in cp1252, which has no λ.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        once = cache(lambda text: print(f"note: {text}", file=sys.stderr))
        warnings.showwarning = lambda message, *_: once(str(message))
        try:
            with _using(arguments.device):
                return arguments.command(arguments)
        except (InputError, TrainingError) as error:
            print(f"error: {error}", file=sys.stderr)
        except OSError as error:
            place = f" {error.filename}" if error.filename else " a file"
            cause = error.strerror or error
            print(f"error: Cannot use{place}: {cause}. Choose another folder.", file=sys.stderr)
        except (RuntimeError, MemoryError) as error:
            if explained(error) != OUT_OF_MEMORY:
                raise
            print(f"error: {OUT_OF_MEMORY}", file=sys.stderr)
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            return 130
    return 1


@contextmanager
def _using(device: str | None) -> Iterator[None]:
    before = os.environ.get("CPO_DEVICE", "")
    os.environ["CPO_DEVICE"] = device or before
    try:
        best_device()
        yield
    finally:
        os.environ["CPO_DEVICE"] = before


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cpo-tutorial", description="Audit labels, compare losses, train, and predict."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(work: Any, meaning: str, settings: Iterable[str]) -> Callable[..., Any]:
        # No short forms: a later option could make one ambiguous.
        parser = commands.add_parser(work.__name__[1:], help=meaning, allow_abbrev=False)
        parser.set_defaults(command=work)
        groups = [parser.add_argument_group(title) for title in ("settings", "for a table")]
        for name in settings:
            groups[name in TABLE_OPTIONS].add_argument(f"--{name.replace('_', '-')}", **_flag(name))
        option = parser.add_argument
        where = "a run that stopped there resumes (default: a new folder in runs/)"
        needed: Any = {"help": where} if work is _train else {"required": True}
        option("--out", type=Path, metavar="DIR", **needed)
        where = "a data set's folder (default: $CPO_DATA), or a table's images (default: beside it)"
        option("--root", metavar="DIR", help=where)
        devices = f"{', '.join(DEVICES)} (default: $CPO_DEVICE, or else the fastest)"
        option("--device", metavar="NAME", help=devices)
        option("--quiet", action="store_true", help="show no progress bars")
        if work in (_train, _compare, _sweep):
            option("--download", action="store_true", help="fetch an absent data set")
        if work in (_train, _predict, _audit):
            option("--overwrite", action="store_true", help="replace what it wrote to DIR before")
        if work in (_train, _sweep):
            between = f"the least time between two checkpoints (default: {CHECKPOINT_MINUTES})"
            option("--checkpoint-minutes", type=float, metavar="N", help=between)
        return option

    option = command(_train, "train one model, and score it on the test split", SETTINGS)
    start = "an experiment, such as paper_cub, whose settings to take where you give none"
    option("--recipe", metavar="NAME", help=start)
    option("--method", metavar="NAME", help="which of the recipe's methods, such as CBM-CPO")

    shared = [name for name in SETTINGS if name not in ("seed", "concept_weight")]
    option = command(_compare, "is CPO or BCE better for these data?", shared)
    option("--seeds", type=int, metavar="N", default=5, help="default: 5")
    weights = "to choose from (default: 3 10 30 for CPO, and 1 3 10 for BCE)"
    option("--concept-weights", type=float, nargs="+", metavar="LAMBDA", default=(), help=weights)

    option = command(_predict, "label new images, and explain each answer", TABLE_OPTIONS)
    option("run", help="the folder that train wrote")
    option("path", nargs="+", help="an image, a folder, a table, or a .npy or .npz")
    option("--corrections", metavar="FILE", help="an expert's table of image, concept and truth")

    option = command(_sweep, "run an experiment file, or go on with one", ())
    option("experiment", help="a TOML file, or the name of a recorded experiment")

    option = command(_audit, "find and repair a table's wrong concept labels", AUDIT_SETTINGS)
    option("table", help="a CSV, TSV or xlsx file, or a folder with one for each split")
    option(
        "--reviewed", metavar="FILE", action="append", help="a table of image, concept and truth"
    )
    option("--repair", action="store_true", help="take errors for random, and change labels")
    option("--flip-rate", type=float, metavar="P", help="the share of wrong labels, if known")
    option("--class-determines", action="store_true", help="a class's images share all concepts")
    return parser


def _flag(name: str) -> dict[str, Any]:
    """From the setting's own field. An absent flag is None, so that it takes the default."""
    kind, default = type_of(SETTINGS[name].type), SETTINGS[name].default
    flag: dict[str, Any] = {"help": SETTINGS[name].metadata["help"], "metavar": "VALUE"}
    if kind is bool:
        return {"help": flag["help"], "action": argparse.BooleanOptionalAction}
    if kind == Names:
        return flag | {"nargs": "+", "action": "extend"}
    if get_origin(kind) is Literal:
        flag["help"] += f" ({', '.join(get_args(kind))})"
    if default is not None and name not in VARYING:
        flag["help"] += f" (default: {default})"
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    return flag | {"type": kind if kind in (int, float) else str}


def _train(arguments: argparse.Namespace) -> int:
    given = _recipe(arguments) | _given(arguments, SETTINGS)
    data = given.pop("data", "birds")
    if arguments.out:
        folder = RunFolder(arguments.out, overwrite=arguments.overwrite)
        if not folder.overwrite and not folder.is_stopped:
            folder.check_unused("--overwrite")
        check_writable(folder.path)
    else:
        loss = make_settings(data=data, **given).loss
        folder = RunFolder(_new_folder(f"{Path(data).stem}-{loss}"))
    try:
        options = _data_options(arguments) | _given(arguments, ["checkpoint_minutes"]) | given
        result = run(data, out=folder.path, overwrite=folder.overwrite, **options)
    except KeyboardInterrupt:
        if RunFolder(folder.path).is_stopped:
            print(f"To resume, give the same settings with --out {folder.path}", file=sys.stderr)
        raise
    finally:
        if not arguments.out and not any(folder.path.iterdir()):  # Its input was refused.
            folder.path.rmdir()
    print("" if is_table(data) else f"{result.data}\n")  # A table has been described.
    print(result.report.text(result.settings, result.metrics))
    print(f"\nThese are test scores. Open {folder.path / REPORT} for the rest.")
    return 0


def _recipe(arguments: argparse.Namespace) -> dict[str, Any]:
    if bool(arguments.recipe) != bool(arguments.method):
        raise InputError(
            "Give both --recipe and --method, as in --recipe paper_cub --method CBM-CPO."
        )
    return recorded.recipe(arguments.recipe, arguments.method) if arguments.recipe else {}


def _new_folder(stem: str) -> Path:
    """Made at once, so that two commands that start together cannot both take it."""
    check_writable(Path("runs"))
    number = 1
    while True:
        folder = Path("runs", f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            number += 1
        else:
            return folder


def _compare(arguments: argparse.Namespace) -> int:
    given = _given(arguments, ["out", "seeds", "concept_weights", *SETTINGS])
    cpo_tutorial.compare_losses(given.pop("data", "birds"), **given, **_data_options(arguments))
    print(f"\nOpen {arguments.out / 'comparison.html'} for the figure.")
    return 0


def _predict(arguments: argparse.Namespace) -> int:
    model = on_device(cpo_tutorial.load_model(arguments.run), best_device())
    given = _given(arguments, ["out", "overwrite", "root", "corrections", *TABLE_OPTIONS])
    table = cpo_tutorial.predict_table(model, arguments.path, progress=not arguments.quiet, **given)
    print(f"Wrote {len(table):,} answers to {arguments.out / 'predictions.csv'}.")
    if model.familiar:
        strange = table["unfamiliar"].sum()
        print(f"Unlike the training set, and so not to be trusted: {strange:,} of them.")
    print(f"Open {arguments.out / 'predictions.html'} for the reasons.")
    return 0


def _sweep(arguments: argparse.Namespace) -> int:
    from cpo_tutorial.reports.sweep import sweep_report  # It loads Matplotlib, which train spares.

    path = as_path(arguments.experiment)
    if not path.is_file() and not path.suffix:
        path = recorded.experiment_path(arguments.experiment)
    minutes = arguments.checkpoint_minutes
    table = sweep(path, arguments.out, checkpoint_minutes=minutes, **_data_options(arguments))
    failed = int((table["error"] != "").sum())
    print(f"Wrote {len(table)} rows to {arguments.out / path.stem}.csv. Failed runs: {failed}.")
    study = read_experiment(path)
    print(sweep_report(table, study.varied, study.rule), end="")
    return 1 if failed else 0


def _audit(arguments: argparse.Namespace) -> int:
    own = ["out", "root", "reviewed", "flip_rate", "class_determines", "repair", "overwrite"]
    given = _given(arguments, [*own, *AUDIT_SETTINGS])
    found = audit_table(arguments.table, progress=not arguments.quiet, **given)
    print(f"\n{found}")
    if len(found.changes):
        print(changes_in_words(found.changes))
    print(f"Open {arguments.out / 'audit.html'} to review, and then add --reviewed.")
    if found.grounds == "evidence" and not arguments.repair:
        print("Only a review's answers are changed in repaired.csv. To change more, add --repair.")
    return 0


def _given(arguments: argparse.Namespace, names: Collection[str]) -> dict[str, Any]:
    return {k: v for k, v in vars(arguments).items() if k in names and v is not None}


def _data_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return dict(root=arguments.root, download=arguments.download, progress=not arguments.quiet)
