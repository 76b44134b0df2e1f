"""Evaluates built-in metrics on lists of document indices, without a matrix of rows by documents."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.confusion import ConfusionMetric
from foldwise.tasks.metrics.ranking import RankingMetric


def can_score_documents(metric: Metric) -> bool:
    """Whether `score_documents` supports `metric`. Per-label averages are undefined for unseen documents."""
    if isinstance(metric.function, ConfusionMetric):
        return metric.function.average in ("samples", "micro", "subset")
    return isinstance(metric.function, RankingMetric)


def find_hits(relevant: Instances, predicted: Instances) -> Array:
    """Return a mask of the predicted documents that are relevant. A document counts once per row."""
    is_hit = np.zeros(len(predicted.ids), dtype=bool)
    matches = np.flatnonzero(np.isin(predicted.keys, relevant.keys))
    is_hit[matches[np.unique(predicted.keys[matches], return_index=True)[1]]] = True
    return is_hit


def score_documents(metric: Metric, relevant: Instances, predicted: Instances) -> float:
    """Return the metric of `predicted`, whose rows are in descending order of score."""
    function, is_hit = metric.function, find_hits(relevant, predicted)
    if isinstance(function, RankingMetric):
        hits_by_rank = Ragged(is_hit[:, None], predicted).to_padded(metric.top_k)
        return float(function.score_hits(hits_by_rank, relevant.lengths).mean())
    assert isinstance(function, ConfusionMetric)
    true_positives = np.bincount(predicted.row_indices, is_hit, minlength=len(predicted))
    false_positives, false_negatives = predicted.lengths - true_positives, relevant.lengths - true_positives
    is_exact = false_positives + false_negatives == 0
    if function.average == "subset":
        return float(is_exact.mean())
    counts = np.column_stack([np.zeros(len(predicted)), false_positives, false_negatives, true_positives])
    counts = counts.reshape(-1, 2, 2)
    if function.average == "micro":
        return float(function.score_binary_counts(counts.sum(axis=0)))
    return float(np.where(is_exact, 1, function.score_binary_counts(counts)).mean())  # two empty sets score 1
