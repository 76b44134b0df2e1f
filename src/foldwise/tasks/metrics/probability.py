"""Log loss and ROC AUC without scikit-learn's input validation, which would slow the searches that call them."""

import numpy as np

from foldwise.core.arrays import Array

MIN_PROBABILITY = 1e-15  # Kaggle's log loss clips probabilities to the same minimum


def compute_log_loss(y_true: Array, y_prob: Array) -> float:
    """`y_true` holds class indices, or has the shape of `y_prob` and holds 0/1 or soft labels."""
    if y_true.shape != y_prob.shape:
        return float(-compute_clipped_log(y_prob[np.arange(len(y_true)), y_true]).mean())
    return float(-(y_true * compute_clipped_log(y_prob) + (1 - y_true) * compute_clipped_log(1 - y_prob)).mean())


def compute_clipped_log(probabilities: Array) -> Array:
    return np.log(probabilities.astype(np.float64).clip(MIN_PROBABILITY, 1))


def divide_by_row_sums(probabilities: Array) -> Array:
    """Rescale submitted class probabilities as Kaggle does before scoring. A row of zeros becomes uniform."""
    positive = np.maximum(probabilities, 0) + (probabilities <= 0).all(axis=1, keepdims=True)
    return np.asarray(positive / positive.sum(axis=1, keepdims=True))


def compute_roc_auc(y_true: Array, y_score: Array) -> float:
    """For a 2-D `y_score`, return the mean over the columns that have both positive and negative rows."""
    if y_score.ndim == 2:
        true_columns = y_true.T if y_true.ndim == 2 else y_true == np.arange(y_score.shape[1])[:, None]
        pairs = zip(true_columns, y_score.T, strict=True)
        areas = [compute_roc_auc(labels, scores) for labels, scores in pairs if 0 < labels.sum() < len(labels)]
        return float(np.mean(areas or [0.5]))
    negatives, positives = np.sort(y_score[y_true == 0]), np.sort(y_score[y_true == 1])
    if not len(negatives) or not len(positives):
        return 0.5
    doubled_ranks = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(doubled_ranks.mean() / (2 * len(negatives)))
