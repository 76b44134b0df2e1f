"""Inference for a fitted RBF-kernel SVM from NumPy arrays."""

from itertools import combinations
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.models.scikit import Arrays

BLOCK_ROW_COUNT = 1000


def export_kernel_svm(estimator: Any) -> Arrays:
    return {
        "vectors": estimator.support_vectors_,
        "duals": estimator.dual_coef_,
        "per_class": estimator.n_support_,
        "intercept": estimator.intercept_,
        "gamma": np.asarray(estimator._gamma),
    }


def compute_kernel_margins(arrays: Arrays, rows: Array) -> Array:
    """Return the output of scikit-learn's `decision_function`, or of `predict` for regression."""
    blocks = np.split(rows, range(BLOCK_ROW_COUNT, len(rows), BLOCK_ROW_COUNT))
    return np.vstack([_compute_block_margins(arrays, block) for block in blocks])


def _compute_block_margins(arrays: Arrays, rows: Array) -> Array:
    vectors, duals = arrays["vectors"], arrays["duals"]
    distances = (rows**2).sum(axis=1, keepdims=True) - 2 * rows @ vectors.T + (vectors**2).sum(axis=1)
    kernel = np.exp(-arrays["gamma"] * distances)
    if len(duals) == 1:
        return np.asarray(kernel @ duals.T + arrays["intercept"])

    # One-vs-one: each pair of classes has an SVM on the support vectors of both. Margins break tied votes.
    class_offsets = np.cumsum(arrays["per_class"])[:-1]
    class_blocks = zip(np.hsplit(kernel, class_offsets), np.hsplit(duals, class_offsets), strict=True)
    sums = [block @ weights.T for block, weights in class_blocks]
    votes, totals = np.zeros((2, len(rows), len(sums)))
    for (first, second), intercept in zip(combinations(range(len(sums)), 2), arrays["intercept"], strict=True):
        margin = sums[first][:, second - 1] + sums[second][:, first] + intercept
        votes[:, first] += margin >= 0
        votes[:, second] += margin < 0
        totals[:, first] += margin
        totals[:, second] -= margin
    return np.asarray(votes + totals / (3 * (np.abs(totals) + 1)))
