"""Selects each query's candidate documents from the searches and the training labels, and builds their features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances
from foldwise.core.state import State
from foldwise.features.retrieval.matches import Matches
from foldwise.features.retrieval.search import BLOCK_CELL_COUNT, select_top_k

MAX_BLOCK_ROW_COUNT = 2000
RANK_OFFSET = 3  # of reciprocal rank fusion
FUSED_NEIGHBOR_COUNT = 24
FILLER_SCORE = 1e-6
VOTE_EXPONENT = 4


@dataclass(frozen=True)
class LabelIndex:
    """The relevant documents and the group of each training query, by `Matches.query_ids`.

    The queries of other folds have no entries in `documents`, and neither does the last row, which the id -1 selects.
    """

    documents: Instances
    groups: Array
    is_in_corpus: Array  # shape (document_count,)

    @classmethod
    def from_labels(cls, matches: Matches, relevant: Instances, groups: Array) -> Self:
        """Index the labels of the rows of `matches`. Keys that the corpus lacks are dropped."""
        row_count = int(matches.query_ids.max()) + 2
        is_known = relevant.ids < len(matches.is_in_corpus)
        query_ids, ids = matches.query_ids[relevant.row_indices[is_known]], relevant.ids[is_known]
        lengths = np.bincount(query_ids, minlength=row_count)
        all_groups = np.full(row_count, -1)
        all_groups[matches.query_ids] = groups
        documents = Instances.from_lengths(lengths, ids[np.argsort(query_ids, kind="stable")])
        return cls(documents, all_groups, matches.is_in_corpus)

    def to_state(self) -> State:
        return {"label_offsets": self.documents.row_offsets, "label_ids": self.documents.ids, "groups": self.groups}

    @classmethod
    def from_state(cls, state: State, is_in_corpus: Array) -> Self:
        documents = Instances(state["label_offsets"], state["label_ids"])
        return cls(documents.select_instances(is_in_corpus[documents.ids]), state["groups"], is_in_corpus)

    @property
    def document_count(self) -> int:
        return len(self.is_in_corpus)

    @cached_property
    def query_counts(self) -> Array:
        """Each document's number of training queries."""
        return np.bincount(self.documents.ids, minlength=self.document_count)

    @cached_property
    def frequent_documents(self) -> Array:
        order = np.argsort(-self.query_counts, kind="stable")
        return order[self.is_in_corpus[order]]

    @cached_property
    def _group_keys(self) -> Array:
        return np.sort(self.groups[self.documents.row_indices] * self.document_count + self.documents.ids)

    def count_other_queries(self, document_ids: Array, groups: Array) -> Array:
        """Return `query_counts` of `document_ids`, without the queries of each row's group."""
        keys = groups[:, None] * self.document_count + document_ids
        own_counts = np.searchsorted(self._group_keys, keys, "right") - np.searchsorted(self._group_keys, keys)
        return np.asarray(self.query_counts[document_ids] - own_counts)

    def collect_votes(self, neighbor_ids: Array, similarities: Array, groups: Array) -> "Votes":
        """Return the labels of the neighbors, of shape (row_count, k), that are outside each row's group."""
        neighbor_ids = np.minimum(neighbor_ids, len(self.groups) - 1)
        neighbor_groups = self.groups[neighbor_ids]
        is_usable = (neighbor_groups >= 0) & (neighbor_groups != groups[:, None])
        labels = self.documents[neighbor_ids[is_usable]]
        neighbors = labels.row_indices
        ranks = (np.cumsum(is_usable, axis=1) - 1)[is_usable]
        similarities = similarities.astype(np.float32) * is_usable
        return Votes(
            np.nonzero(is_usable)[0][neighbors],
            labels.ids,
            ranks[neighbors],
            similarities[is_usable][neighbors],
            similarities.max(axis=1),
        )


@dataclass(frozen=True)
class Votes:
    """One entry per label of a neighbor, except for `best_similarities`, which has one per row."""

    rows: Array
    document_ids: Array
    ranks: Array
    similarities: Array
    best_similarities: Array


@dataclass(frozen=True)
class CandidateBlock:
    rows: Array
    document_ids: Array  # shape (row_count, candidate_count), in descending order of fused rank
    table: Array  # shape (row_count * candidate_count, feature_count)


