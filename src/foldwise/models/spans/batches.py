"""Passages as an encoder's batch, with the indices of each token's first and last subword.

The rows are those of `PassageWindows`. A passage's instances are "no answer" and then its tokens.
"""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.spans.windows import WINDOW_START
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.transformer.packing import PackedBatch, pack_sequences
from foldwise.models.transformer.token_batches import TokenBatch, TokenWindows, build_windows


def count_span_instances(rows: Sequences) -> Array:
    """Return each passage's instance count: its tokens up to the last one with a subword, plus "no answer"."""
    return np.asarray(np.maximum.reduceat(rows.ids[:, 1], rows.offsets[:-1]) + 1, dtype=np.int64)


def build_keras_inputs(rows: Sequences, width: int) -> tuple[Array, ...]:
    """Return the packed windows, and the row and the column of each boundary subword, with -1 for an absent one."""
    packed, subword_cells = pack_keras_windows(rows, width)
    cell_rows, cell_columns = np.divmod(_find_boundary_subwords(rows, subword_cells), packed.ids.shape[1])
    return *packed[:4], cell_rows.astype(np.int32), cell_columns.astype(np.int32)


def pack_keras_windows(rows: Sequences, width: int) -> tuple[PackedBatch, Array]:
    """Return the packed windows, and each subword's cell in the flattened batch."""
    windows = _split_windows(rows)
    width = max(width, int(windows.lengths.max()) + 2)  # so that packing splits no window
    packed = pack_sequences(windows, width, add_special_tokens=False)
    return packed, np.nonzero(packed.pooling.reshape(len(windows), -1))[1]


def build_span_batch(rows: Sequences) -> TokenBatch:
    """Return the PyTorch backend's batch."""
    token_windows, subword_indices = build_torch_windows(rows)
    return TokenBatch(token_windows, {"boundary_subwords": _find_boundary_subwords(rows, subword_indices)})


def build_torch_windows(rows: Sequences) -> tuple[TokenWindows, Array]:
    """Return the token windows, and the index of each subword of `rows` in their `token_ids`.

    Each CLS token is first removed, because `build_windows` adds one.
    """
    windows, is_text = _split_windows(rows), rows.ids[:, 1] != WINDOW_START
    texts = Sequences.from_lengths(windows.ids[is_text], windows.lengths - 1, windows.table)
    token_windows = build_windows(texts, int(texts.lengths.max()) + 2)
    subword_indices = np.empty(len(is_text), dtype=np.int64)
    subword_indices[is_text], subword_indices[~is_text] = token_windows.text_token_indices, token_windows.starts
    return token_windows, subword_indices


def _split_windows(rows: Sequences) -> Sequences:
    subword_ids, token_numbers = rows.ids.T
    return Sequences(
        subword_ids, np.append(np.flatnonzero(token_numbers == WINDOW_START), len(subword_ids)), rows.table
    )


def _find_boundary_subwords(rows: Sequences, subword_indices: Array) -> Array:
    """Return shape (instance_count, 2): the `subword_indices` of each token's first and last subword, or -1."""
    token_numbers, instance_counts = rows.ids[:, 1], count_span_instances(rows)
    row_offsets, is_in_passage = np.cumsum(instance_counts) - instance_counts, token_numbers > 0
    instances = (np.repeat(row_offsets, rows.lengths) + token_numbers)[is_in_passage]
    boundaries = np.full((instance_counts.sum(), 2), -1, dtype=np.int64)
    boundaries[instances[::-1], 0] = subword_indices[is_in_passage][::-1]  # the last assignment to an index wins
    boundaries[instances, 1] = subword_indices[is_in_passage]
    boundaries[row_offsets] = subword_indices[rows.offsets[:-1], None]  # CLS represents "no answer"
    return boundaries
