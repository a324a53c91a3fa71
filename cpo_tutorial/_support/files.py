"""Where the package keeps files, and how it writes them so that a crash leaves no half."""

import glob
import hashlib
import json
import math
import os
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout
from torch import Tensor

from cpo_tutorial._support.errors import InputError

FORMAT_VERSION = 2


def as_path(path: str | os.PathLike[str]) -> Path:
    """Every path that a user gives comes through here, so that all of them take ``~``."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  Path's own raises for "~draft".


def cache_folder() -> Path:
    """``CPO_CACHE`` if it is set, or else ``~/.cache/cpo_tutorial``."""
    return as_path(os.environ.get("CPO_CACHE") or "~/.cache/cpo_tutorial")


def digest(*parts: Any) -> str:
    """A short name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def tensor_digest(*tensors: Tensor) -> str:
    summary = hashlib.sha256()
    for tensor in tensors:
        summary.update(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
        summary.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return summary.hexdigest()


def file_sums(path: Path) -> tuple[int, str]:
    """The checksum and the hash of a file's bytes."""
    s = path.stat()
    return _sums(path, s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)


@lru_cache(maxsize=300_000)
def _sums(path: Path, *version: int) -> tuple[int, str]:
    """The ``version`` is there so that a file that was changed or replaced is read again."""
    content = path.read_bytes()
    return zlib.crc32(content), short_hash(content)


def short_hash(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path, and rename it to ``path`` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        with scratch.open("rb+") as file:  # Or a power cut could keep the name and lose the data.
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_files(contents: Mapping[Path, Iterable[bytes] | bytes]) -> None:
    """Replace all of the files or, if the disk is full, none.

    The last one vouches for the others: it is absent while they are a mix of old and new.
    """
    with ExitStack() as renames:  # It unwinds backwards, so the last file is named last.
        for path, content in reversed([*contents.items()]):
            with renames.enter_context(atomic(path)).open("wb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
                file.flush()
                os.fsync(file.fileno())
        if len(contents) > 1:
            [*contents][-1].unlink(missing_ok=True)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other writers out of a folder. The system frees it if this process dies."""
    check_writable(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder."
        ) from None
    with lock:
        for scratch in folder.glob(".*.????????.part"):  # A killed writer's.
            scratch.unlink(missing_ok=True)
        yield


def remove_scratch(path: Path, idle_seconds: float = -math.inf) -> None:
    """Delete what killed writers of ``path`` left. If others may be writing, give a time."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.*.part"):
        with suppress(FileNotFoundError):
            if time.time() - scratch.stat().st_mtime > idle_seconds:
                scratch.unlink()


def csv_parts(table: Any, float_format: str) -> Iterator[bytes]:
    """A data frame as CSV for ``write_files``. It can be more text than fits in memory."""
    step = 1 + 1_000_000 // table.shape[1]
    for start in range(0, len(table), step):
        options = {"header": not start, "float_format": float_format, "lineterminator": "\n"}
        text = table[start : start + step].to_csv(index=False, **options)
        yield text.encode("utf-8" if start else "utf-8-sig")


def as_json(content: dict[str, Any]) -> bytes:
    """``content`` with the format's version. NaN, which JSON lacks, becomes null."""
    text = json.dumps({"format_version": FORMAT_VERSION, **content})
    strict = json.loads(text, parse_constant=lambda _: None)
    return (json.dumps(strict, indent=2) + "\n").encode()


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_files({path: as_json(content)})


def read_json(path: Path) -> dict[str, Any]:
    """Read what ``write_json`` wrote, without its version."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} was not written by cpo-tutorial. Check the path.")
    check_version(content.pop("format_version", None), path)
    return content


def check_version(version: object, path: Path) -> None:
    if version is None:
        raise InputError(f"{path} has no format_version. It was edited, or is not ours.")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {version}, and this cpo-tutorial reads up to version "
            f"{FORMAT_VERSION}. Upgrade the package."
        )


def check_writable(folder: Path) -> None:
    """Fail before the work, not after it."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Choose another folder with --out."
        ) from error
