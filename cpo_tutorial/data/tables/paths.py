"""Finding the files that a table names, although it was written on another machine."""

# ruff: noqa: PTH110, PTH112, PTH113
from functools import cache
from os.path import exists, isdir, isfile, realpath  # Path's raise for a name that is too long.
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from PIL import Image

from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.text import key
from cpo_tutorial.data.tables.cells import Cells

LISTED = 20


def find_images(cells: Cells, column: str, folder: Path, strict: bool = True) -> list[Path]:
    """Each row's file, by its real path. Unless ``strict``, a missing one keeps its own.

    Where there is no exact match, letter case is set aside as on Windows, and then the extension.
    """

    @cache
    def listing(directory: Path) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        stems: dict[str, list[Path]] = {}
        for entry in directory.iterdir() if isdir(directory) else ():
            entries.setdefault(key(entry.name), []).append(entry)
            if entry.suffix.lower() in Image.registered_extensions():
                stems.setdefault(key(entry.stem), []).append(entry)
        return stems | entries

    def below(start: Path, parts: tuple[str, ...]) -> Path | None:
        for part in parts:
            matches = [start / part] if exists(start / part) else listing(start).get(key(part), [])
            if strict and len(matches) > 1 and key(matches[0].name) != key(part):
                names = " and ".join(sorted(path.name for path in matches))
                raise InputError(f"{part!r} has no extension, and could be {names}. Add it.")
            if len(matches) != 1:
                return None
            start = matches[0]
        return start if start.is_file() else None

    def find(text: str) -> Path | None:
        if isfile(folder / text):
            return folder / text
        written = PureWindowsPath(text.strip('"'))
        # Of another machine's full path, the longest ending that lies in the folder.
        starts = range(1, len(written.parts)) if written.anchor else [0]
        return next(filter(None, (below(folder, written.parts[n:]) for n in starts)), None)

    texts = cells.columns[column]
    found = {
        text: Path(realpath(path))
        for text in set(texts)
        if (path := find(text) or find(unquote(text)))
    }
    if strict and (missing := [text for text in dict.fromkeys(texts) if text not in found]):
        names = ", ".join(repr(text[:200]) for text in missing[:LISTED])
        count = f"{len(missing):,} of {len(missing) + len(found):,} are missing"
        remedy = "Mend the path, delete the row, or give the images' folder with --root."
        problem = f"there is no file {names} in {folder} ({count}). {remedy}"
        raise cells.fault(texts.index(missing[0]), column, problem)
    return [found.get(text, folder / text) for text in texts]
