"""The command line. It calls the same functions as the notebooks."""

import argparse
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

import cpo_tutorial
from cpo_tutorial import recorded
from cpo_tutorial.audit import audit_table
from cpo_tutorial.datasets import DATA_SETS
from cpo_tutorial.devices import DEVICES, best_device, on_device
from cpo_tutorial.errors import OUT_OF_MEMORY, InputError, TrainingError, explained
from cpo_tutorial.files import as_path, check_writable
from cpo_tutorial.models import MODELS
from cpo_tutorial.models.backbones import PHOTO_BACKBONE
from cpo_tutorial.runs.folder import check_unused
from cpo_tutorial.runs.inputs import settle
from cpo_tutorial.runs.settings import SETTING_NAMES
from cpo_tutorial.runs.single_run import kept_run
from cpo_tutorial.sweeps.experiment_file import read_experiment
from cpo_tutorial.sweeps.sweep import sweep
from cpo_tutorial.tables.options import TABLE_OPTIONS, TableOptions
from cpo_tutorial.tables.reader import is_table
from cpo_tutorial.training.checkpoint import CHECKPOINT, Checkpoint
from cpo_tutorial.training.recipe import CONCEPT_LOSSES, LOSS_OPTIONS, Recipe

SCORES = {
    "task_accuracy": "task accuracy",
    "concept_auc": "concept ROC-AUC",
    "concept_balanced_accuracy": "concept balanced accuracy",
    "corrected_accuracy": "task accuracy, all concepts corrected",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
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

    train = commands.add_parser("train", help="train one model, and score it on the test split")
    train.set_defaults(command=_train)
    _add_run_options(train)
    option = train.add_argument
    option("--loss", metavar="NAME", help=f"{', '.join(CONCEPT_LOSSES)} (default: cpo)")
    option("--concept-weight", type=float, metavar="LAMBDA")
    option("--seed", type=int, metavar="S")
    where = "a run that stopped there resumes (default: a new folder in runs/)"
    option("--out", type=Path, metavar="DIR", help=where)
    option("--overwrite", action="store_true", help="start afresh, and replace what is in DIR")
    _add_loss_options(train)

    compare = commands.add_parser("compare", help="is CPO or BCE better for these data?")
    compare.set_defaults(command=_compare)
    _add_run_options(compare)
    option = compare.add_argument
    option("--seeds", type=int, metavar="N", default=5, help="default: 5")
    weights = "to choose from (default: 3 10 30 for CPO, and 1 3 10 for BCE)"
    option("--concept-weights", type=float, nargs="+", metavar="LAMBDA", default=(), help=weights)

    predict = commands.add_parser("predict", help="label new images, and explain each answer")
    predict.set_defaults(command=_predict)
    predict.add_argument("run", help="the folder that train wrote")
    predict.add_argument("path", nargs="+", help="an image, a folder, a table, or a .npy or .npz")
    predict.add_argument("--overwrite", action="store_true", help="replace earlier predictions")

    grid = commands.add_parser("sweep", help="run an experiment file, or go on with one")
    grid.set_defaults(command=_sweep)
    grid.add_argument("experiment", help="a TOML file, or the name of a recorded experiment")

    audit = commands.add_parser("audit", help="find and repair a table's wrong concept labels")
    audit.set_defaults(command=_audit)
    option = audit.add_argument
    option("table", help="a CSV, TSV or xlsx file, or a folder with one for each split")
    option("--backbone", metavar="NAME", default=PHOTO_BACKBONE, help="a timm model, or cnn")
    option("--image-size", type=int, metavar="PIXELS")
    option("--precision", metavar="TYPE", default="auto", help="of the features, as in train")
    option("--reviewed", metavar="FILE", help="a table of image, concept and truth")
    option("--flip-rate", type=float, metavar="P", help="the share of wrong labels, if known")
    option("--class-determines", action="store_true", help="a class's images share all concepts")
    option("--overwrite", action="store_true", help="replace an earlier audit in DIR")

    for command in (compare, predict, grid, audit):
        command.add_argument("--out", type=Path, metavar="DIR", required=True)
    for command in commands.choices.values():
        command.allow_abbrev = False  # A later option could make a short form ambiguous.
        where = "a data set's folder (default: $CPO_DATA), or a table's images (default: beside it)"
        command.add_argument("--root", metavar="DIR", help=where)
        devices = f"{', '.join(DEVICES)} (default: $CPO_DEVICE, or else the fastest)"
        command.add_argument("--device", metavar="NAME", help=devices)
        command.add_argument("--quiet", action="store_true", help="show no progress bars")
    for command in (train, compare, grid):
        command.add_argument("--download", action="store_true", help="fetch an absent data set")
    for command in (train, compare, predict, audit):
        _add_table_options(command)
    return parser


def _add_run_options(command: argparse.ArgumentParser) -> None:
    option = command.add_argument
    option("--data", metavar="NAME", help=f"{', '.join(DATA_SETS)} or a table (default: birds)")
    option("--classes", type=int, metavar="N", help="keep only the first N classes")
    option("--labels", metavar="SOURCE", help="for cub: vote, percentages or raw")
    option("--boxes", action="store_true", help="for cub: cut each photograph to its bird")
    option("--backbone", metavar="NAME", help=f"cnn, or a timm model such as {PHOTO_BACKBONE}")
    option("--finetune", action="store_true", help="train a timm backbone; else it is frozen")
    option("--standardise", action="store_true", help="scale a frozen backbone's features")
    option("--image-size", type=int, metavar="PIXELS")
    option("--model", metavar="NAME", help=f"{', '.join(MODELS)} (default: cbm)")
    option("--noise", type=float, metavar="P", help="the rate of wrong labels to add")
    option("--noise-kind", metavar="KIND", help="uniform (default), one_sided, group or certainty")
    option("--noise-on-zeros", type=float, metavar="P", help="for one_sided: the rate for the 0s")
    option("--repair", action="store_true", help="audit and repair the labels first")
    option("--randint", type=float, metavar="P", help="the rate of RandInt (default: 0.25)")
    option("--learning-rate", type=float, metavar="RATE")
    option("--batch-size", type=int, metavar="N")
    option("--epochs", type=int, metavar="N", help="the most epochs to train")
    option("--precision", metavar="TYPE", help="auto (default), float32, float16 or bfloat16")


def _add_table_options(command: argparse.ArgumentParser) -> None:
    option = command.add_argument_group("for a table").add_argument
    for each in fields(TableOptions):
        kind: dict[str, Any] = {"metavar": "NAME" if "column" in each.name else "VALUE"}
        if each.default == ():
            kind |= {"nargs": "+", "action": "extend"}
        elif each.default is False:
            kind = {"action": "store_true"}
        option("--" + each.name.replace("_", "-"), help=each.metadata["help"], **kind)


def _add_loss_options(train: argparse.ArgumentParser) -> None:
    option = train.add_argument_group("for one loss").add_argument
    for setting, loss in LOSS_OPTIONS.items():
        flag, default = "--" + setting.replace("_", "-"), getattr(Recipe, setting)
        if isinstance(default, bool):
            option(flag, action="store_true", help=f"for {loss}")
        else:
            text = f"for {loss} (default: {default})"
            option(flag, type=type(default), metavar="VALUE", help=text)


def _train(arguments: argparse.Namespace) -> int:
    given = _given(arguments, SETTING_NAMES)
    out = arguments.out and as_path(arguments.out)
    if out and not arguments.overwrite and not (out / CHECKPOINT).exists():
        check_unused(out, "--overwrite")
    check_writable(out or Path("runs"))
    chosen, data = settle(given.pop("data", "birds"), given, **_data_options(arguments))
    print("" if is_table(chosen.data) else f"{data}\n", flush=True)  # A table has been described.
    out = out or _new_folder(f"{Path(chosen.data).stem}-{chosen.loss}")
    try:
        progress = not arguments.quiet
        metrics = kept_run(data, chosen, Checkpoint(out), progress, arguments.overwrite).metrics
    except KeyboardInterrupt:
        if (out / CHECKPOINT).exists():
            print(f"To resume, give the same settings with --out {out}", file=sys.stderr)
        raise
    print(
        f"{chosen.model} with {chosen.loss} on {chosen.backbone}, {chosen.noise_kind} noise "
        f"{chosen.noise:g}: {metrics['epochs_run']} epochs in {metrics['seconds']:.0f} s"
    )
    for name, label in SCORES.items():
        print(f"  {label:<40}{metrics[name]:.3f}")
    print(f"\nThese are test scores. Saved to {out}")
    return 0


def _new_folder(stem: str) -> Path:
    """Made at once, so that two commands that start together cannot both take it."""
    number = 1
    while True:
        try:
            (folder := Path("runs", f"{stem}-{number}")).mkdir(parents=True)
        except FileExistsError:
            number += 1
        else:
            return folder


def _compare(arguments: argparse.Namespace) -> int:
    given = _given(arguments, ["out", "seeds", "concept_weights", *SETTING_NAMES])
    cpo_tutorial.compare_losses(given.pop("data", "birds"), **given, **_data_options(arguments))
    print(f"\nOpen {arguments.out / 'comparison.html'} for the figure.")
    return 0


def _predict(arguments: argparse.Namespace) -> int:
    model = on_device(cpo_tutorial.load_model(arguments.run), best_device())
    given = _given(arguments, ["out", "overwrite", "root", *TABLE_OPTIONS])
    table = cpo_tutorial.predict_table(model, arguments.path, progress=not arguments.quiet, **given)
    print(f"Wrote {len(table):,} answers to {arguments.out / 'predictions.csv'}.")
    print(f"Open {arguments.out / 'predictions.html'} for the reasons.")
    return 0


def _sweep(arguments: argparse.Namespace) -> int:
    from cpo_tutorial.reports.sweep import sweep_report  # It loads Matplotlib, which train spares.

    path = as_path(arguments.experiment)
    if not path.is_file() and not path.suffix:
        path = recorded.experiment_path(arguments.experiment)
    table = sweep(path, arguments.out, **_data_options(arguments))
    failed = int((table["error"] != "").sum())
    print(f"Wrote {len(table)} rows to {arguments.out / path.stem}.csv. Failed runs: {failed}.")
    print(sweep_report(table, read_experiment(path)), end="")
    return 1 if failed else 0


def _audit(arguments: argparse.Namespace) -> int:
    found = audit_table(
        arguments.table,
        arguments.out,
        backbone=arguments.backbone,
        image_size=arguments.image_size,
        precision=arguments.precision,
        reviewed=arguments.reviewed,
        flip_rate=arguments.flip_rate,
        class_determines=arguments.class_determines,
        overwrite=arguments.overwrite,
        progress=not arguments.quiet,
        root=arguments.root,
        **_given(arguments, TABLE_OPTIONS),
    )
    print(f"\n{found}\nOpen {arguments.out / 'audit.html'} to review, and then add --reviewed.")
    print("repaired.csv mends test labels too. For a fair score, train on yours with --repair.")
    return 0


def _given(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, Any]:
    return {k: v for k, v in vars(arguments).items() if k in names and v is not None}


def _data_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return dict(root=arguments.root, download=arguments.download, progress=not arguments.quiet)
