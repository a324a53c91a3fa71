"""Finding the files that a table names, although it was written on another machine."""

import os
from functools import cache
from pathlib import Path, PureWindowsPath

from cpo_tutorial.tables.cells import Cells
from cpo_tutorial.tables.text import key


def find_images(cells: Cells, column: str, folder: Path) -> tuple[Path, ...]:
    """Each row's file. Where there is no exact match, letter case is set aside as on Windows."""

    @cache
    def listing(directory: Path) -> dict[str, list[Path]]:
        entries: dict[str, list[Path]] = {}
        for entry in directory.iterdir() if os.path.isdir(directory) else ():  # noqa: PTH112
            entries.setdefault(key(entry.name), []).append(entry)
        return entries

    def below(start: Path, parts: tuple[str, ...]) -> Path | None:
        for part in parts:
            matches = [start / part] if _exists(start / part) else listing(start).get(key(part), [])
            if len(matches) != 1:
                return None
            start = matches[0]
        return start if start.is_file() else None

    def find(text: str) -> Path | None:
        if os.path.isfile(folder / text):  # noqa: PTH113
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
            raise cells.fault(
                position,
                column,
                f"{problem} ({found.count(None):,} of {len(found):,} are missing). Mend the path, "
                "delete the row, or give the images' folder with --root.",
            )
        if (first := paths.setdefault(os.path.realpath(path), position)) != position:
            raise cells.fault(
                position,
                column,
                f"{text!r} is the image of row {cells.rows[first]} too. Keep one row for it.",
            )
    return tuple(map(Path, paths))


def _exists(path: Path) -> bool:
    # Unlike Path's, the tests in os.path do not raise for a name that is too long.
    return os.path.exists(path)  # noqa: PTH110
