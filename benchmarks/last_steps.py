"""The score gain of --all-rows, --pseudo, --extra and --seeds. No test label is read.

The training rows are split into four folds: two for training, one as the extra file, and one as the test set.
"""

import contextlib
import logging
import tempfile
from dataclasses import replace

from common import build_parser, print_row
from downloads import METRICS

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.workflows.steps.workspace import Workspace

DEFAULT_DATASETS = ("patent-phrases", "pizza", "learner-essays", "insults", "disaster-tweets")
STEPS = {
    "plain": {},
    "all-rows": {"all_rows": True},
    "pseudo": {"pseudo": True},
    "extra": {"extra": "extra.csv"},
    "seeds": {"seeds": 3},
}


def measure_steps(name, data, plan, steps):
    foldwise.new(name, data / name, metric=METRICS[name])
    full_competition = find_competition(name)
    workspace = Workspace.open(full_competition, Options(folds=4))
    frame, folds = workspace.dataset.tables["train"].frame, workspace.folds.assignment
    train, extra, solution = frame.filter(folds >= 2), frame.filter(folds == 1), frame.filter(folds == 0)
    extra.write_csv("extra.csv")
    tables = {"train": train, "test": solution.drop(full_competition.target_columns)}
    competition = replace(full_competition, read=lambda directory: tables)
    for options in map(STEPS.get, steps):
        if options.get("pseudo") and not workspace.dataset.task.supports_pseudo_labels:
            yield ""
        else:
            run = foldwise.submit(competition, **plan, **options)
            yield f"{foldwise.score(competition, run.submission, solution):.4f}"


if __name__ == "__main__":
    arguments = build_parser(__doc__)
    arguments.add_argument("--models", help="instead of the fast preset, which has no deep model to seed")
    arguments.add_argument("--only", default=",".join(DEFAULT_DATASETS))
    arguments.add_argument("--steps", default="plain,all-rows,pseudo,extra", help=f"of {', '.join(STEPS)}")
    args = arguments.parse_args()
    data, plan = args.data.resolve(), {"models": args.models} if args.models else {"preset": "fast"}
    steps = args.steps.split(",")
    logging.disable(logging.INFO)
    print_row("data", "metric", *steps)
    for name in args.only.split(","):
        with tempfile.TemporaryDirectory() as project, contextlib.chdir(project):
            print_row(name, METRICS[name], *measure_steps(name, data, plan, steps))
