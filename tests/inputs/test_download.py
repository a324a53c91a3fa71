import errno
import hashlib
import random
import shutil
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from folders import make_awa2, make_cub

from cpo_tutorial import InputError
from cpo_tutorial._support.errors import Notice
from cpo_tutorial.data import load_awa2, load_cub
from cpo_tutorial.data.sets import awa2, cub, download

MIB = 2**20
PARTIAL = Path("home/CUB_200_2011.tgz.part")


class Handler(BaseHTTPRequestHandler):
    """Answers each request with the next of the server's ``faults``, and after those properly."""

    def do_GET(self):
        server, content = self.server, self.server.file.read_bytes()
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        server.starts.append(start)
        fault = server.faults.pop(0) if server.faults else None
        if isinstance(fault, int) or start >= len(content):
            return self.send_error(fault or 416)
        resumes = server.resumes and fault != "page"
        body = b"\n<HTML>Too many downloads" if fault == "page" else content[start * resumes :]
        self.send_response(206 if resumes else 200)
        if fault != "unannounced cut":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:MIB] if fault else body)
        if fault == "stall":
            self.rfile.read()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    seconds = []
    monkeypatch.setattr(download._extend.retry, "sleep", seconds.append)
    return seconds


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.faults, server.starts, server.resumes = [], [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """Serves a file from this machine, and makes it a data set's published archive."""

    def publish(module, path):
        server.file, url = path, f"http://127.0.0.1:{server.server_port}/{path.name}"
        checksum = module.ARCHIVE.sha256 and hashlib.sha256(path.read_bytes()).hexdigest()
        archive = replace(module.ARCHIVE, url=url, size=path.stat().st_size, sha256=checksum)
        monkeypatch.setattr(module, "ARCHIVE", archive)

    return publish


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """A little over 8 MiB, so that it can be cut more often than there are tries."""
    folder = tmp_path_factory.mktemp("packed")
    make_cub(folder / "source")
    (folder / "source/CUB_200_2011/padding").write_bytes(random.Random(0).randbytes(8 * MIB))
    return shutil.make_archive(folder / "cub", "gztar", folder / "source")


@pytest.fixture
def archive(tmp_path, packed, publish):
    path = Path(shutil.copy(packed, tmp_path))
    publish(cub, path)
    return path


def left():
    files = (path for path in Path("home").iterdir() if path.suffix != ".lock")
    return {path.name: path.stat().st_size for path in files}


def assert_arrives(archive):
    assert len(load_cub("home", download=True).test) == 9
    assert Path("home/CUB_200_2011.tgz").read_bytes() == archive.read_bytes()
    assert not PARTIAL.exists()


def write(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)


def test_a_download_is_asked_for_and_happens_once(archive, server):
    with pytest.raises(InputError, match="--download"):
        load_cub("home")
    assert len(load_cub("home/CUB_200_2011", download=True).test) == 9
    assert_arrives(archive)
    assert server.starts == [0]


def test_callers_at_one_time_share_one_download(archive, server):
    server.faults = ["cut"]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: download.fetch(cub.ARCHIVE, Path("home")), range(3)))
    assert_arrives(archive)
    assert server.starts == [0, MIB]


@pytest.mark.parametrize("fault", ["cut", "unannounced cut"])
def test_any_number_of_cuts_loses_nothing(archive, server, fault):
    server.faults = [fault] * 8
    assert_arrives(archive)
    assert server.starts == [n * MIB for n in range(9)]


def test_a_silent_connection_is_given_up_and_resumed(archive, server, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 1)
    server.faults = ["stall"]
    assert_arrives(archive)
    assert server.starts[:2] == [0, MIB]


@pytest.mark.parametrize(
    ("faults", "cause", "waits"),
    [
        ([404], "HTTP 404 Not Found", []),
        ([429, *[503] * 5], "HTTP 503 Service Unavailable", [1, 2, 4, 8, 16]),
        (["page"] * 6, "web page", [1, 2, 4, 8, 16]),
    ],
)
def test_a_failure_is_named_and_the_next_call_goes_on(
    archive, server, pauses, faults, cause, waits
):
    server.faults = ["cut", *faults]
    with pytest.raises(InputError, match=f"{cause}.* 1,048,576 of .* are kept"):
        load_cub("home", download=True)
    assert pauses == waits
    assert_arrives(archive)
    assert server.starts == [0] + [MIB] * (len(faults) + 1)


