"""Small synthetic competitions."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import foldwise

CUES = [["red", "crimson"], ["green", "olive"], ["blue", "navy"]]
FILLER = ["the", "a", "box", "was", "on", "table", "near", "door", "very", "old", "new", "cup", "is", "it", "and"]
COLOURS = np.array(["red", "green", "blue"])
TASKS = ("binary", "multiclass", "multilabel", "regression", "ordinal", "multitarget")


def make_frame(task="binary", row_count=300, seed=0):
    """Return `row_count` rows of `task`, whose labels are determined by the `CUES` words in each text."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(2 if task == "binary" else 3, size=row_count)
    present = rng.random((row_count, 3)) < 0.4 if task == "multilabel" else np.eye(3, dtype=bool)[classes]
    texts = [
        " ".join(
            rng.permutation(
                [*rng.choice(FILLER, rng.integers(4, 9)), *(rng.choice(CUES[c]) for c in np.flatnonzero(row))]
            )
        )
        for row in present
    ]
    labels = {
        "binary": {"label": classes},
        "multiclass": {"label": COLOURS[classes]},
        "multilabel": dict(zip(COLOURS.tolist(), present.T.astype(int), strict=True)),
        "ordinal": {"label": classes + 1},
        "multitarget": {"label": COLOURS[classes], "tone": np.array(["warm", "cold", "cold"])[classes]},
        "regression": {"label": 1000 + 10.0 * classes + rng.normal(0, 0.5, row_count).round(2)},
    }[task]
    return pd.DataFrame({"id": [f"{seed}{i:04}" for i in range(row_count)], "text": texts, **labels})


def write_files(directory, task="binary", sample=None, row_count=300):
    """Write train, test and sample files, and return the test rows with their labels."""
    directory.mkdir(parents=True, exist_ok=True)
    test = make_frame(task, 80, seed=1)
    make_frame(task, row_count).to_csv(directory / "train.csv", index=False)
    test[["id", "text"]].to_csv(directory / "test.csv", index=False)
    sample = sample or dict.fromkeys(test.columns[2:], 0)
    test[["id"]].assign(**sample).to_csv(directory / "sample_submission.csv", index=False)
    return test


def read_csv(path):
    return pd.read_csv(path, dtype={"id": str, "qid": str})


def build_command(*arguments):
    return [sys.executable, "-m", "foldwise", *map(str, arguments)]


def run_command(arguments, environment):
    return subprocess.run(build_command(*arguments), capture_output=True, text=True, env=os.environ | environment)


def run_cli(*arguments, code=0, **environment):
    process = run_command(arguments, environment)
    assert process.returncode == code, process.stderr
    assert "Traceback" not in process.stderr
    return process


def run_cli_json(*arguments, **options):
    return json.loads(run_cli(*arguments, "--json", **options).stdout)


def list_fits(name="toy"):
    return {path.parent.name: path.stat().st_mtime_ns for path in Path("runs", name).glob("fits/[!.]*/state.json")}


FILES = Path("files")


def submit_toy(**overrides):
    adapter_fields = foldwise.new("toy", FILES, **overrides)
    run = foldwise.submit("toy", preset="fast")
    return adapter_fields, run, read_csv(run.submission)


def make_random_label_frame(suffix="", row_count=300):
    """Return rows with random labels and unique words, which a model can only memorize."""
    train = make_frame(row_count=row_count)
    texts = [f"name{row}x word{row}y{suffix}" for row in range(row_count)]
    return train.assign(
        text=texts, label=np.random.default_rng(0).permutation(train.label), author=np.arange(row_count)
    )


def make_competition(train, test=None, **declared):
    return foldwise.from_frames(train, test, text="text", target="label", metric="auc", ignore=["author"], **declared)
