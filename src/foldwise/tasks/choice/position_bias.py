"""The position bias of the labels. Models have no position input, so the bias is fitted after blending."""

import numpy as np

from foldwise.core.arrays import Array

MAX_P_VALUE = 1e-3
ITERATION_COUNT = 10


def apply_position_bias(probabilities: Array, factors: Array) -> Array:
    """Multiply each class's column by its factor, and normalize the rows."""
    scaled = probabilities * factors.astype(probabilities.dtype)
    return np.asarray(scaled / np.maximum(scaled.sum(axis=1, keepdims=True), 1e-30))


def fit_position_bias(probabilities: Array, values: Array, option_count: int) -> Array:
    """Return a factor per class, by iterative scaling. Each is 1 unless a chi-squared test has p < MAX_P_VALUE.

    Args:
        probabilities: Out-of-fold scores of shape (row_count, class_count), with the options before the tie classes.
        values: The true class indices.
    """
    from scipy.special import chdtrc

    factors = np.ones(probabilities.shape[1])
    counts = np.bincount(values, minlength=len(factors)) + 1.0
    observed, expected = counts[:option_count], probabilities.sum(axis=0)[:option_count] + 1.0
    expected = expected * observed.sum() / expected.sum()
    if chdtrc(option_count - 1, ((observed - expected) ** 2 / expected).sum()) < MAX_P_VALUE:
        for _ in range(ITERATION_COUNT):
            factors *= counts / (apply_position_bias(probabilities, factors).sum(axis=0) + 1.0)
    return factors
