"""The errors that the package raises on purpose, and the checks that several modules share."""

import re
import warnings
from collections.abc import Iterable
from difflib import get_close_matches

from torch import Tensor

OUT_OF_MEMORY = "Out of memory. Lower --batch-size or --image-size."


class InputError(ValueError):
    """A setting, tensor or file cannot be used. The message says why, and what to do."""


class TrainingError(RuntimeError):
    """Training could not go on."""


class Notice(UserWarning):
    """Something that the user should know, and that did not stop the work."""


def explained(error: BaseException) -> str:
    """An error in one line, for the command line and for a sweep's table."""
    # On the CPU and on MPS, torch reports a lack of memory as a plain RuntimeError.
    no_room = re.search("out of memory|can't allocate memory|not enough memory", str(error))
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and no_room):
        return OUT_OF_MEMORY
    expected = isinstance(error, InputError | TrainingError)
    return str(error) if expected else f"{type(error).__name__}: {error}"


def notice(message: str) -> None:
    warnings.warn(message, Notice, stacklevel=3)


def check_name(kind: str, name: object, known: Iterable[str]) -> None:
    """Refuse a name that is not among ``known``, and suggest the nearest that is."""
    names = list(known)
    if name in names:
        return
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.4)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f" Choose from {', '.join(names)}." if len(names) <= 12 or not guess else ""
    raise InputError(f"Unknown {kind} {name!r}.{guess}{choices}")


def check_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{name} is a probability: use a value from 0 to 1, not {value}.")


def check_positive(name: str, value: float) -> None:
    if not 0 < value < float("inf"):
        raise InputError(f"{name} must be a finite number above 0, not {value}.")


def check_labels(labels: Tensor, soft: bool = False) -> None:
    """Refuse concept labels other than 0, 1 and NaN or, if ``soft``, a number between."""
    _check_tensor("labels", labels)
    outside = (labels < 0) | (labels > 1)
    bad = outside if soft else ~((labels == 0) | (labels == 1) | labels.isnan())
    if bad.any():
        where = tuple(bad.nonzero()[0].tolist())
        remedy = "Recode them: (labels + 1) / 2 does it for -1/1."
        if not outside.any():
            remedy = "Round them or, for a loss or a data set, pass soft_labels=True."
        raise InputError(
            f"Concept labels must be {'from 0 to 1' if soft else '0, 1'} or NaN (unknown), but "
            f"the one at {where} is {labels[where].item():g}. {remedy}"
        )


def check_same_shape(**tensors: Tensor) -> None:
    """Refuse tensors that are not all ``(batch, concepts)``, with the same sizes."""
    for name, tensor in tensors.items():
        _check_tensor(name, tensor)
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if len(set(shapes.values())) > 1 or any(len(shape) != 2 for shape in shapes.values()):
        found = " and ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"Expected one shape, (batch, concepts), but got {found}.")


def _check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        kind = type(value).__name__
        raise InputError(f"{name} must be a tensor, not of the type {kind}. Use torch.as_tensor.")
