"""Small data folders in the published layouts, quirks included."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from cpo_tutorial.data.sets import celeba

BIRDS = Path(__file__).parents[1] / ".test_cache/birds"


def cache_with_birds(folder):
    """An empty cache, but for the toy birds, which all tests share so as to draw them once."""
    BIRDS.mkdir(parents=True, exist_ok=True)
    folder.mkdir(exist_ok=True)
    with suppress(OSError):  # Windows may allow no link.
        (folder / "toy_birds").symlink_to(BIRDS, target_is_directory=True)
    return str(folder)


def write_image(path, shade, mode="RGB", size=(50, 40)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (shade % 256, 90, 200)).convert(mode).save(path)


def write_lines(path, lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}{end}" for line in lines).encode())


def cub_answer(image, attribute):
    """Species differ by a pattern, and image 1 disagrees with its species throughout."""
    usual = (attribute + (image - 1) // 10) % 3 == 0
    return int(usual != (image == 1))


def make_cub(root, species=3):
    """Ten images a species, of which the first seven are for training."""
    folder = root / "CUB_200_2011"
    ids = range(1, 10 * species + 1)
    names = [f"{number:03}.Bird_{number}" for number in range(1, species + 1)]
    paths = {i: f"{names[(i - 1) // 10]}/photo_{i}.jpg" for i in ids}
    for i, path in paths.items():
        write_image(folder / "images" / path, 8 * i, "L" if i == 2 else "RGB")
    write_image(folder / "images" / names[0] / "not_listed.jpg", 0)
    write_lines(folder / "images.txt", (f"{i} {path}" for i, path in paths.items()))
    write_lines(folder / "classes.txt", (f"{n} {name}" for n, name in enumerate(names, 1)))
    write_lines(folder / "image_class_labels.txt", (f"{i} {(i - 1) // 10 + 1}" for i in ids))
    write_lines(folder / "train_test_split.txt", (f"{i} {int((i - 1) % 10 < 7)}" for i in ids))
    write_lines(folder / "bounding_boxes.txt", (f"{i} 10.0 5.0 20.0 {10.0 + i}" for i in ids))
    attributes = range(1, 313)
    write_lines(root / "attributes.txt", (f"{a} has_part_{a // 12}::v{a}" for a in attributes))
    write_lines(
        folder / "attributes/image_attribute_labels.txt",
        (
            f"{i} {a} {cub_answer(i, a)} {2 + a % 3} {'0  ' if a % 100 == 2 else ''}12.5"
            for i in ids
            for a in attributes
        ),
    )
    write_lines(
        folder / "attributes/class_attribute_labels_continuous.txt",
        (" ".join("50.0" if (a + s) % 2 else "49.9" for a in attributes) for s in range(species)),
    )
    return folder


def make_awa2(root):
    folder = root / "Animals_with_Attributes2"
    animals = ["zebra", "grizzly+bear", "antelope"]
    matrix = np.random.default_rng(0).integers(0, 2, (3, 85))
    write_lines(folder / "classes.txt", (f"{n:6}\t{a}" for n, a in enumerate(animals, 1)))
    write_lines(folder / "predicates.txt", (f"{n:6}\tp{n}" for n in range(1, 86)))
    write_lines(folder / "predicate-matrix-binary.txt", (" ".join(map(str, r)) for r in matrix))
    add_awa2_images(folder, animals, 10)
    return folder, matrix


def add_awa2_images(folder, animals, each):
    for animal in animals:
        for n in range(each):
            path = folder / "JPEGImages" / animal / f"{animal}_{10001 + n}.jpg"
            write_image(path, n, "L" if n == 0 else "RGB")
        (folder / "JPEGImages" / animal / f"._{animal}_10001.jpg").write_bytes(b"\0\5")


def make_celeba(folder, layout, count=60):
    """Returns each file's eight attributes, as the bits of its class."""
    eight = [*celeba.CONCEPTS, *celeba.HIDDEN]
    columns = sorted([*eight, "5_o_Clock_Shadow", *(f"Other_{n}" for n in range(31))])
    values = np.random.default_rng(0).choice([-1, 1], (count, 40))
    rows = {f"{n + 1:06}.jpg": row for n, row in enumerate(values)}
    images = folder / "img_align_celeba"
    if layout == "kaggle":
        images /= "img_align_celeba"
        body = [",".join([name, *map(str, row)]) for name, row in rows.items()]
        write_lines(folder / "list_attr_celeba.csv", [",".join(["image_id", *columns]), *body])
    else:
        body = [name + "".join(f"{value:3}" for value in row) for name, row in rows.items()]
        header = [count, " ".join(columns) + " "]
        write_lines(folder / "list_attr_celeba.txt", [*header, *body], "\r\n")
    for n, name in enumerate(rows):
        write_image(images / name, n, size=(178, 218))
    return {
        name: "".join(str(int(row[columns.index(column)] == 1)) for column in eight)
        for name, row in rows.items()
    }
