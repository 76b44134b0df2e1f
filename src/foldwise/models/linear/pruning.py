"""Magnitude pruning of stored coefficients. With many classes, nearly all coefficients are close to zero."""

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.state import State

SAMPLE_NGRAM_COUNT = 3000


def prune_coefficients(coefficients: Array, count: int) -> State:
    """Return a state with about the `count` largest `coefficients`. At most `1.5 * count` are stored unpruned."""
    if coefficients.size <= 1.5 * count:
        return {"coefficients": coefficients}
    sample = np.abs(coefficients[sample_row_indices(len(coefficients), SAMPLE_NGRAM_COUNT)])
    threshold = np.quantile(sample, 1 - count / coefficients.size)
    indices = np.flatnonzero((coefficients > threshold) | (coefficients < -threshold))
    values = coefficients.ravel()[indices].astype(np.float16)
    return {"places": indices.astype(np.uint32), "values": values, "shape": list(coefficients.shape)}


def restore_coefficients(state: State) -> Array:
    """Return the dense coefficients of a state from `prune_coefficients`."""
    if "coefficients" in state:
        return np.asarray(state["coefficients"])
    coefficients = np.zeros(state["shape"], dtype=np.float32)
    coefficients.ravel()[state["places"]] = state["values"]
    return coefficients
