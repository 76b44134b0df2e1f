"""The PyTorch backend's batches: all tokens on one flat axis, with the indices that the heads read.

Appending zeros along any array's first axis leaves the loss unchanged, which CUDA graphs rely on.
"""

from typing import NamedTuple

import numpy as np

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.transformer.packing import is_after_separator, pack_best_fit, split_into_windows
from foldwise.pretrained.tokenization import NO_TOKEN

Arrays = dict[str, Array]


class TokenWindows(NamedTuple):
    """Consecutive windows, each with its own special tokens. Tokens attend within their window only."""

    token_ids: Array  # (token_count,)
    segment_ids: Array  # (token_count,)
    lengths: Array  # (window_count,)
    row_indices: Array  # (window_count,): the text that each window belongs to
    text_token_indices: Array  # the index in `token_ids` of each token of the input texts

    @property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths


class TokenBatch(NamedTuple):
    windows: TokenWindows
    head_inputs: Arrays


def build_windows(texts: Sequences, max_window_length: int) -> TokenWindows:
    """Split each text into equal windows of at most `max_window_length` tokens, special tokens included."""
    start_id, end_id, second_segment_id = texts.table
    has_start, has_end = int(start_id != NO_TOKEN), int(end_id != NO_TOKEN)
    row_indices, text_lengths = split_into_windows(texts.lengths, max_window_length - 2)
    lengths = text_lengths + has_start + has_end
    ends = np.cumsum(lengths)
    text_token_indices = concatenate_ranges(ends - lengths + has_start, text_lengths)
    token_ids, segment_ids = np.full(ends[-1], start_id, dtype=np.int64), np.zeros(ends[-1], dtype=np.int64)
    token_ids[text_token_indices] = texts.ids
    segment_ids[text_token_indices] = second_segment_id * is_after_separator(texts, end_id)
    if has_end:
        token_ids[ends - 1], segment_ids[ends - 1] = end_id, segment_ids[ends - 2]
    return TokenWindows(token_ids, segment_ids, lengths, row_indices, text_token_indices)


def build_pooling(token_indices: Array, vector_indices: Array, instance_count: int) -> Arrays:
    """Return the head inputs that average the tokens at `token_indices` into the vectors at `vector_indices`."""
    return {
        "pooled_tokens": token_indices,
        "pooled_vectors": vector_indices,
        "pooling_weights": (1 / np.bincount(vector_indices)[vector_indices]).astype(np.float32),
        "instance_mask": np.ones(instance_count, dtype=np.float32),
    }


def build_text_batch(texts: Sequences, max_window_length: int, pooling: str) -> TokenBatch:
    """Return a batch with one vector per text, pooled over each window's `first` or `last` token, or all tokens."""
    windows = build_windows(texts, max_window_length)
    if pooling in ("first", "last"):
        token_indices = windows.starts + (windows.lengths - 1 if pooling == "last" else 0)
        return TokenBatch(windows, build_pooling(token_indices, windows.row_indices, len(texts)))
    row_indices = np.repeat(windows.row_indices, windows.lengths)
    return TokenBatch(windows, build_pooling(np.arange(len(row_indices)), row_indices, len(texts)))


def build_backbone_inputs(windows: TokenWindows, grid_width: int, one_window_per_row: bool) -> Arrays:
    """Return the backbone's inputs, with the windows arranged in a grid of `grid_width` columns for attention.

    `token_cells` maps each token to its cell of the flattened grid, and `grid_tokens` is the inverse. `grid_windows`
    numbers each cell's window from 1, with 0 for padding.
    """
    lengths = windows.lengths
    if one_window_per_row:
        first_cells, grid_row_count = np.arange(len(lengths)) * grid_width, len(lengths)
    else:
        first_cells, grid_row_count = pack_best_fit(lengths, grid_width, reserved_length=0)
    cells = concatenate_ranges(first_cells, lengths)
    grid_tokens, grid_windows = np.zeros((2, grid_row_count * grid_width), dtype=np.int64)
    grid_tokens[cells] = np.arange(len(cells))
    grid_windows[cells] = np.repeat(np.arange(1, len(lengths) + 1), lengths)
    return {
        "token_ids": windows.token_ids,
        "segment_ids": windows.segment_ids,
        "positions": concatenate_ranges(np.zeros_like(lengths), lengths),
        "token_cells": cells,
        "grid_tokens": grid_tokens.reshape(-1, grid_width),
        "grid_windows": grid_windows.reshape(-1, grid_width),
    }
