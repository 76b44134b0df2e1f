from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import toys
from scipy import stats
from simulation import BINARY, MULTICLASS, MULTILABEL, ORDINAL, REGRESSION, simulate_scores
from sklearn import metrics as reference

import foldwise
from foldwise.tasks.catalogue import infer_task_name
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.catalogue import resolve_metric


def compute_reference_map(label_sets, rankings):
    """Kaggle's definition, row by row."""
    rows = []
    for y_true, ranking in zip(label_sets, rankings, strict=True):
        ranks = [rank for rank, label in enumerate(ranking, 1) if label in y_true]
        total = sum(hits / rank for hits, rank in enumerate(ranks, 1))
        rows.append(total / min(len(y_true), len(ranking)) if len(y_true) else 0)
    return np.mean(rows)


def compute_reference_recall(label_sets, rankings):
    pairs = zip(map(set, label_sets), map(set, rankings), strict=True)
    return np.mean([len(labels & ranking) / len(labels) if labels else 0 for labels, ranking in pairs])


def average_over_columns(correlation):
    return lambda y_true, y_pred: np.mean([correlation(*pair)[0] for pair in zip(y_true.T, y_pred.T, strict=True)])


@pytest.mark.parametrize(
    ("name", "task", "expected"),
    [
        ("accuracy", MULTICLASS, reference.accuracy_score),
        ("f1", BINARY, reference.f1_score),
        ("f1", MULTILABEL, partial(reference.f1_score, average="micro")),
        *(
            (f"{average}_f1", task, partial(reference.f1_score, average=average))
            for average in ("micro", "macro", "weighted")
            for task in (BINARY, MULTICLASS, MULTILABEL)
        ),
        ("f2", BINARY, partial(reference.fbeta_score, beta=2)),
        ("f0.5", BINARY, partial(reference.fbeta_score, beta=0.5)),
        ("f2", MULTILABEL, partial(reference.fbeta_score, beta=2, average="samples", zero_division=0)),
        ("micro_f5", MULTILABEL, partial(reference.fbeta_score, beta=5, average="micro")),
        ("macro_f2", MULTILABEL, partial(reference.fbeta_score, beta=2, average="macro")),
        ("macro_f0.5", MULTICLASS, partial(reference.fbeta_score, beta=0.5, average="macro")),
        ("weighted_f2", MULTICLASS, partial(reference.fbeta_score, beta=2, average="weighted")),
        ("recall@2", MULTICLASS, lambda y_true, ranking: compute_reference_recall(y_true[:, None], ranking)),
        (
            "recall@2",
            MULTILABEL,
            lambda y_true, ranking: compute_reference_recall(map(np.flatnonzero, y_true), ranking),
        ),
        ("mcc", MULTICLASS, reference.matthews_corrcoef),
        ("qwk", MULTICLASS, partial(reference.cohen_kappa_score, weights="quadratic")),
        ("log_loss", MULTICLASS, reference.log_loss),
        ("log_loss", BINARY, reference.log_loss),
        ("auc", BINARY, lambda y_true, scores: reference.roc_auc_score(y_true, scores[:, 1])),
        ("auc", MULTILABEL, reference.roc_auc_score),
        ("auc", MULTICLASS, partial(reference.roc_auc_score, multi_class="ovr")),
        ("accuracy", MULTILABEL, reference.accuracy_score),
        ("samples_f1", MULTILABEL, partial(reference.f1_score, average="samples", zero_division=0)),
        ("jaccard", MULTILABEL, partial(reference.jaccard_score, average="samples", zero_division=0)),
        ("qwk", ORDINAL, partial(reference.cohen_kappa_score, weights="quadratic")),
        ("map@2", MULTICLASS, lambda y_true, ranking: compute_reference_map([[label] for label in y_true], ranking)),
        ("map@2", MULTILABEL, lambda y_true, ranking: compute_reference_map(map(np.flatnonzero, y_true), ranking)),
        ("mae", REGRESSION, reference.mean_absolute_error),
        ("r2", REGRESSION, reference.r2_score),
        ("rmsle", REGRESSION, reference.root_mean_squared_log_error),
        ("pearson", REGRESSION, average_over_columns(stats.pearsonr)),
        ("spearman", REGRESSION, average_over_columns(stats.spearmanr)),
        ("mcrmse", REGRESSION, reference.root_mean_squared_error),
        ("rmse", REGRESSION, reference.root_mean_squared_error),
    ],
)
def test_metrics_match_reference_implementations(name, task, expected):
    target, (scores, *_) = simulate_scores(task)
    y_pred = task.decode_scores(task.fit_decision_rule(resolve_metric(name), target, scores), scores)
    assert target.compute_metric(resolve_metric(name), y_pred) == pytest.approx(
        expected(target.values, y_pred), abs=1e-5
    )


