"""Score against time on the real downloads, beside AutoGluon with the same limit and cores.

AutoGluon runs in another environment, whose interpreter --peer-python names. It gets the tables as foldwise reads
them: the joined table, without the columns that the test lacks. Scores are on the labelled third of the test rows.
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import build_parser, print_row, run_foldwise
from downloads import METRICS

from foldwise.core.options import Options
from foldwise.data.adapters import load_adapter
from foldwise.workflows.steps.workspace import Workspace

# The other data sets in METRICS have no test labels, or output formats that AutoGluon does not support.
COMPARED = ("patent-phrases", "pizza", "student-summaries", "learner-essays", "insults")
PEER_METRICS = {"pearson": "pearsonr", "auc": "roc_auc", "mcrmse": "root_mean_squared_error"}


def run_autogluon(name, python, seconds, project):
    """Return AutoGluon's submission path (None on failure) and its seconds, without the time to join the tables."""
    (competition,) = load_adapter(project / "competitions" / name)
    dataset = Workspace.open(competition, Options(), needs_test=True).dataset
    inputs, targets = list(competition.fields.names), competition.target_columns
    dataset.tables["train"].frame.select(inputs + targets).write_csv(project / "train.csv")
    dataset.tables["test"].frame.select(inputs).write_csv(project / "test.csv")
    job = {"targets": targets, "metric": PEER_METRICS[METRICS[name]], "seconds": seconds}
    (project / "job.json").write_text(json.dumps(job))

    started = time.perf_counter()
    peer = subprocess.run([python, Path(__file__).with_name("suite_peer.py").resolve()], cwd=project, check=False)
    elapsed_seconds = time.perf_counter() - started
    if peer.returncode:  # for example, if AutoGluon's feature generation exceeds `seconds`
        return None, elapsed_seconds
    predictions = pd.read_csv(project / "predictions.csv").set_axis(dataset.template.submission_format.columns, axis=1)
    predictions.insert(0, dataset.template.sample.columns[0], dataset.test_ids.to_list())
    predictions.to_csv(project / "autogluon.csv", index=False)
    return project / "autogluon.csv", elapsed_seconds


def compare_scores(name, directory, python, seconds, project):
    def format_result(submission, elapsed_seconds):
        if submission is None:
            return f"failed after {elapsed_seconds:.0f} s"
        score = run_foldwise(project, "score", name, submission, "--solution", directory / "solution_public.csv")[
            "score"
        ]
        return f"{score:.4f} in {elapsed_seconds:.0f} s"

    def run_with_budget(budget):
        started = time.perf_counter()
        run = run_foldwise(project, "submit", name, "--budget", f"{budget}s", "--runs", f"runs-{budget}")
        return format_result(run["submission"], time.perf_counter() - started)

    run_foldwise(project, "new", name, "--data", directory, "--metric", METRICS[name])
    return (
        name,
        METRICS[name],
        format_result(*run_autogluon(name, python, seconds, project)),
        run_with_budget(seconds // 5),
        run_with_budget(seconds),
    )


if __name__ == "__main__":
    arguments = build_parser(__doc__)
    arguments.add_argument("--peer-python", required=True)
    arguments.add_argument("--seconds", type=int, default=300)
    arguments.add_argument("--only", default=",".join(COMPARED))
    args = arguments.parse_args()
    print_row("data", "metric", "AutoGluon", "foldwise, a fifth of the limit", "foldwise")
    for name in args.only.split(","):
        with tempfile.TemporaryDirectory() as project:
            print_row(*compare_scores(name, args.data.resolve() / name, args.peer_python, args.seconds, Path(project)))
