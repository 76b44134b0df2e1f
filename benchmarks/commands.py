"""Seconds for each command, and for its Python function, on Quora-shaped files with the fast preset.

Then the time to predict one text with a standard run: the demo's, or that of COMP with --predict COMP.
"""

import contextlib
import importlib
import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from common import QUORA_SHAPED, build_parser, print_row

import foldwise

SUBMISSION = "submissions/quora-insincere/submission.csv"
TEXT = "Why is the sky blue?"
IMPORTS = ("foldwise.api.results", "foldwise.models.deep.keras_backend", "lightgbm", "scipy.special", "tokenizers")


def iter_steps(data):
    """Yield a name, the command's arguments and the equivalent Python call. Each step depends on the earlier ones."""
    test, data_arguments = data / "test.csv", ["quora", "--data", data]
    submit = ["submit", *data_arguments, "--preset", "fast"], lambda: foldwise.submit("quora", data=data, preset="fast")
    yield "--help", ["--help"], None
    yield "list", ["list"], foldwise.competitions
    yield "settings", ["settings", "bilstm"], None
    yield "new", ["new", "mine", "--data", data], lambda: foldwise.new("mine", data)
    yield "submit, cold", *submit
    yield "submit, again", *submit
    yield "runs", ["runs", "quora"], lambda: foldwise.history("quora")
    yield (
        "score",
        ["score", "quora", SUBMISSION, "--solution", SUBMISSION],
        lambda: foldwise.score("quora", SUBMISSION, SUBMISSION),
    )
    yield "predict, a text", ["predict", "quora", TEXT], lambda: foldwise.predict("quora", TEXT)
    yield "predict, test.csv", ["predict", "quora", test], lambda: foldwise.predict("quora", test)
    yield "report", ["report", *data_arguments], lambda: foldwise.make_report("quora", data=data).save("report.html")
    yield (
        "blend",
        ["blend", *data_arguments, "latest", "--blend", "rank"],
        lambda: foldwise.blend("quora", ["latest"], data=data, blend="rank"),
    )
    yield "compare", ["compare", "quora", "latest", "latest"], lambda: foldwise.compare("quora", "latest", "latest")
    yield "folds", ["folds", *data_arguments], lambda: foldwise.export_folds("quora", data=data)
    yield (
        "add",
        ["add", *data_arguments, "external", "--oof", "oof.csv", "--test", SUBMISSION],
        lambda: foldwise.add_predictions("quora", "external", "oof.csv", SUBMISSION, data=data),
    )
    yield (
        "tune, two trials",
        ["tune", *data_arguments, "nb", "--search", "alpha=0.1,1"],
        lambda: foldwise.tune("quora", "nb", {"alpha": [0.1, 1]}, data=data),
    )
    yield "kernel", ["kernel", "quora"], lambda: foldwise.build_kernel("quora")
    yield "prune", ["prune", "quora"], lambda: foldwise.prune("quora")


def time_action(action, directory):
    started = time.perf_counter()
    with contextlib.chdir(directory):
        action()
    return f"{time.perf_counter() - started:.1f}"


def run_command(arguments):
    subprocess.run([sys.executable, "-m", "foldwise", *map(str, arguments)], check=True, capture_output=True)


def time_predictions(competition, directory):
    """Return the seconds of the imports, the first `predict` call and the median later call. Needs a new process."""
    os.chdir(directory)
    started = time.perf_counter()
    for module in IMPORTS:
        importlib.import_module(module)
    logging.disable(logging.INFO)
    times = [time.perf_counter() - started]
    for number in range(11):
        started = time.perf_counter()
        foldwise.predict(competition, f"{TEXT} {number}")
        times.append(time.perf_counter() - started)
    return times[0], times[1], statistics.median(times[2:])


def time_commands(data):
    print_row("command", "command line", "Python")
    with tempfile.TemporaryDirectory() as cli_directory, tempfile.TemporaryDirectory() as api_directory:
        for directory in (cli_directory, api_directory):
            pd.read_csv(data / "train.csv", usecols=["qid", "target"]).to_csv(Path(directory, "oof.csv"), index=False)
        for name, arguments, call in iter_steps(data):
            print_row(
                name,
                time_action(lambda a=arguments: run_command(a), cli_directory),
                time_action(call, api_directory) if call else "",
            )


def print_prediction_times(competition, directory):
    print_row("one text", "imports", "first call", "later calls")
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as worker:
        print_row(
            competition,
            *(f"{seconds:.2f}" for seconds in worker.submit(time_predictions, competition, directory).result()),
        )


if __name__ == "__main__":
    arguments = build_parser(__doc__, QUORA_SHAPED)
    arguments.add_argument("--predict", metavar="COMP", help="time only this; the directory is then the one with runs/")
    args = arguments.parse_args()
    logging.disable(logging.INFO)
    if args.predict:
        print_prediction_times(args.predict, args.data.resolve())
    else:
        time_commands(args.data.resolve())
        with tempfile.TemporaryDirectory() as project:
            time_action(lambda: foldwise.submit("demo"), project)
            print_prediction_times("demo", project)
