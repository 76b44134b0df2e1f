"""Measures whether rows that share a value also share their labels, which leaks the labels across a random split."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.tasks.target import Target

MAX_OUTPUT_COUNT = 16
MIN_EXPLAINED_VARIANCE = 0.02
MIN_Z_SCORE = 3.5


@dataclass(frozen=True)
class LabelVariance:
    """A one-way analysis of variance of the training labels."""

    residuals: Array  # centered encodings of the labels, shape (output_count, row_count)

    @classmethod
    def from_target(cls, target: Target) -> Self:
        """Encode numeric label columns by their ranks, and any other labels by their most frequent strata."""
        values = target.values
        if isinstance(values, np.ndarray) and values.ndim == 2 and values.dtype.kind in "biuf":
            varied = np.argsort(-values.std(axis=0), kind="stable")[:MAX_OUTPUT_COUNT]
            encoded = np.stack([pl.Series(values[:, index]).rank().to_numpy() / len(values) for index in varied])
        else:
            strata = target.task.compute_strata(values)
            encoded = strata == np.argsort(-np.bincount(strata), kind="stable")[:MAX_OUTPUT_COUNT, None]
        return cls((encoded - encoded.mean(axis=1, keepdims=True)).astype(np.float32))

    def remove_effect(self, group_ids: Array) -> Self:
        """Return the analysis of `residuals` minus their mean within each of `group_ids`."""
        return type(self)(self.residuals - self._compute_group_means(group_ids)[:, group_ids].astype(np.float32))

    def measure_leakage(self, group_ids: Array) -> float:
        """Return the intraclass correlation of the labels within `group_ids`.

        The result is 0 unless the correlation reaches `MIN_EXPLAINED_VARIANCE` and its z-score exceeds `MIN_Z_SCORE`.
        """
        sizes = np.bincount(group_ids)
        row_count, group_count = len(group_ids), np.count_nonzero(sizes)
        total = float(np.square(self.residuals).sum(dtype=np.float64))
        if not 1 < group_count < row_count or total == 0:
            return 0.0
        between = float((self._compute_group_means(group_ids) ** 2 @ sizes).sum())
        within_variance = max(total - between, 1e-9 * total) / (row_count - group_count)
        # Paulson's normal approximation of the F distribution.
        root = (between / (group_count - 1) / within_variance) ** (1 / 3)
        first, second = 2 / 9 / (group_count - 1), 2 / 9 / (row_count - group_count)
        z_score = ((1 - second) * root - (1 - first)) / (first + second * root**2) ** 0.5
        correlation = 1 - within_variance / (total / (row_count - 1))
        return float(correlation) if z_score > MIN_Z_SCORE and correlation >= MIN_EXPLAINED_VARIANCE else 0.0

    def _compute_group_means(self, group_ids: Array) -> Array:
        return np.stack([np.bincount(group_ids, row) for row in self.residuals]) / np.maximum(np.bincount(group_ids), 1)


def compute_quantile_bins(values: Array, bin_count: int) -> Array:
    """Return each value's quantile bin. Equal values share a bin, and so do NaNs."""
    edges = np.nanquantile(values, np.linspace(0, 1, bin_count + 1)[1:])
    return np.searchsorted(edges, values)
