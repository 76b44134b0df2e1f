"""Sequence packing: many texts in each row of a batch, so that an encoder computes almost no padding."""

from bisect import bisect_left, insort
from typing import NamedTuple

import numpy as np

from foldwise.core.arrays import Array, concatenate_ranges, encode_one_hot
from foldwise.features.tokenized.sequences import Sequences

MAX_CHEAP_WINDOW_LENGTH = 128  # up to this length, attention costs little relative to the dense layers
SHARED_WINDOW_ID = -1  # the window id of tokens that every window of their row attends to
LENGTH_BUCKET_COUNT = 16  # the number of phrase length buckets, two per doubling of the length


class PackedBatch(NamedTuple):
    """An encoder's inputs, of shape (row_count, width), and `pooling` of shape (text_count, row_count, width)."""

    ids: Array
    positions: Array
    segments: Array
    windows: Array  # a token attends to those with the same window id; 0 is padding
    pooling: Array


def choose_window_length(rows: Sequences) -> int:
    """Return a window length that holds three median `rows` or 99.5% of `rows`, as a multiple of 16.

    Longer windows slow attention, so the length exceeds `MAX_CHEAP_WINDOW_LENGTH` only to hold 80% of `rows`.
    """
    median, long_length, outlier_length = np.quantile(rows.lengths, [0.5, 0.8, 0.995]) + 2
    length = max(32, min(max(3 * median, outlier_length), MAX_CHEAP_WINDOW_LENGTH), long_length)
    return 16 * int(np.ceil(length / 16))


def split_by_token_count(order: Array, lengths: Array, token_count: int) -> list[Array]:
    """Split the row indices `order` into consecutive batches of about `token_count` tokens each."""
    ends = np.cumsum(lengths[order])
    batch_indices = (ends - 1) * max(1, round(ends[-1] / token_count)) // ends[-1]
    return np.split(order, np.flatnonzero(np.diff(batch_indices)) + 1)


def split_sequential_batches(lengths: Array) -> list[Array]:
    return split_by_token_count(np.arange(len(lengths)), lengths, 2048)


def split_batches_by_length(lengths: Array, width: int, token_count: int) -> list[Array]:
    """Return batches of about `token_count` tokens whose windows have similar lengths."""
    window_lengths = lengths / np.ceil(lengths / (width - 2))
    return split_by_token_count(np.argsort(window_lengths, kind="stable"), lengths + 2, token_count)


def pack_sequences(
    texts: Sequences, width: int, add_special_tokens: bool, one_window_per_row: bool = False
) -> PackedBatch:
    """Pack texts into rows of `width` tokens. A longer text is split into equal windows, which pooling averages.

    Encoders use CLS and SEP as attention sinks, and train badly without them. With `add_special_tokens`, each window
    has its own pair; otherwise each row has one pair that all its windows attend to. With `one_window_per_row`, rows
    are only as wide as the longest window.
    """
    cls_id, sep_id, second_segment_id = texts.table
    special_count = 2 * add_special_tokens
    text_indices, lengths = split_into_windows(texts.lengths, width - 2)
    if one_window_per_row:
        width, row_count = int(lengths.max()) + 2, len(lengths)
        starts = np.arange(row_count) * width + 2 - special_count
    else:
        starts, row_count = pack_best_fit(lengths + special_count, width, reserved_length=2 - special_count)

    grids = np.zeros((4, row_count * width), dtype=np.int32)
    ids, positions, segments, windows = grids
    text_cells = concatenate_ranges(starts + add_special_tokens, lengths)
    window_cells = concatenate_ranges(starts, lengths + special_count)
    ids[text_cells] = texts.ids
    segments[text_cells] = second_segment_id * is_after_separator(texts, sep_id)
    positions[window_cells] = concatenate_ranges(np.full_like(lengths, 1 - add_special_tokens), lengths + special_count)
    windows[window_cells] = np.repeat(np.arange(len(lengths)) + 1, lengths + special_count)
    if add_special_tokens:
        ends = starts + lengths + 1
        ids[starts], ids[ends], segments[ends] = cls_id, sep_id, segments[ends - 1]
    else:
        ids[::width], ids[1::width] = cls_id, sep_id
        windows[::width] = windows[1::width] = SHARED_WINDOW_ID
        positions[1::width] = width // 4
    cell_texts = text_indices[windows[window_cells] - 1]
    pooling = np.zeros((len(texts), row_count * width), dtype=np.float32)
    pooling[cell_texts, window_cells] = 1 / np.bincount(cell_texts)[cell_texts]
    return PackedBatch(*grids.reshape(4, row_count, width), pooling=pooling.reshape(-1, row_count, width))  # type: ignore[misc]


