"""A file is read, or is refused by its kind, with a line that converts it."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from cpo_tutorial import InputError, load_table, predict_table, run
from cpo_tutorial.cli import main

NAMES = [f"shell{n}.png" for n in range(40)]
NUMBERS = np.random.default_rng(0).normal(size=(40, 5)).astype("f2").astype("f4")
FRAME = pd.DataFrame(NUMBERS, columns=[*"vwxyz"])
TABLE = pd.DataFrame(
    {
        "image": NAMES,
        "class": ["007", "clam"] * 20,
        "ridged": [1, 0, None, 1] * 10,
        "hue": ["pink", "grey"] * 20,
    }
)
WRITERS = {
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "json": lambda frame, path: frame.to_json(path, orient="records"),
}


def read(table=TABLE, features="plain.npy"):
    np.save("plain.npy", NUMBERS)
    return load_table(table, features=features, report=False)


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_table_that_pandas_reads_is_the_same_table(suffix):
    WRITERS[suffix](TABLE, path := f"shells.{suffix}")
    assert read(path).identity() == read().identity() and read(path).class_names[0] == "007"
    Path(path).write_text("image,class\n")
    with pytest.raises(InputError, match="cannot be read as"):
        read(path)


def test_without_pyarrow_parquet_says_what_to_install(monkeypatch):
    TABLE.to_parquet("shells.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="Parquet, run pip install pyarrow"):
        read("shells.parquet")


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("f.safetensors", lambda path: save_file({"x": torch.tensor(NUMBERS).half()}, path)),
        ("f.npz", lambda path: np.savez(path, NUMBERS)),
        ("f.npz", lambda path: np.savez(path, features=[*NUMBERS] * 2, image=NAMES * 2)),
        ("f.parquet", FRAME.to_parquet),
        ("f.parquet", FRAME.set_axis(NAMES)[::-1].to_parquet),
        ("f.parquet", pd.DataFrame({"image": NAMES, "vector": [*NUMBERS]})[::-1].to_parquet),
    ],
)
def test_features_in_another_file_are_the_same_features(path, write):
    write(path)
    assert read(features=path).identity() == read().identity()


def test_a_files_columns_are_stored_and_matched_by_the_command():
    FRAME.assign(image=NAMES).to_parquet("f.parquet")
    FRAME.assign(image=NAMES).iloc[:, ::-1].to_parquet("reversed.parquet")
    result = run(read(features="f.parquet"), epochs=2, out="run")
    assert main(["predict", "run", "reversed.parquet", "--out", "answers"]) == 0
    written = pd.read_csv("answers/predictions.csv")
    assert written["image"].tolist() == NAMES
    expected = predict_table(result, FRAME)["ridged"].tolist()
    assert written["ridged"].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("path", "write"),
    [
        ("f.pt", lambda path: torch.save(torch.tensor(NUMBERS).half(), path)),
        ("f.pkl", FRAME.to_pickle),
        ("f.csv", lambda path: FRAME.to_csv(path, index=False, sep=";")),
    ],
)
def test_the_line_that_converts_features_works(path, write):
    write(path)
    with pytest.raises(InputError, match="convert it with") as refusal:
        read(features=path)
    exec(re.search(r"with (np\.save.*)\.$", str(refusal.value))[1])
    assert read(features="features.npy").identity() == read().identity()


def test_a_pickled_table_is_not_opened_and_its_line_works(capsys):
    TABLE.to_pickle("shells.pkl")
    assert main(["train", "--data", "shells.pkl"]) == 1
    exec(re.search(r"a pickle.* with (pd\..*)\.$", capsys.readouterr().err)[1])
    assert read("table.csv").identity() == read().identity()


def test_one_name_for_two_rows_is_refused_and_the_advice_for_paths_works():
    np.savez("twice.npz", features=[*NUMBERS, -NUMBERS[3]], image=[*NAMES, NAMES[3]])
    with pytest.raises(InputError, match=r"two different rows for 'shell3\.png'"):
        read(features="twice.npz")
    np.savez("f.npz", features=NUMBERS, image=(names := [*map(Path, NAMES)]))
    with pytest.raises(InputError, match="Python objects") as refusal:
        read(features="f.npz")
    advice = re.search(r"np\.savez.*\)", str(refusal.value))[0].replace("...", "NUMBERS")
    exec(advice, globals() | {"file": "f.npz", "names": names})
    assert read(features="f.npz").identity() == read().identity()


@pytest.mark.parametrize("column", ["hue", "class"])
def test_two_answers_on_two_lines_of_a_cell_are_refused_and_one_wrapped_answer_is_not(column):
    table = TABLE.assign(**{column: ["pink", "grey", "pale grey", "pale\ngrey"] * 10})
    assert len(read(table).class_names) == (3 if column == "class" else 2)
    table.loc[5, column] = "pink\ngrey"
    table.to_excel("shells.xlsx", index=False)
    with pytest.raises(InputError, match=r"Row 7.*several"):
        read("shells.xlsx")
