"""Fetching a data set's archive, checking it, and unpacking it."""

import errno
import hashlib
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import requests
from filelock import FileLock
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential
from tqdm import tqdm

from cpo_tutorial._support.errors import InputError, notice
from cpo_tutorial._support.progress import progress_bar

CHUNK, TIMEOUT_SECONDS = 2**20, 30
UNPACKING_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, shutil.ReadError, EOFError)
WEB_PAGE = (b"<!doctype", b"<html")


@dataclass(frozen=True)
class Archive:
    """A published archive. ``folder`` is the data set's own folder inside it."""

    url: str
    file_name: str
    size: int
    sha256: str | None
    folder: str


def fetch(archive: Archive, destination: Path, progress: bool = True) -> None:
    """Download ``archive``, unless it is in ``destination`` already, and unpack it there."""
    path = destination / archive.file_name
    try:
        destination.mkdir(parents=True, exist_ok=True)
        # The workers of a sweep may all ask at once, and would append to one partial file.
        with FileLock(destination / f".{path.name}.lock"):
            if not (destination / archive.folder).exists():
                _obtain(archive, path, progress)
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise InputError(
                f"The disk that holds {destination} is full. {archive.file_name} needs "
                f"{2 * archive.size / 1e9:.1f} GB with its contents. Free that much, or choose "
                "another root."
            ) from error
        cause = error.strerror or error
        raise InputError(f"Cannot write to {destination}: {cause}. Choose another root.") from error


def is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(512).lstrip().lower().startswith(WEB_PAGE)


def _obtain(archive: Archive, path: Path, progress: bool) -> None:
    partial = path.with_name(f"{path.name}.part")
    given, resumed = path.exists(), partial.exists() and partial.stat().st_size > 0
    if not given:
        _download(archive, partial, progress)
        partial.replace(path)
    try:
        _verify(archive, path)
        _unpack(archive, path)
    except InputError as fault:
        if given:
            raise InputError(f"{fault} Delete {path} and try again.") from fault
        path.unlink()
        if not resumed:
            raise InputError(f"{fault} Try again later.") from fault
        notice(f"{fault} The part from an earlier download may be why. Starting afresh.")
        _obtain(archive, path, progress)
    partial.unlink(missing_ok=True)  # Left over if the user brought the archive after a cut.


def _download(archive: Archive, partial: Path, progress: bool) -> None:
    partial.touch()
    sizes = {"total": archive.size, "initial": partial.stat().st_size}
    try:
        with progress_bar(None, "Downloading", progress, unit="B", unit_scale=True, **sizes) as bar:
            while partial.stat().st_size < archive.size:
                _extend(archive.url, partial, bar)
    except requests.RequestException as error:
        reply = error.response
        cause = error if reply is None else f"HTTP {reply.status_code} {reply.reason}"
        raise InputError(
            f"Could not download {archive.file_name} ({cause}). Try again: "
            f"{partial.stat().st_size:,} of {archive.size:,} bytes are kept. Or fetch "
            f"{archive.url} yourself and save it as {partial.with_suffix('')}."
        ) from error


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code in (408, 429, 500, 502, 503, 504)
    return isinstance(error, requests.RequestException)


@retry(
    retry=retry_if_exception(_may_pass),
    stop=stop_after_attempt(6),
    wait=wait_exponential(),
    reraise=True,
)
def _extend(url: str, partial: Path, bar: tqdm) -> None:
    """Add to ``partial``. Only a try that adds nothing fails, so no number of cuts is too many."""
    start, cut = partial.stat().st_size, requests.RequestException("the server sent no more")
    headers = {"Range": f"bytes={start}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as reply:
        reply.raise_for_status()
        # A server that ignores Range starts again, and what we have is passed over.
        position = start if reply.status_code == 206 else 0
        try:
            with partial.open("ab") as file:
                for chunk in reply.iter_content(CHUNK):
                    if position == 0 and chunk[:512].lstrip().lower().startswith(WEB_PAGE):
                        raise requests.RequestException("the server sent a web page instead")
                    bar.update(file.write(chunk[max(start - position, 0) :]))
                    position += len(chunk)
        except requests.RequestException as error:
            cut = error
    if position <= start:
        raise cut


def _verify(archive: Archive, path: Path) -> None:
    size = path.stat().st_size
    if is_web_page(path):
        raise InputError(f"{path.name} is a web page, not an archive.")
    if size < archive.size:
        raise InputError(f"{path.name} is cut off: it has {size:,} of {archive.size:,} bytes.")
    with path.open("rb") as file:
        checksum = archive.sha256 and hashlib.file_digest(file, "sha256").hexdigest()
    if (size, checksum) != (archive.size, archive.sha256):
        raise InputError(f"{path.name} is not the published file: its size or checksum differs.")


def _unpack(archive: Archive, path: Path) -> None:
    """Unpack beside the archive, so that the data set's folder appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unpacking-") as scratch:
        try:
            if path.suffix == ".zip":
                shutil.unpack_archive(path, scratch)
            else:
                with tarfile.open(path) as tar:
                    # Python has had this filter only since 3.11.4. Before, the checksum must do.
                    tar.extraction_filter = getattr(tarfile, "data_filter", None)
                    tar.extractall(scratch)
        except UNPACKING_ERRORS as error:
            raise InputError(f"Cannot unpack {path.name} ({error}).") from error
        for item in sorted(Path(scratch).iterdir(), key=lambda p: p.name == archive.folder):
            if not (path.parent / item.name).exists():
                item.replace(path.parent / item.name)
