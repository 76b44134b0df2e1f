"""Decides whether near-duplicate texts must share a fold, from the near-duplicate rates of test and training rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.data.dataset import Dataset
from foldwise.data.validation.folds import hash_keys
from foldwise.data.validation.near_duplicates import MIN_SIMILARITY, SimilarPairs

SIMILARITIES = (0.9, 0.75, MIN_SIMILARITY)
ASSUMED_SIMILARITIES = (0.9, 0.75)  # used without test rows, where `MIN_SIMILARITY` is too permissive
SCREENING_WORD_COUNT = 150_000
MIN_SCREENING_FRACTION = 0.1
MIN_SCREENING_ROW_COUNT = 1000
MIN_EXCESS_RATE = 0.04
MIN_Z_SCORE = 3.5
MAX_CLUSTER_FRACTION = 1 / 3


@dataclass(frozen=True)
class DuplicateRates:
    """The fractions of rows with a near-duplicate among the training rows."""

    similarity: float
    train_rate: float  # counts only near-duplicates in a different group, which the folds could separate
    test_rate: float

    @property
    def excess_rate(self) -> float:
        return self.train_rate - self.test_rate

    @property
    def cluster_fraction(self) -> float:
        """The fraction of the clusters that stay in one fold, rounded so that similar test files give equal folds."""
        fraction = self.excess_rate / self.train_rate
        return 1.0 if fraction >= 0.8 else round(4 * fraction) / 4


def measure_excess_duplicates(dataset: Dataset, has_real_test: bool) -> DuplicateRates | None:
    """Return the rates at the highest similarity with a near-maximal `excess_rate`, or None if none is significant.

    A sample of `sample_size` rows is measured first, and all rows only if the sample has a significant `excess_rate`.
    Without `has_real_test`, the test rows are assumed to have no near-duplicates in training.
    """
    train_row_count, test_row_count = dataset.train_row_count, dataset.test_row_count if has_real_test else 0
    sample_size = max(
        SCREENING_WORD_COUNT / dataset.words_per_row, MIN_SCREENING_FRACTION * train_row_count, MIN_SCREENING_ROW_COUNT
    )
    rates = None
    for row_count in sorted({min(int(sample_size), train_row_count), train_row_count}):
        train_rows = sample_row_indices(train_row_count, row_count)
        test_rows = train_row_count + sample_row_indices(test_row_count, row_count // 2 + 500)
        if (rates := _measure_duplicate_rates(dataset, train_rows, test_rows)) is None:
            return None
    return rates if rates and rates.cluster_fraction else None


def find_duplicate_clusters(dataset: Dataset, similarity: float, cluster_fraction: float) -> Array:
    """Return each training row's cluster id. `cluster_fraction` of the clusters are kept; other rows get unique ids."""
    rows = np.arange(dataset.train_row_count)
    clusters = SimilarPairs.from_texts(get_compared_texts(dataset, rows)).find_clusters(similarity)
    is_kept = hash_keys(clusters, seed=0) % 4 < 4 * cluster_fraction
    return np.where(is_kept, clusters, len(rows) + rows)


def get_compared_texts(dataset: Dataset, rows: Array) -> pl.Series:
    """Return the texts of `rows` as one string each, without the prompts that many rows share."""
    return dataset.records[rows].join_texts(dataset.input_fields.varied_texts)


def _measure_duplicate_rates(dataset: Dataset, train_rows: Array, test_rows: Array) -> DuplicateRates | None:
    row_count, group_ids = len(train_rows), dataset.target.groups[train_rows]
    pairs = SimilarPairs.from_texts(get_compared_texts(dataset, np.concatenate([train_rows, test_rows])), row_count)
    # `MIN_EXCESS_RATE` is scaled by the sampling fraction, the probability that a row's near-duplicate is sampled.
    min_excess_rate = MIN_EXCESS_RATE * row_count / dataset.train_row_count
    significant = []
    for similarity in SIMILARITIES if len(test_rows) else ASSUMED_SIMILARITIES:
        train_clusters, test_clusters = np.split(pairs.find_clusters(similarity), [row_count])
        sizes = np.bincount(train_clusters, minlength=pairs.row_count)
        any_group = np.empty(pairs.row_count, dtype=group_ids.dtype)
        any_group[train_clusters] = group_ids
        is_separable = np.isin(train_clusters, train_clusters[any_group[train_clusters] != group_ids])
        test_rate = np.count_nonzero(sizes[test_clusters]) / max(len(test_rows), 1)
        rates = DuplicateRates(similarity, float(is_separable.mean()), float(test_rate))
        pooled = np.average([rates.train_rate, rates.test_rate], weights=[row_count, len(test_rows)])
        variance = pooled * (1 - pooled) * (2 / row_count + 1 / (len(test_rows) or row_count))
        is_significant = rates.excess_rate > max(min_excess_rate, MIN_Z_SCORE * variance**0.5)
        if is_significant and sizes.max() <= MAX_CLUSTER_FRACTION * row_count:
            significant.append(rates)
    largest_excess = max((rates.excess_rate for rates in significant), default=0)
    return next((rates for rates in significant if rates.excess_rate >= 0.95 * largest_excess), None)
