"""Fetching a data set's archive, checking it, and unpacking it."""

import errno
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pooch

from cpo_tutorial.errors import InputError
from cpo_tutorial.files import atomic

UNPACKING_ERRORS = (tarfile.TarError, zipfile.BadZipFile, zlib.error, shutil.ReadError, EOFError)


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
        if path.exists():
            _verify(archive, path, f"Delete {path} and try again.")
        else:
            with atomic(path) as scratch:
                pooch.HTTPDownloader(progressbar=progress)(archive.url, str(scratch), None)
                _verify(archive, scratch, "Try again later.")
        _unpack(archive, path)
    except OSError as error:  # The errors of requests are among these.
        if error.errno == errno.ENOSPC:
            raise InputError(
                f"The disk that holds {destination} is full. {archive.file_name} needs "
                f"{2 * archive.size / 1e9:.1f} GB with its contents. Free that much, or choose "
                "another root."
            ) from error
        if error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            raise InputError(
                f"Cannot write to {destination}: {error.strerror}. Choose another root."
            ) from error
        raise InputError(
            f"Could not download {archive.file_name} ({error.strerror or type(error).__name__})"
            f". Check the connection, or fetch {archive.url} yourself and save it as {path}."
        ) from error


def is_web_page(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html"))


def _verify(archive: Archive, path: Path, remedy: str) -> None:
    size = path.stat().st_size
    if is_web_page(path):
        problem = "is a web page, not an archive: the server may be refusing downloads"
    elif size < archive.size:
        problem = f"is cut off: it has {size:,} of {archive.size:,} bytes"
    elif size > archive.size or (archive.sha256 and archive.sha256 != pooch.file_hash(str(path))):
        problem = "is not the published file: its size or SHA-256 checksum differs"
    else:
        return
    raise InputError(f"{archive.file_name} {problem}. {remedy}")


def _unpack(archive: Archive, path: Path) -> None:
    """Unpack beside the archive, so that the data set's folder appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unpacking-") as scratch:
        try:
            if path.suffix == ".zip":
                shutil.unpack_archive(path, scratch)
            else:
                with tarfile.open(path) as tar:
                    # Python has had this filter only since 3.11.4, so we check as well.
                    tar.extraction_filter = getattr(tarfile, "data_filter", None)
                    tar.extractall(scratch, _plain_members(tar))
        except UNPACKING_ERRORS as error:
            raise InputError(f"Cannot unpack {path} ({error}). Delete it and try again.") from error
        for item in sorted(Path(scratch).iterdir(), key=lambda p: p.name == archive.folder):
            if not (path.parent / item.name).exists():
                item.replace(path.parent / item.name)


def _plain_members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    for member in tar:
        name = Path(member.name)
        if name.anchor or ".." in name.parts or not (member.isfile() or member.isdir()):
            raise tarfile.TarError(f"{member.name} is not a plain file inside the archive")
        yield member
