"""Metrics computed from confusion matrices.

`counts` has shape (..., true_class_count, predicted_class_count), so that many thresholds are scored in one call.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.core.arrays import Array

Average = Literal["micro", "macro", "weighted", "samples", "subset"]


@dataclass(frozen=True)
class ConfusionMetric:
    """A metric function of class indices, or of multi-hot labels of shape (row_count, label_count).

    Attributes:
        score_counts: Scores the confusion matrix of a single-label task.
        average: How multi-hot labels are averaged, as in scikit-learn. `subset` requires a row's labels to all match.
        score_label_counts: Scores the 2x2 confusion matrix of one multi-hot label. The default is `score_counts`.
    """

    score_counts: Callable[[Array], Array]
    average: Average = "macro"
    score_label_counts: Callable[[Array], Array] | None = None

    def __call__(self, y_true: Array, y_pred: Array) -> float:
        if y_true.ndim == 1:
            class_count = max(y_true.max(), y_pred.max(), 1) + 1
            return float(self.score_counts(compute_confusion_matrix(y_true, y_pred, class_count)))
        if self.average == "subset":
            return float((y_true == y_pred).all(axis=1).mean())
        counts = _count_binary_outcomes(y_true, y_pred, axis=1 if self.average == "samples" else 0)
        if self.average == "micro":
            return float(self.score_binary_counts(counts.sum(axis=0)))
        weights = counts[:, 1].sum(axis=1) + 1e-12 if self.average == "weighted" else None
        return float(np.average(self.score_binary_counts(counts), weights=weights))

    def score_binary_counts(self, counts: Array) -> Array:
        return (self.score_label_counts or self.score_counts)(counts)


def compute_confusion_matrix(y_true: Array, y_pred: Array, class_count: int) -> Array:
    cells = y_true.astype(np.int64) * class_count + y_pred
    return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count).astype(np.float64)


def _count_binary_outcomes(y_true: Array, y_pred: Array, axis: int) -> Array:
    """Return a 2x2 confusion matrix per label if `axis` is 0, or per row if it is 1."""
    true_positives = np.count_nonzero(y_true * y_pred, axis=axis)
    false_negatives = np.count_nonzero(y_true, axis=axis) - true_positives
    false_positives = np.count_nonzero(y_pred, axis=axis) - true_positives
    true_negatives = y_true.shape[axis] - true_positives - false_negatives - false_positives
    counts = np.column_stack([true_negatives, false_positives, false_negatives, true_positives])
    return counts.reshape(-1, 2, 2).astype(np.float64)


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    return np.asarray(numerator / np.where(denominator == 0, np.inf, denominator))


def _get_true_positives(counts: Array) -> Array:
    return np.diagonal(counts, axis1=-2, axis2=-1)


def compute_precision(counts: Array) -> Array:
    return _divide_or_zero(_get_true_positives(counts), counts.sum(-2))


def compute_recall(counts: Array) -> Array:
    return _divide_or_zero(_get_true_positives(counts), counts.sum(-1))


def compute_accuracy(counts: Array) -> Array:
    return _divide_or_zero(_get_true_positives(counts).sum(-1), counts.sum((-2, -1)))


def compute_class_f_score(counts: Array, beta: float = 1) -> Array:
    """Return each class's F-beta score, in which recall counts `beta` times as much as precision."""
    return _divide_or_zero((1 + beta**2) * _get_true_positives(counts), beta**2 * counts.sum(-1) + counts.sum(-2))


def compute_binary_f_score(counts: Array, beta: float = 1) -> Array:
    return compute_class_f_score(counts, beta)[..., 1]


def compute_macro_f_score(counts: Array, beta: float = 1) -> Array:
    """Return the mean F-beta score of the classes that have a true or predicted row in `counts`."""
    class_count = (counts.sum(-1) + counts.sum(-2) > 0).sum(-1)
    return _divide_or_zero(compute_class_f_score(counts, beta).sum(-1), class_count)


def compute_weighted_f_score(counts: Array, beta: float = 1) -> Array:
    return _divide_or_zero((compute_class_f_score(counts, beta) * counts.sum(-1)).sum(-1), counts.sum((-2, -1)))


def compute_mcc(counts: Array) -> Array:
    true, predicted, total = counts.sum(-1), counts.sum(-2), counts.sum((-2, -1))
    covariance = _get_true_positives(counts).sum(-1) * total - (true * predicted).sum(-1)
    return _divide_or_zero(covariance, np.sqrt((total**2 - (true**2).sum(-1)) * (total**2 - (predicted**2).sum(-1))))


def compute_qwk(counts: Array) -> Array:
    """Quadratic weighted kappa."""
    classes = np.arange(counts.shape[-1])
    penalty = (classes[:, None] - classes) ** 2
    expected = (counts.sum(-1)[..., :, None] * counts.sum(-2)[..., None, :] * penalty).sum((-2, -1))
    observed = (counts * penalty).sum((-2, -1)) * counts.sum((-2, -1))
    return _divide_or_zero(expected - observed, expected)
