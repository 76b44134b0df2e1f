"""Frequency tables keyed by 64-bit hashes, fitted once and looked up for new rows."""

from dataclasses import replace
from hashlib import blake2b

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.key_index import KeyIndex, sum_by_key
from foldwise.features.tokenized.sequences import Sequences


def hash_strings(strings: pl.Series) -> Array:
    """Return a stable uint64 hash per string. Polars' `hash` is avoided because it differs between versions."""
    if strings.is_empty():
        return np.zeros(0, dtype=np.uint64)
    unique = strings.unique(maintain_order=True)
    digests = b"".join(blake2b(string.encode(), digest_size=8).digest() for string in unique.to_list())
    indices = strings.replace_strict(unique, pl.int_range(len(unique), eager=True), return_dtype=pl.Int64)
    return np.frombuffer(digests, dtype=np.uint64)[indices.to_numpy()]


def hash_tokens(tokens: Sequences) -> Sequences:
    """Replace token ids, which are specific to a batch, by the hashes of their words."""
    return replace(tokens, ids=hash_strings(pl.Series(tokens.table, dtype=pl.String)).view(np.int64)[tokens.ids])


def build_count_table(keys: Array, counts: Array | None = None, min_count: int = 2) -> Array:
    """Return an array of shape (2, key_count): the keys that occur at least `min_count` times, and their counts.

    `counts` gives a weight to each element of `keys`; the default is 1.
    """
    unique, totals = np.unique(keys, return_counts=True) if counts is None else sum_by_key(keys, counts)
    is_kept = totals >= min_count
    return np.stack([unique[is_kept], totals[is_kept].astype(np.uint64)])


def find_key_indices(table: Array, keys: Array) -> Array:
    """Return each key's column index in `table`, or -1 if it is absent."""
    return KeyIndex(table[0]).find_indices(keys)


def look_up_counts(table: Array, keys: Array, default: float = 1) -> Array:
    return np.append(table[1].astype(np.float32), np.float32(default))[find_key_indices(table, keys)]
