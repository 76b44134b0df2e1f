"""Writes toy competition files, and loads the files through the adapter that `new` generates."""

from pathlib import Path

import pandas as pd
import toys

import foldwise
from foldwise.data.adapters import find_competition
from foldwise.data.dataset import load_dataset

DATA = Path("files")
TRAIN, TEST = toys.make_frame("multiclass"), toys.make_frame("multiclass", 40, seed=1)
UNLABELLED_TEST = TEST.drop(columns="label")


def write_download(files):
    """Write each DataFrame in the format of its file name. A list is written as lines, and a string as it is."""
    for name, content in files.items():
        path = DATA / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, pd.DataFrame):
            path.write_text(content if isinstance(content, str) else "".join(f"{line}\n" for line in content))
        elif path.suffix == ".parquet":
            content.to_parquet(path, index=False)
        elif path.suffix in (".arrow", ".feather"):
            content.reset_index(drop=True).to_feather(path)
        elif path.suffix == ".xlsx":
            content.to_excel(path, index=False)
        elif ".jsonl" in path.suffixes:
            content.to_json(path, orient="records", lines=True)
        else:
            content.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")


def load_download(files=None, data=DATA, **overrides):
    """Return the result of `new`, and the dataset as the written adapter reads it."""
    write_download(files or {})
    result = foldwise.new("toy", data, force=True, **overrides)
    return result, load_dataset(find_competition("toy"), data)


def assert_rows(dataset, train=TRAIN, test=TEST):
    """Assert that `dataset` has exactly the texts of `train` and `test` and the labels of `train`, in order."""
    assert dataset.texts.to_list() == [*train.text, *([] if test is None else test.text)]
    assert [dataset.task.labels[index] for index in dataset.target.values] == train.label.astype(str).tolist()
