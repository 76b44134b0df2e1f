"""The scores that the networks' source notebooks report, beside foldwise's under each notebook's own split.

Models have their default settings, apart from what a notebook's experiment varies. The notebooks' word vectors have 100
or 300 dimensions, and the Quora files may be a sample of the competition's.
"""

import time
from dataclasses import dataclass, field, replace

import numpy as np
from common import GLOVE, build_parser, compute_feature_rows, open_workspace, print_row

from foldwise.models.base import take_rows
from foldwise.models.catalogue import CATALOGUE
from foldwise.tasks.metrics.catalogue import METRICS

MOVIE_NETWORKS = ("lstm", "bilstm", "cnn", "lstm_cnn", "bilstm_cnn")
FIRST_SIZE = {"filters": (32,), "dense": 10, "epochs": 2}


@dataclass(frozen=True)
class Experiment:
    competition: str
    models: tuple[str, ...]  # several are combined by majority vote
    split: str
    reported: str
    settings: dict = field(default_factory=dict)
    metric: str = "accuracy"


EXPERIMENTS = {
    **{
        name: Experiment("movie", (name,), "random 20%", "0.67-0.68", {"embedding": "frozen"})
        for name in MOVIE_NETWORKS
    },
    "vote": Experiment("movie", MOVIE_NETWORKS, "random 20%", "0.69", {"embedding": "frozen"}),
    "cnn_gru": Experiment("quora", ("cnn_gru",), "first 10%", "0.94", {"embedding": "frozen"}, "auc"),
    **{
        f"cnn_flat_{embedding}": Experiment(
            "polarity", ("cnn_flat",), "fold 9", score, FIRST_SIZE | {"embedding": embedding}
        )
        for embedding, score in (("learned", "0.86"), ("tuned", "0.845"), ("frozen", "0.75"))
    },
    "cnn_flat": Experiment("polarity", ("cnn_flat",), "fold 9", "over 0.87"),
    **{f"cnn_flat_{fold}": Experiment("polarity", ("cnn_flat",), f"fold {fold}", "") for fold in range(9)},
}


def build_validation_mask(split, workspace):
    """The `random 20%` split leaks on the movie data: phrases of one sentence are in both training and validation."""
    row_count = workspace.dataset.train_row_count
    if split == "random 20%":
        return np.random.default_rng(0).permutation(row_count) < 0.2 * row_count
    if split == "first 10%":
        return np.arange(row_count) < 0.1 * row_count
    return workspace.folds.assignment == int(split.removeprefix("fold "))


def fit_and_predict(name, experiment, workspace, is_validation, vectors):
    records, target = workspace.dataset.records, workspace.validation.target
    has_vectors = experiment.settings.get("embedding") in ("frozen", "tuned")
    settings = experiment.settings | ({"vectors": (str(vectors),)} if has_vectors else {})
    model = replace(CATALOGUE[name], **settings).bind_fields(records.fields)
    inputs = tuple(compute_feature_rows(feature, records) for feature in model.get_input_features())
    train, validation = np.flatnonzero(~is_validation), np.flatnonzero(is_validation)
    model.fit(take_rows(inputs, train), target[train], workspace.validation.metric)
    return model.predict(take_rows(inputs, validation))


def compute_score(metric_name, target, model_scores):
    """Return the ROC AUC of the mean of `model_scores`, or the accuracy of their vote, with ties broken by the mean."""
    mean_scores = np.mean(model_scores, axis=0)
    if metric_name == "auc":
        return target.compute_metric(METRICS["auc"], mean_scores)
    votes = sum(np.eye(target.output_count)[scores.argmax(axis=1)] for scores in model_scores)
    return np.mean((votes + mean_scores / 2).argmax(axis=1) == target.values)


def main():
    parser = build_parser(__doc__)
    parser.add_argument("--only", default=",".join(EXPERIMENTS), help="cnn_flat and cnn_flat_0 to 8 are the ten folds")
    parser.add_argument("--vectors", help="a file of word vectors; by default 50-dimensional GloVe")
    args, workspaces, predictions = parser.parse_args(), {}, {}
    print_row("experiment", "data", "split", "metric", "reported", "foldwise", "CPU seconds")
    for label in args.only.split(","):
        experiment, started = EXPERIMENTS[label], time.process_time()
        if experiment.competition not in workspaces:
            workspaces[experiment.competition] = open_workspace(experiment.competition, args.data)
        workspace = workspaces[experiment.competition]
        is_validation = build_validation_mask(experiment.split, workspace)
        keys = [(name, experiment.split, repr(experiment.settings)) for name in experiment.models]
        for key in (key for key in keys if key not in predictions):
            predictions[key] = fit_and_predict(
                key[0], experiment, workspace, is_validation, args.vectors or args.data / GLOVE
            )
        target = workspace.validation.target[np.flatnonzero(is_validation)]
        score = compute_score(experiment.metric, target, [predictions[key] for key in keys])
        cells = (experiment.competition, experiment.split, experiment.metric, experiment.reported)
        print_row(label, *cells, f"{score:.3f}", f"{time.process_time() - started:.0f}")


if __name__ == "__main__":
    main()
