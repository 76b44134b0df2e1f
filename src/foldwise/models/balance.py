"""Sample weights and resampling for class imbalance, applied to training rows only."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.tasks.target import Target

Resampling = Literal["none", "under", "over", "smote", "adasyn"]
SYNTHETIC_RESAMPLING = ("smote", "adasyn")


def compute_sample_weights(target: Target, is_balanced: bool) -> Array:
    """Return weights of shape (row_count,) with mean 1, so that regularization strength is unaffected.

    With `is_balanced`, all classes have the same total weight.
    """
    weights = np.ones(len(target)) if target.weights is None else target.weights
    if is_balanced:
        weights = weights / np.bincount(target.values, weights)[target.values]
    return np.asarray(weights / weights.mean(), dtype=np.float32)


def resample_rows(
    method: Resampling, inputs: tuple[Any, ...], target: Target, seed: int
) -> tuple[tuple[Any, ...], Target]:
    """Return `inputs` and `target` resampled to equal class sizes."""
    from imblearn.over_sampling import RandomOverSampler
    from imblearn.under_sampling import RandomUnderSampler

    counts = np.bincount(target.values)
    # Synthetic rows interpolate between two rows of a class, so a class with one row forces random oversampling.
    if method in SYNTHETIC_RESAMPLING and (neighbour_count := min(5, counts[counts > 0].min() - 1)):
        return _synthesize_rows(method, inputs, target, int(neighbour_count), seed)
    sampler = (RandomUnderSampler if method == "under" else RandomOverSampler)(random_state=seed)
    rows = sampler.fit_resample(np.arange(len(target))[:, None], target.values)[0][:, 0]
    return tuple(feature_rows[rows] for feature_rows in inputs), target[rows]


def _synthesize_rows(
    method: Resampling, inputs: tuple[Any, ...], target: Target, neighbour_count: int, seed: int
) -> tuple[tuple[Any, ...], Target]:
    from imblearn.over_sampling import ADASYN, SMOTE

    is_sparse = isinstance(inputs[0], TermMatrix)
    matrix = TermMatrix.concatenate_columns(inputs).to_csr() if is_sparse else inputs[0]
    smote = SMOTE(k_neighbors=neighbour_count, random_state=seed)
    sampler = smote if method == "smote" else ADASYN(n_neighbors=neighbour_count, random_state=seed)
    try:
        matrix, values = sampler.fit_resample(matrix, target.values)
    except (ValueError, RuntimeError):  # ADASYN rejects classes that are nearly balanced or perfectly separated
        matrix, values = smote.fit_resample(matrix, target.values)
    rows = TermMatrix.from_csr(matrix) if is_sparse else matrix
    groups = np.concatenate([target.groups, -1 - np.arange(len(values) - len(target))])
    weights = None if target.weights is None else np.pad(target.weights, (0, len(values) - len(target)), mode="mean")
    return (rows,), replace(target, values=values, groups=groups, soft=None, weights=weights)
