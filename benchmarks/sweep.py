"""Time and test score of the fast preset on synthetic data of many shapes, beside sweep_expert.py.

Each side runs as a fresh process, from CSV files to a submission. foldwise has its default workers and threads; the
expert's script is sequential, and gets one BLAS thread so that idle threads add no CPU time. With --estimates it
instead compares the preset's time estimate with the CPU time of its features and of one fold of each model.
"""

import argparse
import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from common import print_row, run_foldwise
from sweep_data import Shape, write_competition
from threadpoolctl import threadpool_limits

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.features.base import OutOfFold
from foldwise.models.trees.lightgbm_import import import_lightgbm
from foldwise.training.jobs import FoldJob, fit_fold
from foldwise.training.workers import build_thread_environment
from foldwise.workflows.steps.workspace import Workspace

SHAPES = {
    "small": Shape("binary", 1000, (20,)),
    "short": Shape("binary", 40_000, (15,)),
    "long": Shape("binary", 2000, (500,)),
    "pairs": Shape("regression", 10_000, (8, 8)),
    "cyrillic": Shape("multiclass", 8000, (40,), 5, "cyrillic"),
    "han": Shape("binary", 8000, (30,), script="han"),
    "labels": Shape("multilabel", 8000, (50,), 6),
    "6-targets": Shape("regression", 2500, (300,), 6),
    "30-targets": Shape("regression", 4888, (10, 150, 150), 30),
    "787-classes": Shape("multiclass", 1000, (40,), 787),
}
METRICS = {"binary": "auc", "multilabel": "auc", "multiclass": "accuracy", "regression": "mcrmse"}


def measure_subprocess(function):
    """Return the result of `function`, and the CPU and wall-clock seconds of the subprocesses that it waited for."""

    def read_clocks():
        return np.array([sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()])

    start = read_clocks()
    return function(), read_clocks() - start


def compare_with_expert(shape):
    """Return the table cells of one shape, and the speedups in CPU and wall-clock time."""
    command = [sys.executable, Path(__file__).with_name("sweep_expert.py"), "data", shape.task]
    environment = os.environ | build_thread_environment(1)
    _, expert_seconds = measure_subprocess(lambda: subprocess.check_call(command, env=environment))
    run, seconds = measure_subprocess(lambda: run_foldwise(".", "submit", "sweep", "--preset", "fast"))
    cells = [run["metric"]]
    for submission, times in (("data/expert.csv", expert_seconds), (run["submission"], seconds)):
        cells += [f"{foldwise.score('sweep', submission, 'solution.csv'):.4f}", "{:.1f} / {:.1f}".format(*times)]
    return cells, expert_seconds / seconds


def compare_with_estimate(shape):
    """Return the table cells of one shape, and the ratio of measured to estimated time."""
    workspace = Workspace.open(find_competition("sweep"), Options())
    specs, workload = workspace.build_plan(Options(preset="fast")).models, workspace.workload
    records, fold_count, rng = workspace.dataset.records, workspace.folds.fold_count, np.random.default_rng(0)
    rows = {OutOfFold(): rng.random((len(records), len(specs) - 1, workspace.dataset.task.output_count))}
    times = {"features": np.zeros(2)}  # (measured, estimated) seconds by step
    for spec in specs:
        for feature in (feature for feature in spec.model.get_lineage() if feature not in rows):
            started = time.process_time()
            rows[feature] = feature.fit_transform(*feature.get_inputs(records, rows.get))[1]
            times["features"] += time.process_time() - started, workload.estimate_feature_seconds(feature)
        inputs, started = tuple(map(rows.get, spec.model.get_input_features())), time.process_time()
        fit_fold(FoldJob("", spec.model, 0, ()), inputs, workspace.validation)
        estimate = spec.model.estimate_seconds(workload.get_fold_size(spec.model, len(specs) - 1))
        times[spec.name] = fold_count * np.array([time.process_time() - started, estimate])
    measured, estimated = sum(times.values())
    details = ", ".join(f"{name} {pair[0]:.1f} / {pair[1]:.1f}" for name, pair in times.items())
    return [details, f"{measured:.1f}", f"{estimated:.1f}"], [measured / estimated]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(SHAPES))
    parser.add_argument("--estimates", action="store_true")
    args, ratios = parser.parse_args(), []
    if args.estimates:
        import_lightgbm()  # so that the fit times exclude this import
        print_row("shape", "measured / estimated", "measured", "estimated", "ratio")
    else:
        seconds = "CPU / wall seconds"
        print_row("shape", "metric", "expert", seconds, "foldwise", seconds, "CPU speedup", "wall speedup")
    for name in args.only.split(","):
        with tempfile.TemporaryDirectory() as project, contextlib.chdir(project), threadpool_limits(1):
            write_competition(SHAPES[name], Path("data"))
            foldwise.new("sweep", "data", metric=METRICS[SHAPES[name].task])
            cells, shape_ratios = (compare_with_estimate if args.estimates else compare_with_expert)(SHAPES[name])
        ratios.append(shape_ratios)
        print_row(name, *cells, *(f"{ratio:.1f}" for ratio in shape_ratios))
    print("Median:", *(f"{ratio:.1f}" for ratio in np.median(ratios, axis=0)))


if __name__ == "__main__":
    main()
