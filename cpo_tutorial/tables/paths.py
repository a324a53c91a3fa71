"""Finding the files that a table names, although it was written on another machine."""

# ruff: noqa: PTH110, PTH112, PTH113
from functools import cache
from os.path import exists, isdir, isfile, realpath  # Path's raise for a name that is too long.
from pathlib import Path, PureWindowsPath

from cpo_tutorial.tables.cells import Cells
from cpo_tutorial.tables.text import key


def find_images(cells: Cells, column: str, folder: Path) -> tuple[Path, ...]:
    """Each row's file. Where there is no exact match, letter case is set aside as on Windows."""

    @cache
    def listing(directory: Path) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        for entry in directory.iterdir() if isdir(directory) else ():
            entries.setdefault(key(entry.name), []).append(entry)
        return entries

    def below(start: Path, parts: tuple[str, ...]) -> Path | None:
        for part in parts:
            matches = [start / part] if exists(start / part) else listing(start).get(key(part), [])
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

    found = [find(text) for text in cells.columns[column]]
    paths: dict[str, int] = {}
    for position, (text, path) in enumerate(zip(cells.columns[column], found, strict=True)):
        if path is None:
            problem = f"there is no file {text!r} in {folder}" if text else "there is no image"
            count = f"{found.count(None):,} of {len(found):,} are missing"
            remedy = "Mend the path, delete the row, or give the images' folder with --root."
            raise cells.fault(position, column, f"{problem} ({count}). {remedy}")
        if (first := paths.setdefault(realpath(path), position)) != position:
            problem = f"{text!r} is the image of row {cells.rows[first]} too. Keep one row for it."
            raise cells.fault(position, column, problem)
    return tuple(map(Path, paths))