def iter_candidate_blocks(
    searches: Sequence[Matches], labels: LabelIndex, candidate_count: int, rows: Array, groups: Array | None = None
) -> Iterator[CandidateBlock]:
    """Yield the candidates of `rows`.

    Pass `groups` for training rows. The labels of a row's own group are then excluded, as for a
    validation row, so that no feature leaks the row's label.
    """
    candidate_count = min(candidate_count, len(labels.frequent_documents))
    block_row_count = int(np.clip(BLOCK_CELL_COUNT // labels.document_count, 1, min(MAX_BLOCK_ROW_COUNT, len(rows))))
    # Maps (row, document) to its position among the block's candidates. The id -1 indexes the last column.
    slots = np.full((block_row_count, labels.document_count + 1), -1, dtype=np.int32)
    for start in range(0, len(rows), block_row_count):
        block_rows = rows[start : start + block_row_count]
        block_groups = np.full(len(block_rows), -1) if groups is None else groups[block_rows]
        views = [
            _View(
                weight,
                search.document_ids[block_rows, view],
                search.document_scores[block_rows, view].astype(np.float32),
                labels.collect_votes(
                    search.neighbor_ids[block_rows, view], search.neighbor_scores[block_rows, view], block_groups
                ),
            )
            for search in searches
            for view, weight in enumerate(search.view_weights)
        ]
        ids, fused_scores = _fuse_rankings(views, labels, candidate_count)
        cells = np.arange(len(ids))[:, None], ids
        slots[cells] = np.arange(ids.size).reshape(ids.shape)
        columns = [fused_scores, fused_scores / fused_scores[:, :1], labels.count_other_queries(ids, block_groups)]
        columns += [column for view in views for column in view.build_candidate_features(slots, ids.shape)]
        slots[cells] = -1
        yield CandidateBlock(block_rows, ids, np.array(columns, dtype=np.float32).reshape(len(columns), -1).T)


@dataclass(frozen=True)
class _View:
    weight: float
    document_ids: Array
    document_scores: Array
    votes: Votes

    def build_candidate_features(self, slots: Array, shape: tuple[int, ...]) -> list[Array]:
        """Return feature arrays, each with `shape`. A candidate that the view did not find has the score 0."""
        # The last element absorbs the documents that are not candidates, whose slot is -1.
        scores, ranks, similarities, vote_totals = np.zeros((4, shape[0] * shape[1] + 1), dtype=np.float32)
        document_slots = slots[np.arange(shape[0])[:, None], self.document_ids]
        scores[document_slots] = self.document_scores
        ranks[document_slots] = 1 / (1 + np.arange(document_slots.shape[1]))
        votes = self.votes
        vote_slots = slots[votes.rows, votes.document_ids]
        np.maximum.at(similarities, vote_slots, votes.similarities)
        best_similarities = np.maximum(votes.best_similarities, 1e-6)
        np.add.at(vote_totals, vote_slots, (votes.similarities / best_similarities[votes.rows]) ** VOTE_EXPONENT)
        columns = [column[:-1].reshape(shape) for column in (scores, ranks, similarities, vote_totals)]
        relative_scores = columns[0] / np.maximum(self.document_scores[:, :1], 1e-6)
        return [*columns, relative_scores, columns[2] / best_similarities[:, None]]


def _fuse_rankings(views: list[_View], labels: LabelIndex, candidate_count: int) -> tuple[Array, Array]:
    """Return each row's best documents by reciprocal rank fusion, padded with the most frequent labels."""
    from scipy.sparse import csr_matrix

    row_count = len(views[0].document_ids)
    fillers = np.tile(labels.frequent_documents[:candidate_count], row_count)
    entries = [(np.repeat(np.arange(row_count), candidate_count), fillers, np.full(len(fillers), FILLER_SCORE))]
    for view in views:
        rows, ranks = np.nonzero(view.document_ids[:, : int(np.ceil(candidate_count * view.weight))] >= 0)
        entries.append((rows, view.document_ids[rows, ranks], view.weight / (RANK_OFFSET + ranks)))
        votes, is_near = view.votes, view.votes.ranks < FUSED_NEIGHBOR_COUNT
        weights = view.weight / (RANK_OFFSET + votes.ranks[is_near])
        entries.append((votes.rows[is_near], votes.document_ids[is_near], weights))
    rows, ids, weights = map(np.concatenate, zip(*entries, strict=True))
    return select_top_k(csr_matrix((weights, (rows, ids)), (row_count, labels.document_count)), candidate_count)
