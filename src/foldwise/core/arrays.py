"""The array type, and array operations that several packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def sample_row_indices(row_count: int, max_row_count: int, seed: int = 0) -> Array:
    """Return all row indices, or a sorted random sample of `max_row_count` of them."""
    if row_count <= max_row_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_row_count, replace=False))


def concatenate_ranges(starts: Array, lengths: Array) -> Array:
    """Return the concatenation of `range(start, start + length)` over all pairs of `starts` and `lengths`."""
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def encode_one_hot(indices: Array, class_count: int) -> Array:
    """Return a float32 matrix of shape (len(indices), class_count)."""
    matrix = np.zeros((len(indices), class_count), dtype=np.float32)
    matrix[np.arange(len(indices)), indices] = 1
    return matrix


def normalize_vectors(vectors: Array) -> Array:
    """Return float32 `vectors` with unit norm along the last axis. Zero vectors are unchanged."""
    vectors = vectors.astype(np.float32, copy=False)
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))
