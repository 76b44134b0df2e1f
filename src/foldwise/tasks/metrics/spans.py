"""F-scores of typed spans: over the positions that they cover, or over exact matches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array

POSITION_BIT_COUNT = 21  # a text has at most a million characters
MAX_POSITION = (1 << POSITION_BIT_COUNT) - 1
TYPE_BIT_COUNT = 15
Span = tuple[int, int, int]  # the start, the exclusive end, and the type index


def format_integer_rows(entries: Array, rows: Array, row_count: int) -> Array:
    """Return `row_count` strings of space-separated integers.

    `entries` has shape (entry_count, width), and `rows` holds each entry's row index, in ascending order.
    """
    frame = pl.DataFrame({"row": np.repeat(rows, entries.shape[1]), "entry": entries.ravel()})
    joined = frame.group_by("row").agg(pl.col("entry").cast(pl.String).str.join(" "))
    strings = np.full(row_count, "", dtype=object)
    strings[joined["row"].to_numpy()] = joined["entry"].to_numpy()
    return strings


def parse_integer_rows(strings: Array, width: int) -> tuple[Array, Array]:
    """The inverse of `format_integer_rows`: return `entries` and `rows`."""
    counts = np.array([(string.count(" ") + 1) // width for string in strings], dtype=np.int64)
    entries = np.fromstring(" ".join(filter(None, strings)), dtype=np.int64, sep=" ")
    return entries.reshape(-1, width), np.repeat(np.arange(len(strings)), counts)


@dataclass(frozen=True, eq=False)
class SpanSet:
    """The spans of `row_count` rows. All arrays have shape (span_count,), and `ends` are exclusive."""

    rows: Array
    starts: Array
    ends: Array
    types: Array
    row_count: int

    @classmethod
    def from_lists(cls, spans_by_row: Sequence[Iterable[Span]]) -> Self:
        entries = [(row, *span) for row, spans in enumerate(spans_by_row) for span in sorted(set(spans))]
        rows, starts, ends, types = np.array(entries, dtype=np.int64).reshape(-1, 4).T
        return cls(rows, starts, ends, types, len(spans_by_row))

    def to_lists(self) -> list[list[Span]]:
        spans: list[list[Span]] = [[] for _ in range(self.row_count)]
        for row, start, end, index in np.column_stack([self.rows, self.starts, self.ends, self.types]).tolist():
            spans[row].append((start, end, index))
        return spans

    @classmethod
    def from_strings(cls, strings: Array) -> Self:
        entries, rows = parse_integer_rows(strings, 3)
        return cls(rows, entries[:, 0], entries[:, 1], entries[:, 2], len(strings))

    def to_strings(self) -> Array:
        return format_integer_rows(np.column_stack([self.starts, self.ends, self.types]), self.rows, self.row_count)

    def select_spans(self, mask: Array) -> Self:
        return type(self)(self.rows[mask], self.starts[mask], self.ends[mask], self.types[mask], self.row_count)

    @cached_property
    def intervals(self) -> tuple[Array, Array]:
        """`starts` and `ends`, offset so that the spans of different (row, type) pairs never overlap."""
        origins = (self.rows << TYPE_BIT_COUNT | self.types) << POSITION_BIT_COUNT
        return origins + self.starts, origins + self.ends

    @cached_property
    def disjoint(self) -> Self:
        """The same positions in ascending order of `intervals`, with overlaps removed from the later span."""
        ordered = self.select_spans(np.argsort(self.intervals[0], kind="stable"))
        starts, ends = ordered.intervals
        overlaps = np.maximum(np.append(0, np.maximum.accumulate(ends))[:-1] - starts, 0)
        trimmed = replace(ordered, starts=ordered.starts + overlaps)
        return trimmed.select_spans(trimmed.starts < trimmed.ends)


@dataclass(frozen=True)
class SpanFScore:
    """A metric function of two `SpanSet`s.

    Attributes:
        unit: `position` counts characters or tokens, and `entity` counts spans whose offsets and type all match.
        average: Pools all counts, or averages over types or rows. A row with no true or predicted span scores 1.
    """

    unit: Literal["position", "entity"]
    average: str = "micro"
    beta: float = 1

    def __call__(self, y_true: SpanSet, y_pred: SpanSet) -> float:
        if self.average == "samples":
            return float(self.score_counts(self.count_matches(y_true, y_pred, by_row=True)).mean())
        counts = self.count_matches(y_true, y_pred, by_row=False)
        if self.average == "micro" or not counts[1].any():
            return float(self.score_counts(counts.sum(axis=1)))
        weights = counts[1] if self.average == "weighted" else counts.any(axis=0)
        return float(np.average(self.score_counts(counts), weights=weights))

    def score_counts(self, counts: Array) -> Array:
        match_count, true_count, predicted_count = counts
        denominator = self.beta**2 * true_count + predicted_count
        return np.where(denominator > 0, (1 + self.beta**2) * match_count / np.maximum(denominator, 1e-12), 1)

    def count_matches(self, y_true: SpanSet, y_pred: SpanSet, by_row: bool) -> Array:
        """Return the matched, true and predicted units, with shape (3, row_count) or (3, type_count)."""
        if self.unit == "position":
            y_true, y_pred = y_true.disjoint, y_pred.disjoint
            starts, ends = (_count_covered_positions_before(y_true, points) for points in y_pred.intervals)
            units = [ends - starts, y_true.ends - y_true.starts, y_pred.ends - y_pred.starts]
        else:
            units = [_compute_exact_match_mask(y_true, y_pred), np.ones(len(y_true.rows)), np.ones(len(y_pred.rows))]
        keys = [spans.rows if by_row else spans.types for spans in (y_pred, y_true, y_pred)]
        size = y_true.row_count if by_row else 1 + max(key.max(initial=0) for key in keys)
        return np.array([np.bincount(key, counts, size) for key, counts in zip(keys, units, strict=True)], dtype=float)


def _count_covered_positions_before(disjoint: SpanSet, points: Array) -> Array:
    starts, ends = disjoint.intervals
    started_count = np.searchsorted(starts, points)
    excess = np.maximum(np.append(0, ends)[started_count] - points, 0)
    return np.asarray(np.append(0, np.cumsum(ends - starts))[started_count] - excess)


def _compute_exact_match_mask(y_true: SpanSet, y_pred: SpanSet) -> Array:
    """Return a mask of the spans in `y_pred` that also occur in `y_true`."""
    (true_starts, _), (starts, _) = y_true.intervals, y_pred.intervals
    _, ranks = np.unique(np.concatenate([true_starts, starts]), return_inverse=True)
    keys = ranks << POSITION_BIT_COUNT | np.concatenate([y_true.ends, y_pred.ends])
    return np.isin(keys[len(true_starts) :], keys[: len(true_starts)])
