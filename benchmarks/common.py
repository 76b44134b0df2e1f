"""Shared by the benchmarks: argument parsing, data loading, worker pools and Markdown output."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor

from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.training.workers import build_thread_environment
from foldwise.workflows.steps.workspace import Workspace

QUORA_SHAPED = "a directory of files in Quora's format"
GLOVE = "vectors/glove.6B.50d.subset.zip"


def build_parser(description, data="the parent of the competitions' directories"):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help=data)
    return parser


def open_workspace(name, data):
    return Workspace.open(find_competition(name), Options(data=data))


def compute_feature_rows(feature, records):
    return feature.fit_transform(*feature.get_inputs(records, lambda source: compute_feature_rows(source, records)))[1]


def get_first_fold(workspace):
    """Return the training and validation row indices of fold 0."""
    return workspace.folds.get_training_indices(0), workspace.folds.get_validation_indices(0)


def create_pool(worker_count, thread_count):
    return ProcessPoolExecutor(
        worker_count, env=build_thread_environment(thread_count) | {"TF_NUM_INTEROP_THREADS": str(thread_count)}
    )


def run_foldwise(project_directory, *arguments):
    """Run a foldwise command in a subprocess, and return its JSON output."""
    command = [sys.executable, "-m", "foldwise", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, cwd=project_directory, capture_output=True, check=True).stdout)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
