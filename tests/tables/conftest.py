from pathlib import Path

import pytest
from PIL import Image

from cpo_tutorial.data.tables.reader import read_table


@pytest.fixture(autouse=True)
def pictures(isolated):
    for name in "abcdefgh":
        Image.new("RGB", (8, 8), ord(name)).save(f"{name}.png")


@pytest.fixture
def read():
    """Saves lines as a table, and reads it."""

    def read(*lines, **options):
        Path("labels.csv").write_text("\n".join(lines), encoding="utf-8")
        return read_table("labels.csv", **options)

    return read


@pytest.fixture
def labels():
    """A table's labels by concept, with ``None`` for unknown."""

    def labels(table):
        columns = zip(table.concept_names, table.everything.concepts.T.tolist(), strict=True)
        return {name: [round(v, 3) if v == v else None for v in each] for name, each in columns}

    return labels
