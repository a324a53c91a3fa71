import errno
import hashlib
import shutil
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from folders import make_awa2, make_cub

from cpo_tutorial import InputError
from cpo_tutorial.data import load_awa2, load_cub
from cpo_tutorial.datasets import awa2, cub


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serves a file from this machine, and makes it a data set's published archive."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def publish(module, path):
            url = f"http://127.0.0.1:{server.server_port}/{path.name}"
            checksum = module.ARCHIVE.sha256 and hashlib.sha256(path.read_bytes()).hexdigest()
            archive = replace(module.ARCHIVE, url=url, size=path.stat().st_size, sha256=checksum)
            monkeypatch.setattr(module, "ARCHIVE", archive)

        yield publish
        server.shutdown()


@pytest.fixture
def archive(tmp_path, publish):
    make_cub(tmp_path / "source")
    path = Path(shutil.make_archive(tmp_path / "cub", "gztar", tmp_path / "source"))
    publish(cub, path)
    return path


def test_a_download_is_asked_for_and_happens_once(archive):
    with pytest.raises(InputError, match="--download"):
        load_cub("home")
    assert len(load_cub("home/CUB_200_2011", download=True).test) == 9
    archive.unlink()
    assert len(load_cub("home", download=True).test) == 9


def test_a_zip_unpacks_too(tmp_path, publish):
    make_awa2(tmp_path / "source")
    publish(awa2, Path(shutil.make_archive(tmp_path / "awa2", "zip", tmp_path / "source")))
    assert len(load_awa2("home", download=True).test) == 6


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "Could not download"),
        (lambda path: path.write_bytes(path.read_bytes()[:99]), "cut off: it has 99 of"),
        (lambda path: path.write_bytes(path.read_bytes()[::-1]), "checksum"),
        (lambda path: path.write_text("\n<HTML>Too many downloads"), "web page"),
    ],
)
def test_a_bad_download_is_named_and_leaves_nothing(archive, harm, message):
    harm(archive)
    with pytest.raises(InputError, match=message):
        load_cub("home", download=True)
    assert list(Path("home").iterdir()) == []


def test_a_full_disk_is_named(archive, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tarfile.TarFile, "extractall", full)
    with pytest.raises(InputError, match="is full"):
        load_cub("home", download=True)
    assert [path.name for path in Path("home").iterdir()] == ["CUB_200_2011.tgz"]


def test_an_archive_cannot_write_outside_its_folder(tmp_path, publish):
    with tarfile.open(tmp_path / "odd.tgz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../../outside.txt"))
    publish(cub, tmp_path / "odd.tgz")
    with pytest.raises(InputError, match="Cannot unpack"):
        load_cub("home", download=True)
    assert not (tmp_path / "outside.txt").exists()
