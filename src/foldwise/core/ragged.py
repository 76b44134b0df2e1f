"""Ragged scores: any number of instances per row, concatenated and indexed by CSR-style row offsets.

If each row has exactly one instance, scores are a NumPy array of shape (row_count, output_count) and
their `Instances` are None. The functions in this module accept both such an array and a `Ragged`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from foldwise.core.arrays import Array, concatenate_ranges

ID_BIT_COUNT = 32
MIN_UNPADDED_SCORE = 1e-8


@dataclass(frozen=True, eq=False)
class Instances:
    """The mapping from rows to their instances.

    Attributes:
        row_offsets: Shape (row_count + 1,). Row `i` has the instances `row_offsets[i]:row_offsets[i + 1]`.
        ids: Shape (instance_count,). Non-negative integers that identify each instance, such as
            a token, option or document index. They are unique within a row.
    """

    row_offsets: Array
    ids: Array

    @classmethod
    def from_lengths(cls, lengths: Array, ids: Array | None = None) -> Self:
        """Build from each row's instance count. By default, an instance's id is its position in its row."""
        lengths = np.asarray(lengths, dtype=np.int64)
        ids = concatenate_ranges(np.zeros_like(lengths), lengths) if ids is None else ids
        return cls(np.concatenate([[0], np.cumsum(lengths)]), np.asarray(ids, dtype=np.int32))

    @classmethod
    def from_keys(cls, keys: Array, row_count: int) -> Self:
        """Build from sorted, unique `keys`."""
        return cls.from_lengths(np.bincount(keys >> ID_BIT_COUNT, minlength=row_count), keys % (1 << ID_BIT_COUNT))

    def __len__(self) -> int:
        """The row count."""
        return len(self.row_offsets) - 1

    def __getitem__(self, rows: Array | slice) -> Self:
        return self.from_lengths(self.lengths[rows], self.ids[self.get_indices(rows)])

    def select_instances(self, mask: Array) -> Self:
        """Return the same rows, with only the instances for which `mask` is true."""
        return self.from_lengths(np.bincount(self.row_indices[mask], minlength=len(self)), self.ids[mask])

    def equals(self, other: "Instances") -> bool:
        return np.array_equal(self.row_offsets, other.row_offsets) and np.array_equal(self.ids, other.ids)

    @property
    def lengths(self) -> Array:
        """Each row's instance count."""
        return np.diff(self.row_offsets)

    @property
    def row_indices(self) -> Array:
        """Each instance's row index."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @property
    def positions(self) -> Array:
        """Each instance's position within its row, from 0."""
        return np.arange(len(self.ids)) - np.repeat(self.row_offsets[:-1], self.lengths)

    @property
    def keys(self) -> Array:
        """One integer per instance that combines its row and its id."""
        return self.row_indices << ID_BIT_COUNT | self.ids

    def get_indices(self, rows: Array | slice) -> Array:
        """Return the indices of the instances of `rows`, which are row indices, a mask or a slice."""
        return concatenate_ranges(self.row_offsets[:-1][rows], self.lengths[rows])

    def broadcast_row_totals(self, reduction: np.ufunc, values: Array) -> Array:
        """Reduce `values` over each row's instances, and return the row's result for each of its instances."""
        lengths = self.lengths
        totals = reduction.reduceat(values, self.row_offsets[:-1][lengths > 0], axis=0)
        return np.repeat(totals, lengths[lengths > 0], axis=0)

    def compute_row_maxima(self, values: Array) -> Array:
        """Return the largest of each row's non-negative `values`, or 0 for a row without instances."""
        maxima = np.zeros(len(self), dtype=values.dtype)
        np.maximum.at(maxima, self.row_indices, values)
        return maxima

    def select_top_k(self, values: Array, k: int) -> Array:
        """Return, with shape (row_count, k), the indices of each row's highest `values`, padded with -1."""
        order = np.lexsort((-values, self.row_indices))
        indices = self.row_offsets[:-1, None] + np.arange(k)
        return np.append(order, -1)[np.where(indices < self.row_offsets[1:, None], indices, -1)]