def pack_for_pooling(texts: Sequences, width: int, pooling: str) -> PackedBatch:
    """Return one window per row with its special tokens, pooled over each window's `first` or `last` token, or all."""
    batch = pack_sequences(texts, width, add_special_tokens=True, one_window_per_row=True)
    if pooling == "mean":
        return batch
    pooled_positions = 0 if pooling == "first" else batch.positions.max(axis=1, keepdims=True)
    weights = batch.pooling * (batch.positions == pooled_positions)
    return batch._replace(pooling=weights / weights.sum(axis=(1, 2), keepdims=True))


def compute_phrase_pooling(pooling: Array) -> tuple[Array, Array]:
    """Return three pooling rows per phrase, for its mean, first and last token, and its length features."""
    means = pooling.reshape(len(pooling), -1)
    phrases, first_cells, lengths = np.arange(len(means)), means.argmax(axis=1), np.count_nonzero(means, axis=1)
    weights = np.zeros((len(means), 3, means.shape[1]), dtype=np.float32)
    weights[:, 0] = means
    weights[phrases, 1, first_cells] = weights[phrases, 2, first_cells + lengths - 1] = 1
    return weights.reshape(-1, *pooling.shape[1:]), encode_lengths(lengths)


def encode_lengths(lengths: Array) -> Array:
    """Return scaled one-hot length buckets, of shape (row_count, LENGTH_BUCKET_COUNT)."""
    buckets = np.minimum(2 * np.log2(lengths), LENGTH_BUCKET_COUNT - 1).astype(int)
    return 4 * encode_one_hot(buckets, LENGTH_BUCKET_COUNT)


def split_into_windows(lengths: Array, max_length: int) -> tuple[Array, Array]:
    """Return each window's text index and its length."""
    window_counts = -(-lengths // max_length)
    text_indices = np.repeat(np.arange(len(lengths)), window_counts)
    ordinals = concatenate_ranges(np.zeros_like(window_counts), window_counts)
    totals, counts = lengths[text_indices], window_counts[text_indices]
    return text_indices, (ordinals + 1) * totals // counts - ordinals * totals // counts


def is_after_separator(texts: Sequences, separator_id: int) -> Array:
    """Return whether each token follows a separator within its own text."""
    earlier_counts = np.cumsum(texts.ids == separator_id) - (texts.ids == separator_id)
    return np.asarray(earlier_counts > np.repeat(earlier_counts[texts.offsets[:-1]], texts.lengths))


def pack_best_fit(lengths: Array, width: int, reserved_length: int) -> tuple[Array, int]:
    """Return each window's first cell and the row count, by best-fit-decreasing bin packing."""
    starts, row_count = np.empty(len(lengths), dtype=np.int64), 0
    free_spaces: list[tuple[int, int]] = []  # sorted pairs of a row's free length and its index
    for window in np.argsort(-lengths, kind="stable").tolist():
        length = int(lengths[window])
        if (index := bisect_left(free_spaces, (length, 0))) < len(free_spaces):
            free_length, row = free_spaces.pop(index)
        else:
            free_length, row, row_count = width - reserved_length, row_count, row_count + 1
        starts[window] = (row + 1) * width - free_length
        insort(free_spaces, (free_length - length, row))
    return starts, row_count
