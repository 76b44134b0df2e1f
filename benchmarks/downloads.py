"""`foldwise new`, then `submit` with an empty store, on real downloads and on synthetic ones with many classes."""

import os
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from common import build_parser, print_row, run_foldwise

METRICS = {
    "patent-phrases": "pearson",
    "pizza": "auc",
    "student-summaries": "mcrmse",
    "learner-essays": "mcrmse",
    "math-misconceptions": "map@3",
    "book-prices": "rmsle",
    "insults": "auc",
    "disaster-tweets": "f1",
    "tweet-spans": "jaccard",
    "science-exam": "map@3",
    "chatbot-arena": "log_loss",
    "math-retrieval": "map@25",
    "clinical-notes": "character_f1",
    "student-pii": "f5",
}
SYNTHETIC_SHAPES = {"100-classes": (100, 10_000), "1000-classes": (1000, 6000)}
TEST_ROW_COUNT = 2000


def write_many_classes(data, directory, class_count, row_count):
    """Each text is the start of a Quora question, with two of its class's twelve words mixed in."""
    questions, rng = pd.read_csv(data / "quora-insincere/train.csv").question_text, np.random.default_rng(0)
    words = pd.Series(" ".join(questions).lower().split()).value_counts().index[300:9000].to_numpy()
    class_words, labels = (
        rng.choice(words, (class_count, 12)),
        rng.integers(class_count, size=row_count + TEST_ROW_COUNT),
    )
    texts = [
        " ".join(rng.permutation([*question.split()[:9], *rng.choice(class_words[label], 2)]))
        for question, label in zip(questions, labels, strict=False)
    ]
    frame = pd.DataFrame({"id": range(len(labels)), "text": texts, "label": [f"c{label}" for label in labels]})
    directory.mkdir()
    frame[:row_count].to_csv(directory / "train.csv", index=False)
    frame[row_count:][["id", "text"]].to_csv(directory / "test.csv", index=False)
    frame[row_count:][["id"]].assign(label="c0").to_csv(directory / "sample_submission.csv", index=False)
    return directory


def get_child_cpu_seconds():
    return os.times().children_user + os.times().children_system


def measure_download(name, data, options, project):
    command = partial(run_foldwise, project)
    directory = (
        write_many_classes(data, project / "data", *SYNTHETIC_SHAPES[name]) if name in SYNTHETIC_SHAPES else data / name
    )
    command("new", name, "--data", directory, "--metric", METRICS.get(name, "accuracy"))
    start_time, start_cpu_seconds = time.perf_counter(), get_child_cpu_seconds()
    run = command("submit", name, *options)
    seconds = f"{time.perf_counter() - start_time:.1f}", f"{get_child_cpu_seconds() - start_cpu_seconds:.1f}"
    public, solution = "", directory / "solution_public.csv"
    if solution.exists():
        public = f"{command('score', name, run['submission'], '--solution', solution)['score']:.4f}"
    megabytes = sum(command("runs", name)["bytes"].values()) / 1e6
    models = ", ".join(run["models"])
    return name, run["metric"], f"{run['score']:.4f}", public, *seconds, f"{megabytes:.0f}", models


if __name__ == "__main__":
    arguments = build_parser(__doc__)
    arguments.add_argument("--preset", default="fast")
    arguments.add_argument("--budget", help="instead of a preset")
    arguments.add_argument("--only", default=",".join([*METRICS, *SYNTHETIC_SHAPES]))
    args = arguments.parse_args()
    options = ["--budget", args.budget] if args.budget else ["--preset", args.preset]
    print_row("data", "metric", "CV", "public", "seconds", "CPU seconds", "store, MB", "models")
    for name in args.only.split(","):
        with tempfile.TemporaryDirectory() as project:
            print_row(*measure_download(name, args.data.resolve(), options, Path(project)))
