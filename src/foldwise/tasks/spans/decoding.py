"""Selects each row's span from its start and end probabilities, by minimum Bayes risk decoding."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Ragged

CANDIDATE_COUNT = 7  # the number of start tokens, and of end tokens, that are considered per row
BLOCK_ROW_COUNT = 100  # the overlaps of a block fit in the CPU cache
SHARPENING_EXPONENT = 2  # suppresses the improbable spans that independent start and end scores produce


def decode_spans(scores: Ragged) -> Array:
    """Return the first and last token of each row's span, with shape (row_count, 2).

    Among the pairs of the `CANDIDATE_COUNT` best starts and ends, the span has the highest expected Jaccard index.
    """
    tokens, probabilities = [], []
    for boundary_scores in scores.values.T:
        best = scores.instances.select_top_k(boundary_scores, CANDIDATE_COUNT)
        tokens.append(np.append(scores.instances.ids, -1)[best])  # index -1 pads the rows with too few tokens
        probabilities.append(np.append(boundary_scores, 0)[best])
    block_count = len(scores) // BLOCK_ROW_COUNT + 1
    blocks = zip(*(np.array_split(array, block_count) for array in (*tokens, *probabilities)), strict=True)
    return np.vstack([_select_best_spans(*block) for block in blocks])


def _select_best_spans(starts: Array, ends: Array, start_scores: Array, end_scores: Array) -> Array:
    """All arguments have shape (row_count, CANDIDATE_COUNT)."""
    starts, ends = np.repeat(starts, CANDIDATE_COUNT, axis=1), np.tile(ends, CANDIDATE_COUNT)
    is_valid = (starts >= 0) & (starts <= ends) & ((starts == 0) == (ends == 0))
    probabilities = np.repeat(start_scores, CANDIDATE_COUNT, axis=1) * np.tile(end_scores, CANDIDATE_COUNT) * is_valid
    first, stop = starts.astype(np.float32), ends.astype(np.float32) + 1
    overlaps = _compute_range_jaccard(first[:, :, None], stop[:, :, None], first[:, None], stop[:, None])
    expected = np.einsum("rij,rj->ri", overlaps, probabilities.astype(np.float32) ** SHARPENING_EXPONENT)
    best = np.where(is_valid, expected, -1).argmax(axis=1)[:, None]
    spans = np.hstack([np.take_along_axis(starts, best, 1), np.take_along_axis(ends, best, 1)])
    return np.sort(spans, axis=1).clip(0).astype(np.int64)  # every candidate end may precede every candidate start


def _compute_range_jaccard(first: Array, stop: Array, other_first: Array, other_stop: Array) -> Array:
    """Return the Jaccard index of half-open ranges. The large intermediate arrays are overwritten, not copied."""
    intersection = np.minimum(stop, other_stop)
    intersection -= np.maximum(first, other_first)
    np.maximum(intersection, 0, out=intersection)
    union = np.maximum(stop - first, 1) + np.maximum(other_stop - other_first, 1)
    union -= intersection
    return np.asarray(np.divide(intersection, union, out=intersection))
