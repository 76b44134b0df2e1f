"""Ragged arrays of token ids."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.state import State

BLOCK_TOKEN_COUNT = 1_000_000


@dataclass(frozen=True)
class Sequences:
    """Variable-length rows of token ids in CSR layout.

    Attributes:
        ids: all rows concatenated, of shape (token_count,).
        offsets: the start of each row in `ids` and then the end, of shape (row_count + 1,).
        table: the lookup table that `ids` index, such as a word list or an embedding matrix.
    """

    ids: Array
    offsets: Array
    table: Any = None

    @classmethod
    def from_lengths(cls, ids: Array, lengths: Array, table: Any = None) -> Self:
        return cls(ids, np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), table)

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["ids"], state["offsets"], state["table"])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: Array) -> Self:
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return self.from_lengths(self.ids.take(concatenate_ranges(starts, lengths), axis=0), lengths, self.table)

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def split_into_blocks(self) -> list[Self]:
        """Split the rows into consecutive blocks of about `BLOCK_TOKEN_COUNT` tokens each, to bound memory use."""
        split_points = np.searchsorted(self.offsets, np.arange(BLOCK_TOKEN_COUNT, len(self.ids), BLOCK_TOKEN_COUNT))
        edges = np.unique([0, *split_points, len(self)])
        blocks = (self.offsets[start : stop + 1] for start, stop in pairwise(edges))
        return [
            replace(self, ids=self.ids[offsets[0] : offsets[-1]], offsets=offsets - offsets[0]) for offsets in blocks
        ]

    def truncate_rows(self, max_length: int | Array) -> Self:
        """Truncate rows in the middle: a quarter of `max_length` comes from the start, and the rest from the end."""
        lengths = self.lengths
        if (lengths <= max_length).all():
            return self
        head = np.minimum(lengths, max_length // 4)
        tail = np.minimum(lengths, max_length) - head
        starts = np.column_stack([self.offsets[:-1], self.offsets[1:] - tail]).ravel()
        token_indices = concatenate_ranges(starts, np.column_stack([head, tail]).ravel())
        return self.from_lengths(self.ids[token_indices], head + tail, self.table)

    def deduplicate_rows(self) -> tuple[Self, Array]:
        """Return the unique rows, and each row's index into the unique rows."""
        first_index_by_content: dict[bytes, int] = {}
        rows = np.split(self.ids, self.offsets[1:-1])
        first_indices = [first_index_by_content.setdefault(row.tobytes(), index) for index, row in enumerate(rows)]
        unique_rows, inverse = np.unique(first_indices, return_inverse=True)
        return self[unique_rows], inverse

    def fill_empty_rows(self, token_id: int) -> Self:
        """Insert `token_id` into each empty row, because cuDNN rejects a row that is all padding."""
        ids = np.insert(self.ids, self.offsets[:-1][self.lengths == 0], token_id)
        return self.from_lengths(ids, np.maximum(self.lengths, 1), self.table)

    def to_count_matrix(self) -> Any:
        """Return token counts as a CSR matrix of shape (row_count, max(len(table), 1))."""
        from scipy import sparse

        entries = (np.ones(len(self.ids), dtype=np.float32), self.ids, self.offsets)
        counts = sparse.csr_matrix(entries, shape=(len(self), max(len(self.table), 1)), copy=True)
        counts.sum_duplicates()
        return counts

    def pad_rows(self, width: int) -> Array:
        """Return the ids right-padded with 0, of shape (row_count, width)."""
        matrix = np.zeros((len(self), width), dtype=np.int32)
        matrix[np.arange(width) < self.lengths[:, None]] = self.ids
        return matrix
