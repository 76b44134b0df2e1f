"""Index arithmetic on the rows of `OverlappingWindows`."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances
from foldwise.core.state import State
from foldwise.features.spans.tokens import get_token_rows
from foldwise.features.spans.windows import WINDOW_START
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokens.windows import SUBWORD


def build_token_instances(rows: Sequences) -> Instances:
    is_token = rows.ids[:, 1] > 0
    lengths = np.bincount(get_token_rows(rows)[is_token], minlength=len(rows))
    return Instances.from_lengths(lengths, rows.ids[is_token, 0])


def get_prompt_numbers(rows: Sequences) -> Array:
    return np.asarray(rows.ids[rows.offsets[:-1], 0])


def deduplicate_passage_subwords(rows: Sequences) -> tuple[Sequences, Array]:
    """Return the subwords of the distinct passages, and each row's passage index."""
    is_subword = _is_subword(rows)
    lengths = np.bincount(get_token_rows(rows)[is_subword])
    return Sequences.from_lengths(rows.ids[is_subword], lengths, rows.table).deduplicate_rows()


def compute_mean_window_lengths(passages: Sequences) -> Array:
    """Return each passage's mean window length."""
    return np.asarray(passages.lengths / np.bincount(get_token_rows(passages)[passages.ids[:, 1] == WINDOW_START]))


def list_passage_rows(passage_indices: Array, passage_batches: list[Array]) -> list[Array]:
    """Convert batches of passage indices to batches of row indices."""
    rows_by_passage = Sequences.from_lengths(np.argsort(passage_indices, kind="stable"), np.bincount(passage_indices))
    return [rows_by_passage[batch].ids for batch in passage_batches]


def split_into_window_rows(rows: Sequences) -> tuple[Sequences, Array]:
    """Return one row per window, with the tokens that the window scores, and each window's index into `rows`."""
    entry_rows, is_token, is_subword = get_token_rows(rows), rows.ids[:, 1] > 0, _is_subword(rows)
    is_start = rows.ids[:, 1] == WINDOW_START
    starts, windows, entries = np.flatnonzero(is_start), np.cumsum(is_start) - 1, rows.ids.copy()
    subwords = rows.offsets[entry_rows[is_token]] + entries[is_token, 1]
    windows[is_token] = windows[subwords]
    entries[is_token, 1] = 1 + subwords - starts[windows[subwords]]
    entries = np.vstack([entries[rows.offsets[entry_rows[starts]]], entries[is_token | is_subword]])
    windows = np.concatenate([np.arange(len(starts)), windows[is_token | is_subword]])
    entries = entries[np.argsort(windows, kind="stable")]
    return Sequences.from_lengths(entries, np.bincount(windows), rows.table), entry_rows[starts]


def compute_logit_indices(rows: Sequences, passage_offsets: Array, subword_cells: Array, shape: State) -> Array:
    """Return indices of shape (instance_count, output_count) into the flattened logits of all cells and prompts."""
    is_token, prompts = rows.ids[:, 1] > 0, get_prompt_numbers(rows)
    token_rows, prompts = get_token_rows(rows)[is_token], np.where(prompts < shape["prompt_count"], prompts, 0)
    cells = subword_cells[passage_offsets[token_rows] + rows.ids[is_token, 1] - 1]
    first_indices = (cells * shape["prompt_count"] + prompts[token_rows]) * shape["output_count"]
    return np.asarray(first_indices[:, None] + np.arange(shape["output_count"]))


def _is_subword(rows: Sequences) -> Array:
    return np.asarray((rows.ids[:, 1] == SUBWORD) | (rows.ids[:, 1] == WINDOW_START))