@dataclass(frozen=True, eq=False)
class Ragged:
    """Values of shape (instance_count, output_count). As for a plain array, `len` and indexing refer to rows."""

    values: Array
    instances: Instances

    @classmethod
    def from_padded(cls, matrix: Array, output_count: int) -> Self:
        """The inverse of `to_padded`. Each row ends at its last instance with a score above `MIN_UNPADDED_SCORE`."""
        width = matrix.shape[1] // output_count
        values = matrix.reshape(len(matrix), output_count, width).swapaxes(1, 2)
        lengths = ((values > MIN_UNPADDED_SCORE).any(axis=2) * np.arange(1, width + 1)).max(axis=1)
        return cls(values[np.arange(width) < lengths[:, None]], Instances.from_lengths(lengths))

    def to_padded(self, width: int | None = None) -> Array:
        """Return shape (row_count, output_count * width): per output, a block of each row's first `width` instances.

        The default `width` is the length of the longest row. Shorter rows are padded with zeros.
        """
        width = width or int(self.instances.lengths.max(initial=0))
        rows, positions = self.instances.row_indices, self.instances.positions
        matrix = np.zeros((len(self), self.values.shape[1], width), dtype=self.values.dtype)
        is_kept = positions < width
        matrix[rows[is_kept], :, positions[is_kept]] = self.values[is_kept]
        return matrix.reshape(len(self), self.values.shape[1] * width)

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(state["values"], Instances(state["row_offsets"], state["ids"]))

    def to_state(self) -> dict[str, Any]:
        return {"values": self.values, "row_offsets": self.instances.row_offsets, "ids": self.instances.ids}

    def __len__(self) -> int:
        return len(self.instances)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.values[self.instances.get_indices(rows)], self.instances[rows])

    def keep_top_k(self, k: int) -> Self:
        """Keep, in each row, the `k` instances with the highest total score."""
        best = self.instances.select_top_k(self.values.sum(axis=1), k)
        kept = np.sort(best[best >= 0])
        return type(self)(self.values[kept], Instances.from_lengths((best >= 0).sum(axis=1), self.instances.ids[kept]))

    def reindex(self, instances: Instances) -> Array:
        """Return the values of `instances`, matched by row and id. An instance that `self` lacks gets zeros."""
        if instances.equals(self.instances):
            return self.values
        _, found, source = np.intersect1d(instances.keys, self.instances.keys, assume_unique=True, return_indices=True)
        values = np.zeros((len(instances.ids), *self.values.shape[1:]), dtype=self.values.dtype)
        values[found] = self.values[source]
        return values


Scores = Array | Ragged


def get_values(scores: Scores) -> Array:
    """Return the array of shape (instance_count, output_count)."""
    return scores.values if isinstance(scores, Ragged) else scores


def get_instances(scores: Scores) -> Instances | None:
    return scores.instances if isinstance(scores, Ragged) else None


def build_scores(values: Array, instances: Instances | None) -> Scores:
    return values if instances is None else Ragged(values, instances)


def count_scores_per_row(scores: Scores) -> int:
    """Return the mean number of scores in a row, rounded up."""
    return max(1, -(-get_values(scores).size // max(len(scores), 1)))


def concatenate_rows(parts: Sequence[Scores]) -> Scores:
    values = np.concatenate([get_values(part) for part in parts])
    layouts = [part.instances for part in parts if isinstance(part, Ragged)]
    if not layouts:
        return values
    lengths, ids = [layout.lengths for layout in layouts], [layout.ids for layout in layouts]
    return Ragged(values, Instances.from_lengths(np.concatenate(lengths), np.concatenate(ids)))


def scatter_rows(scores: Scores, rows: Array, row_count: int) -> Scores:
    """Return `row_count` rows with `scores` at the ascending indices `rows`. Other rows are zero, or empty."""
    if isinstance(scores, Ragged):
        lengths = np.zeros(row_count, dtype=np.int64)
        lengths[rows] = scores.instances.lengths
        return Ragged(scores.values, Instances.from_lengths(lengths, scores.instances.ids))
    values = np.zeros((row_count, *scores.shape[1:]), dtype=scores.dtype)
    values[rows] = scores
    return values


def stack_scores(score_sets: Sequence[Scores]) -> tuple[Array, Instances | None]:
    """Return `score_sets` stacked to shape (set_count, instance_count, output_count), and their instances.

    If the `score_sets` have different instances, the result has their union, and an unscored instance gets zeros.
    """
    ragged = [scores for scores in score_sets if isinstance(scores, Ragged)]
    if not ragged:
        return np.stack([get_values(scores) for scores in score_sets]), None
    instances = ragged[0].instances
    if not all(scores.instances.equals(instances) for scores in ragged):
        keys = np.unique(np.concatenate([scores.instances.keys for scores in ragged]))
        instances = Instances.from_keys(keys, len(instances))
    return np.stack([scores.reindex(instances) for scores in ragged]), instances


def average_scores(score_sets: Sequence[Scores]) -> Scores:
    """Return the mean of `score_sets`, which score the same rows, such as one set per fold of a model."""
    values, instances = stack_scores(score_sets)
    return build_scores(values.mean(axis=0), instances)


def average_rows(scores: Scores, groups: Array, weights: Array) -> Scores:
    """Return one row per group: the weighted mean of its rows. `groups` holds each row's group, counted from 0."""
    totals = np.bincount(groups, weights)
    fractions, slots, slot_count, instances = weights / totals[groups], groups, len(totals), None
    if isinstance(scores, Ragged):
        rows = scores.instances.row_indices
        keys, slots = np.unique(groups[rows] << ID_BIT_COUNT | scores.instances.ids, return_inverse=True)
        fractions, slot_count, instances = fractions[rows], len(keys), Instances.from_keys(keys, len(totals))
    values = get_values(scores)
    means = np.zeros((slot_count, values.shape[1]), dtype=values.dtype)
    np.add.at(means, slots, values * fractions[:, None])
    return build_scores(means, instances)