def test_an_interrupted_download_is_kept(archive, server, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(download._extend.retry, "sleep", interrupt)
    server.faults = ["cut", 503]
    with pytest.raises(KeyboardInterrupt):
        load_cub("home", download=True)
    assert PARTIAL.read_bytes() == archive.read_bytes()[:MIB]


def test_a_server_that_ignores_range_neither_spoils_nor_shortens_the_part(archive, server):
    part = archive.read_bytes()[: 2 * MIB + 99]
    write(PARTIAL, part)
    server.resumes, server.faults = False, ["cut"] * 6
    with pytest.raises(InputError, match="Could not download"):
        load_cub("home", download=True)
    assert PARTIAL.read_bytes() == part
    assert_arrives(archive)
    assert server.starts == [len(part)] * 7


@pytest.mark.parametrize(("size", "starts"), [(99, [99, 0]), (9 * MIB, [0])])
def test_a_bad_part_is_fetched_afresh(archive, server, size, starts):
    write(PARTIAL, bytes(size))
    with pytest.warns(Notice, match="Starting afresh"):
        assert_arrives(archive)
    assert server.starts == starts


def test_a_zip_with_no_published_checksum_shows_a_bad_part_as_it_unpacks(tmp_path, publish):
    make_awa2(tmp_path / "source")
    path = Path(shutil.make_archive(tmp_path / "awa2", "zip", tmp_path / "source"))
    publish(awa2, path)
    write(Path("home/AwA2-data.zip.part"), bytes(path.stat().st_size // 2))
    with pytest.warns(Notice, match="Cannot unpack.* Starting afresh"):
        assert len(load_awa2("home", download=True).test) == 6


def test_another_file_than_the_published_is_named_and_not_kept(archive, server):
    archive.write_bytes(archive.read_bytes()[::-1])
    with pytest.raises(InputError, match="checksum"):
        load_cub("home", download=True)
    assert (left(), server.starts) == ({}, [0])


def test_a_file_that_is_short_on_the_server_is_named(archive):
    archive.write_bytes(archive.read_bytes()[:99])
    with pytest.raises(InputError, match=r"HTTP 416.* 99 of"):
        load_cub("home", download=True)


@pytest.mark.parametrize(
    ("content", "message"), [(b"\x1f\x8b", "cut off: it has 2 of"), (b"<html>", "web page")]
)
def test_a_users_own_bad_archive_is_named_and_left_alone(archive, content, message):
    write(Path("home/CUB_200_2011.tgz"), content)
    with pytest.raises(InputError, match=f"{message}.* Delete"):
        load_cub("home", download=True)
    assert left() == {"CUB_200_2011.tgz": len(content)}


def test_a_users_own_archive_takes_the_place_of_a_part(archive, server):
    write(PARTIAL, bytes(99))
    write(PARTIAL.with_suffix(""), archive.read_bytes())
    assert_arrives(archive)
    assert server.starts == []


def test_a_root_that_cannot_be_written_is_named(archive):
    Path("home").touch()
    with pytest.raises(InputError, match="Cannot write to home"):
        load_cub("home", download=True)


def test_a_full_disk_is_named(archive, monkeypatch):
    def full(tar, folder):
        tar.extract("./CUB_200_2011/images.txt", folder)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tarfile.TarFile, "extractall", full)
    with pytest.raises(InputError, match="is full"):
        load_cub("home", download=True)
    assert list(left()) == ["CUB_200_2011.tgz"]


@pytest.mark.skipif(not hasattr(tarfile, "data_filter"), reason="needs Python 3.11.4")
def test_an_archive_cannot_write_outside_its_folder(tmp_path, publish):
    with tarfile.open(tmp_path / "odd.tgz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("../../outside.txt"))
    publish(cub, tmp_path / "odd.tgz")
    with pytest.raises(InputError, match="Cannot unpack"):
        load_cub("home", download=True)
    assert not (tmp_path / "outside.txt").exists()
