"""Top-k search in sparse and dense indexes, within bounded memory."""

import math
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import ID_BIT_COUNT

BLOCK_CELL_COUNT = 2**24
TopK = tuple[Array, Array]  # indices padded with -1, and their scores, of shape (row_count, k) and best first


def select_top_k(scores: Any, k: int) -> TopK:
    """Return the columns and values of each row's `k` highest positive entries of the CSR matrix `scores`."""
    data, offsets, lengths = scores.data, scores.indptr, np.diff(scores.indptr)
    positions, long_rows = np.tile(np.arange(k), (len(lengths), 1)), np.flatnonzero(lengths > k)
    for row, start, end in zip(
        *(a.tolist() for a in (long_rows, offsets[long_rows], offsets[long_rows + 1])), strict=True
    ):
        positions[row] = data[start:end].argpartition(-k)[-k:]
    is_found = positions < lengths[:, None]
    entries = (positions + offsets[:-1, None])[is_found]
    ids, values = np.full(positions.shape, -1, dtype=np.int32), np.zeros(positions.shape, dtype=np.float32)
    ids[is_found], values[is_found] = scores.indices[entries], data[entries]
    return _sort_matches(ids, values)


def search_sparse(queries: Any, index: Any, k: int, posting_budget: float = math.inf, rescore: bool = False) -> TopK:
    """Return the top `k` of `queries @ index`. Both are CSR matrices, and `index` has a row per term.

    Args:
        posting_budget: The entries of `index` that a query may read. The most frequent terms are skipped to fit.
        rescore: Whether to add the skipped terms to the scores of the top `k`, which makes the scores exact.
    """
    is_searched, posting_counts = _select_rare_terms(queries, np.diff(index.indptr), posting_budget)
    searched, cell_counts = _select_entries(queries, is_searched), np.minimum(posting_counts, index.shape[1]) + k
    if rescore := rescore and not is_searched.all():
        skipped, documents = _select_entries(queries, ~is_searched), index.T.tocsr()
        cell_counts += k * np.diff(skipped.indptr)
    starts = np.flatnonzero(np.diff(np.cumsum(cell_counts) // (BLOCK_CELL_COUNT // 4), prepend=-1)).tolist()
    blocks = []
    for start, end in zip(starts, [*starts[1:], queries.shape[0]], strict=True):
        matches = select_top_k(searched[start:end] @ index, k)
        blocks.append(_add_term_scores(matches, skipped[start:end], documents) if rescore else matches)
    return _concatenate_blocks(blocks)


def _select_rare_terms(queries: Any, posting_counts: Array, posting_budget: float) -> tuple[Array, Array]:
    """Return a mask of the entries of `queries` to search, and each query's number of postings.

    The rarest term that the index has is always searched, and equally frequent terms are all kept or all skipped.
    """
    rows = np.repeat(np.arange(queries.shape[0]), np.diff(queries.indptr))
    counts = posting_counts[queries.indices].astype(np.int64)
    sorted_counts = np.sort(rows << ID_BIT_COUNT | counts) % (1 << ID_BIT_COUNT)
    totals = np.concatenate([[0], np.cumsum(sorted_counts)])
    preceding_counts = totals[:-1] - totals[queries.indptr[rows]]
    is_affordable = (preceding_counts == 0) | (preceding_counts + sorted_counts <= posting_budget)
    last_entries = queries.indptr[:-1] + np.bincount(rows[is_affordable], minlength=queries.shape[0]) - 1
    is_searched = counts <= sorted_counts[last_entries[rows]]
    return is_searched, np.bincount(rows, counts * is_searched, queries.shape[0]).astype(np.int64)


def _select_entries(matrix: Any, mask: Array) -> Any:
    offsets = np.concatenate([[0], np.cumsum(mask)])[matrix.indptr].astype(matrix.indptr.dtype)
    return type(matrix)((matrix.data[mask], matrix.indices[mask], offsets), shape=matrix.shape)


def _add_term_scores(matches: TopK, queries: Any, documents: Any) -> TopK:
    """Add `queries @ documents.T` to the scores of `matches`, and sort each row by the new scores."""
    if not queries.nnz:
        return matches
    ids, scores = matches
    term_counts = np.diff(queries.indptr)
    term_ids = np.repeat(ids, term_counts, axis=0)
    weights = np.asarray(documents[np.maximum(term_ids, 0).ravel(), np.repeat(queries.indices, ids.shape[1])])
    by_term = weights.reshape(term_ids.shape) * queries.data[:, None] * (term_ids >= 0)
    scores[term_counts > 0] += np.add.reduceat(by_term, queries.indptr[:-1][term_counts > 0])
    return _sort_matches(ids, scores)


def search_dense(queries: Array, index: Array, k: int) -> TopK:
    """Return the top `k` of `queries @ index.T`."""
    index, k, blocks = index.astype(np.float32, copy=False), min(k, len(index)), []
    block_row_count = max(1, BLOCK_CELL_COUNT // len(index))
    for start in range(0, len(queries), block_row_count):
        scores = queries[start : start + block_row_count].astype(np.float32) @ index.T
        ids = scores.argpartition(-k, axis=1)[:, -k:].astype(np.int32)
        blocks.append(_sort_matches(ids, np.take_along_axis(scores, ids, axis=1)))
    return _concatenate_blocks(blocks)


def _sort_matches(ids: Array, scores: Array) -> TopK:
    order = np.argsort(-scores, axis=1, kind="stable")
    ids, scores = np.take_along_axis(ids, order, axis=1), np.take_along_axis(scores, order, axis=1)
    return np.where(scores > 0, ids, -1), np.maximum(scores, 0)


def _concatenate_blocks(blocks: list[TopK]) -> TopK:
    return np.concatenate([ids for ids, _ in blocks]), np.concatenate([s for _, s in blocks], dtype=np.float16)