def test_direction_of_a_metric_function_is_inferred():
    assert resolve_metric(reference.balanced_accuracy_score).greater_is_better
    assert not resolve_metric(reference.zero_one_loss).greater_is_better


@pytest.mark.parametrize(
    ("alias", "name"),
    [
        ("ROC AUC", "auc"),
        ("roc_auc_score", "auc"),
        ("LogLoss", "log_loss"),
        ("F1-macro", "macro_f1"),
        ("MAP@5", "map@5"),
        ("map3", "map@3"),
        ("R^2", "r2"),
        ("Pearson correlation", "pearson"),
        ("quadratic weighted kappa", "qwk"),
        ("Mean F-Score", "samples_f1"),
        ("RMSLE", "rmsle"),
        ("F1", "f1"),
        ("f1_score", "f1"),
        ("F1-micro", "micro_f1"),
        ("Micro-averaged F1 score", "micro_f1"),
        ("f1_samples", "samples_f1"),
        ("mean F1", "samples_f1"),
        ("F2 score", "f2"),
        ("F0.5", "f0.5"),
        ("f05", "f0.5"),
        ("F1.5", "f1.5"),
        ("f10", "f10"),
        ("F-beta 5", "f5"),
        ("Mean F2", "samples_f2"),
        ("Recall@25", "recall@25"),
        ("recall_at_5", "recall@5"),
    ],
)
def test_aliases_resolve(alias, name):
    assert resolve_metric(alias).name == name


@pytest.mark.parametrize(
    ("function", "task"),
    [
        (reference.mean_absolute_error, "regression"),
        (lambda y_true, y_pred: stats.spearmanr(y_true, y_pred)[0], "regression"),
        (reference.balanced_accuracy_score, "multiclass"),
        (lambda y_true, y_pred: np.mean(y_true == y_pred), "multiclass"),
    ],
)
def test_regression_metric_function_makes_integer_labels_a_regression_task(function, task):
    assert infer_task_name(LabelColumns([pl.Series("grade", list("12345"))], "file"), resolve_metric(function)) == task


@pytest.mark.parametrize("name", ["f0", "recall@0", "fbeta"])
def test_metric_with_an_invalid_parameter_is_unknown(name):
    with pytest.raises(foldwise.UsageError, match=name):
        resolve_metric(name)


def score_probabilities(train, target, solution, submission):
    competition = foldwise.from_frames(train, text="text", target=target, metric="log_loss")
    return foldwise.score(competition, pd.DataFrame({"id": [1], **submission}), pd.DataFrame({"id": [1], **solution}))


@pytest.mark.parametrize(
    ("submission", "probability"),
    [
        ({"red": 0.9, "green": 0.9, "blue": 0.9}, 1 / 3),
        ({"red": 6, "green": 3, "blue": 1}, 0.6),
        ({"red": 0, "green": 0, "blue": 0}, 1 / 3),
        ({"red": 0, "green": 0.5, "blue": 0}, 1e-15),
        ({"red": 0.2, "green": 0.1, "blue": 0.1, "unseen": 0.4}, 0.25),
    ],
)
def test_submitted_class_probabilities_are_divided_by_their_row_sum(submission, probability):
    score = score_probabilities(toys.make_frame("multiclass"), "label", {"label": "red"}, submission)
    assert score == pytest.approx(-np.log(probability))


@pytest.mark.parametrize(("submission", "probability"), [({"0": 0.9, "1": 0.9}, 0.5), ({"label": 3}, 1)])
def test_binary_probabilities_cannot_exceed_one(submission, probability):
    assert score_probabilities(toys.make_frame(), "label", {"label": 1}, submission) == pytest.approx(
        -np.log(probability)
    )


def test_multitarget_probabilities_are_normalized_per_target():
    train = toys.make_frame("multitarget")
    submission = {f"{name}_{value}": 0.9 for name in ("label", "tone") for value in train[name].unique()}
    score = score_probabilities(train, ["label", "tone"], {"label": "red", "tone": "warm"}, submission)
    assert score == pytest.approx(np.mean(np.log(train[["label", "tone"]].nunique())))
