"""Metrics of a ranking: each row's top K distinct label indices, best first, padded with -1."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.core.arrays import Array


@dataclass(frozen=True)
class RankingMetric:
    """A metric function of class indices or multi-hot labels, and a ranking.

    Attributes:
        score_hits: Returns a score per row from `is_hit`, of shape (row_count, K), and each row's number of
            relevant labels. A task whose labels have another form calls `score_hits` directly.
    """

    score_hits: Callable[[Array, Array], Array]

    def __call__(self, y_true: Array, ranking: Array) -> float:
        if y_true.ndim == 1:
            return float(self.score_hits(ranking == y_true[:, None], np.ones(len(y_true))).mean())
        is_hit = (np.take_along_axis(y_true, ranking, axis=1) == 1) & (ranking >= 0)
        return float(self.score_hits(is_hit, y_true.sum(axis=1)).mean())


def compute_average_precision(is_hit: Array, relevant_counts: Array) -> Array:
    precisions = np.where(is_hit, np.cumsum(is_hit, axis=1) / np.arange(1, is_hit.shape[1] + 1), 0)
    return np.asarray(precisions.sum(axis=1) / np.clip(relevant_counts, 1, is_hit.shape[1]))


def compute_reciprocal_rank(is_hit: Array, relevant_counts: Array) -> Array:
    return np.asarray((is_hit / np.arange(1, is_hit.shape[1] + 1)).max(axis=1))


def compute_ndcg(is_hit: Array, relevant_counts: Array) -> Array:
    """Return each row's NDCG with binary relevance: every relevant label has the same gain."""
    discounts = 1 / np.log2(np.arange(2, is_hit.shape[1] + 2))
    ideal_gains = np.cumsum(discounts)[np.clip(relevant_counts, 1, len(discounts)).astype(int) - 1]
    return np.asarray(is_hit @ discounts / ideal_gains)


def compute_top_k_recall(is_hit: Array, relevant_counts: Array) -> Array:
    """A row without relevant labels scores 0."""
    return np.asarray(is_hit.sum(axis=1) / np.maximum(relevant_counts, 1))
