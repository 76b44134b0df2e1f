"""Each catalogue model's score and time on the first fold of its own data set, with default settings."""

import time
from dataclasses import replace

import joblib
import textbook
from common import GLOVE, build_parser, compute_feature_rows, create_pool, get_first_fold, open_workspace, print_row

from foldwise.models.base import take_rows
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.sparse import SparseModel
from foldwise.tasks.metrics.catalogue import METRICS

SPARSE_MODELS = [name for name, model in CATALOGUE.items() if isinstance(model, SparseModel)]


def measure_model(name, data):
    model, recipe = CATALOGUE[name], textbook.RECIPES.get(name)
    competition = recipe.competition if recipe else "quora"
    workspace = open_workspace(competition, data)
    model = model.bind_fields(workspace.dataset.records.fields)
    if recipe and competition in ("movie", "quora"):
        model = replace(model, vectors=(str(data / GLOVE),))
    (train, validation_rows), target, metric = (
        get_first_fold(workspace),
        workspace.validation.target,
        workspace.validation.metric,
    )
    inputs = tuple(compute_feature_rows(feature, workspace.dataset.records) for feature in model.get_input_features())
    started = time.perf_counter()
    scores = model.fit(take_rows(inputs, train), target[train], metric).predict(take_rows(inputs, validation_rows))
    seconds = time.perf_counter() - started
    # F1 needs a threshold; it is fitted on `validation_rows`, so the F1 score is slightly optimistic.
    y_pred = (
        target.task.decode_scores(target.task.fit_decision_rule(metric, target[validation_rows], scores), scores)
        if metric.name == "f1"
        else scores.argmax(1)
    )
    auc = target[validation_rows].compute_metric(METRICS["auc"], scores)
    return (
        f"`{name}`",
        competition,
        f"{target[validation_rows].compute_metric(metric, y_pred):.3f}",
        f"{auc:.3f}",
        f"{seconds:.1f}",
    )


if __name__ == "__main__":
    arguments = build_parser(__doc__)
    arguments.add_argument("--models", default=",".join([*SPARSE_MODELS, *textbook.RECIPES]))
    args = arguments.parse_args()
    print_row("model", "data", "score", "ROC AUC", "seconds")
    with create_pool(joblib.cpu_count(), 1) as workers:
        for future in [workers.submit(measure_model, name, args.data) for name in args.models.split(",")]:
            print_row(*future.result())
