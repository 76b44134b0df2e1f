"""The result of a search for each query's documents and neighbors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.features.retrieval.search import TopK

MAX_FIELD_VIEW_COUNT = 6
MAX_STORED_MATCH_COUNT = 10_000_000  # for all rows and views of one feature
MAX_LIST_LENGTH = 100
NEIGHBOR_COUNT = 32
ROW_ARRAYS = ("document_ids", "document_scores", "neighbor_ids", "neighbor_scores", "query_ids")


@dataclass(frozen=True)
class Matches:
    """Each query's most similar documents, and its most similar training queries, which are called neighbors.

    A view is one way to compare texts, such as the character n-grams of one field. The id and score arrays have
    shape (row_count, view_count, k), are sorted by descending score, and are padded with the id -1 and the score 0.

    Attributes:
        query_ids: The id by which other rows refer to each row as a neighbor, or -1 for a row that cannot be one.
        view_weights: The weight of each view in candidate selection.
        is_in_corpus: For each document, False if removed from the corpus. Read from a model's first search only.
    """

    document_ids: Array
    document_scores: Array
    neighbor_ids: Array
    neighbor_scores: Array
    query_ids: Array
    view_weights: list[float]
    is_in_corpus: Array = field(default_factory=lambda: np.empty(0, dtype=bool))

    @classmethod
    def from_views(cls, views: Sequence[tuple[TopK, TopK]], view_weights: list[float]) -> Self:
        """`views` holds the documents and the neighbors of each view."""
        ids, scores, neighbor_ids, neighbor_scores = (
            np.stack([view[kind][part] for view in views], axis=1) for kind in (0, 1) for part in (0, 1)
        )
        return cls(ids, scores, neighbor_ids, neighbor_scores, np.full(len(ids), -1), view_weights)

    def with_training_rows(self, train_row_count: int) -> Self:
        rows = np.arange(len(self))
        return replace(self, query_ids=np.where(rows < train_row_count, rows, -1))

    def __len__(self) -> int:
        return len(self.query_ids)

    def __getitem__(self, rows: Array) -> Self:
        arrays: dict[str, Any] = {name: getattr(self, name)[rows] for name in ROW_ARRAYS}
        return replace(self, **arrays)

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(**{name: state[name] for name in cls.__dataclass_fields__})


def compute_list_length(row_count: int, view_count: int, min_length: int) -> int:
    """Return how many documents each view lists for a query."""
    return max(min_length, min(MAX_LIST_LENGTH, MAX_STORED_MATCH_COUNT // (row_count * view_count)))


def deduplicate_texts(texts: pl.Series) -> tuple[pl.Series, Array]:
    """Return the distinct texts, and the inverse indices that reconstruct `texts`."""
    return texts.unique().sort(), texts.rank("dense").to_numpy().astype(np.int64) - 1
