"""The Gram matrix of the training rows' n-grams, computed once for all folds, outputs and penalties."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.machine import map_in_threads
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.sparse.term_matrix import TermMatrix

MAX_ROW_COUNT = 8000  # a float32 Gram matrix of this size takes 256 MB
DENSE_COLUMN_FRACTION = 0.05  # columns that are nonzero in more than this fraction of the rows use BLAS
# Test rows are also reference rows if `row_count**2 * entries_per_row` is at most this value.
MAX_TEST_ROW_WORK = 4e9
BLOCK_SIZE = 800  # rows or columns per product, to bound memory use


@dataclass(frozen=True)
class GramRows:
    """The input of a dual model: rows represented by their inner products with the reference rows.

    Attributes:
        reference: the reference rows, of shape (reference_count, ngram_count).
        gram: `reference @ reference.T`, of shape (reference_count, reference_count), or empty after `transform`.
        indices: each row's index among the reference rows, or -1, of shape (row_count,).
    """

    reference: TermMatrix
    gram: Array
    indices: Array

    def to_state(self) -> State:
        return self.reference.to_state() | {"gram": self.gram, "row_indices": self.indices}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(TermMatrix.from_state(state), state["gram"], state["row_indices"])

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, indices=self.indices[rows])

    @property
    def is_precomputed(self) -> bool:
        """Whether every row is a reference row."""
        return bool((self.indices >= 0).all())

    def multiply_kernel(self, terms: TermMatrix, dual_coefficients: Array) -> Array:
        """Return `terms @ reference.T @ dual_coefficients`, where `terms` holds the n-grams of these rows."""
        if self.is_precomputed:
            return np.asarray(self.gram[self.indices] @ dual_coefficients)
        if len(terms) < dual_coefficients.shape[1]:
            kernel = _compute_kernel_product(self.reference, terms, np.eye(len(terms), dtype=np.float32))
            return np.asarray(kernel.T @ dual_coefficients)
        return _compute_kernel_product(terms, self.reference, dual_coefficients)


def _compute_kernel_product(first: TermMatrix, second: TermMatrix, values: Array) -> Array:
    """Return `first @ second.T @ values`, 32 columns at a time, as the intermediate result has a row per n-gram."""
    blocks = np.split(values, range(32, values.shape[1], 32), axis=1)
    return np.hstack([first @ second.multiply_transposed(block) for block in blocks])


@dataclass(frozen=True)
class GramMatrix(Feature):
    """`GramRows` for the concatenated `ngrams`.

    The reference rows are the training rows, plus the test rows if `MAX_ROW_COUNT` and `MAX_TEST_ROW_WORK` allow.
    With more than `MAX_ROW_COUNT` training rows, there are no reference rows.
    """

    ngrams: tuple[Feature, ...]

    def get_field_names(self) -> tuple[str, ...]:
        """Return the fields of the first n-gram source, so that `fit_transform` gets `records.train_row_count`."""
        return self.ngrams[0].get_lineage()[0].get_field_names()

    def get_sources(self) -> tuple[Feature, ...]:
        return self.ngrams

    def fit_transform(self, records: Records, *blocks: TermMatrix) -> tuple[State, GramRows]:
        terms, reference_count = TermMatrix.concatenate_columns(blocks), len(records)
        if reference_count > MAX_ROW_COUNT or reference_count**2 * terms.entries_per_row > MAX_TEST_ROW_WORK:
            reference_count = records.train_row_count or len(records)
        reference_count = reference_count if reference_count <= MAX_ROW_COUNT else 0
        reference = terms[np.arange(reference_count)]
        indices = np.arange(len(records))
        indices[reference_count:] = -1
        return reference.to_state(), GramRows(reference, compute_gram_matrix(reference), indices)

    def transform(self, state: State, records: Records, *blocks: TermMatrix) -> GramRows:
        return GramRows(TermMatrix.from_state(state), np.empty((0, 0)), np.full(len(records), -1))

    def estimate_seconds(self, size: FeatureSize) -> float:
        row_count = min(size.unique_row_count, MAX_ROW_COUNT)
        return 0.1 + row_count**2 * (1.5e-8 + 9e-10 * size.word_count / max(size.unique_row_count, 1))


def compute_gram_matrix(terms: TermMatrix) -> Array:
    """Return `terms @ terms.T` as float32. Frequent n-grams go through BLAS, and rare ones through a sparse product."""
    from scipy import sparse
    from scipy.linalg.blas import ssyrk

    row_count = len(terms)
    gram = np.zeros((row_count, row_count), dtype=np.float32)  # only the lower triangle is accumulated
    if not row_count:
        return gram
    rare_blocks: list[Any] = []
    for left, right in terms.factors:
        # An upper bound on each column's row count, as several words of a row can have the same n-gram.
        counts = right.sign().T @ np.bincount(left.indices, minlength=left.shape[1])
        columns = np.argsort(-counts, kind="stable")  # sorting by frequency improves cache locality
        frequent, rare = np.split(columns, [np.count_nonzero(counts > DENSE_COLUMN_FRACTION * row_count)])
        rare_blocks.append(left @ right[:, rare])
        for start in range(0, len(frequent), BLOCK_SIZE):
            dense = (left @ right[:, frequent[start : start + BLOCK_SIZE]]).astype(np.float32, copy=False).toarray()
            ssyrk(1, dense.T, 1, gram.T, trans=True, overwrite_c=True)
    rare_matrix = sparse.hstack(rare_blocks, format="csr")
    tiles = {start: rare_matrix[start : start + BLOCK_SIZE] for start in range(0, row_count, BLOCK_SIZE)}
    del rare_blocks, rare_matrix

    def complete_block(start: int) -> None:
        """Add the rare n-grams' products to the columns from `start`, and mirror the block to the upper triangle."""
        block, transposed = slice(start, start + BLOCK_SIZE), tiles[start].T.tocsr()
        for row in range(start, row_count, BLOCK_SIZE):
            gram[row : row + BLOCK_SIZE, block] += (tiles[row] @ transposed).toarray()
        gram[block, block] = np.tril(gram[block, block]) + np.tril(gram[block, block], -1).T
        gram[block, block.stop :] = gram[block.stop :, block].T

    map_in_threads(complete_block, tiles)
    return gram
