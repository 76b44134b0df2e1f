"""A document-term matrix stored in factored form."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State

CSR_ATTRIBUTES = ("data", "indices", "indptr", "shape")


@dataclass(frozen=True)
class TermMatrix:
    """A matrix of shape (row_count, ngram_count), stored as column blocks that are each a product `left @ right`.

    For character n-grams, `left` holds word counts per text and `right` holds n-gram counts per word. Their product
    would have about 15 times as many nonzero entries, and linear models never need to form it.
    """

    factors: tuple[tuple[Any, Any], ...]  # a (left, right) pair of CSR matrices per column block

    @classmethod
    def from_factors(cls, left: Any, right: Any) -> "TermMatrix":
        return cls(((left, right),))

    @classmethod
    def from_csr(cls, matrix: Any) -> "TermMatrix":
        from scipy import sparse

        return cls.from_factors(matrix, sparse.identity(matrix.shape[1], np.float32, format="csr"))

    @classmethod
    def concatenate_columns(cls, blocks: tuple["TermMatrix", ...]) -> "TermMatrix":
        return cls(tuple(pair for block in blocks for pair in block.factors))

    def to_state(self) -> State:
        matrices = enumerate(matrix for pair in self.factors for matrix in pair)
        state = {f"{name}_{index}": getattr(matrix, name) for index, matrix in matrices for name in CSR_ATTRIBUTES}
        return state | {"block_count": len(self.factors)}

    @classmethod
    def from_state(cls, state: State) -> "TermMatrix":
        from scipy.sparse import csr_matrix

        def load_matrix(index: int) -> Any:
            *arrays, shape = (state[f"{name}_{index}"] for name in CSR_ATTRIBUTES)
            return csr_matrix(tuple(arrays), shape=tuple(shape))

        return cls(tuple((load_matrix(2 * block), load_matrix(2 * block + 1)) for block in range(state["block_count"])))

    def __len__(self) -> int:
        return int(self.factors[0][0].shape[0])

    @property
    def column_count(self) -> int:
        return sum(right.shape[1] for _, right in self.factors)

    @property
    def entries_per_row(self) -> float:
        """The mean number of nonzero entries in a row of the left factors."""
        return float(sum(left.nnz for left, _ in self.factors) / len(self))

    def __getitem__(self, rows: Array) -> "TermMatrix":
        return TermMatrix(tuple((left[rows], right) for left, right in self.factors))

    def __matmul__(self, weights: Array) -> Array:
        return np.asarray(sum(left @ (right @ block) for left, right, block in self._split_by_block(weights)))

    def multiply_transposed(self, row_values: Array) -> Array:
        """Return `self.T @ row_values`, of shape (column_count, ...), for `row_values` of shape (row_count, ...)."""
        return np.concatenate([right.T @ (left.T @ row_values) for left, right in self.factors])

    def select_columns(self, columns: Array | None) -> "TermMatrix":
        """Return the submatrix with the column indices `columns`, in ascending order. None selects all columns."""
        if columns is None:
            return self
        is_selected = np.zeros(self.column_count, dtype=bool)
        is_selected[columns] = True
        return TermMatrix(tuple((left, right[:, mask]) for left, right, mask in self._split_by_block(is_selected)))

    def drop_empty_columns(self) -> tuple[Array, "TermMatrix"]:
        """Return the indices of the nonzero columns, and the matrix of those columns."""
        columns, factors, offset = [], [], 0
        for left, right in self.factors:
            inner_indices, compact_left = _drop_empty_columns(left)
            block_columns, compact_right = _drop_empty_columns(right[inner_indices])
            columns.append(offset + block_columns)
            factors.append((compact_left, compact_right))
            offset += right.shape[1]
        return np.concatenate(columns), TermMatrix(tuple(factors))

    def to_csr(self) -> Any:
        from scipy import sparse

        products = [left @ right for left, right in self.factors]
        product = sparse.hstack(products, format="csr") if len(products) > 1 else products[0]
        product.sort_indices()
        return product

    def _split_by_block(self, column_values: Array) -> Iterator[tuple[Any, Any, Array]]:
        """Yield each pair of factors with its slice of `column_values`."""
        for left, right in self.factors:
            block_values, column_values = np.split(column_values, [right.shape[1]])
            yield left, right, block_values


def _drop_empty_columns(matrix: Any) -> tuple[Array, Any]:
    columns, indices = np.unique(matrix.indices, return_inverse=True)
    shape = (matrix.shape[0], len(columns))
    return columns, type(matrix)((matrix.data, indices.astype(np.int32), matrix.indptr), shape=shape)
