"""Row ids, and integer ids of equal texts and of groups."""

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import normalize_codes
from foldwise.data.tables import PADDING, Table


def get_row_ids(table: Table, column: str | None, row_indices: Array | None = None) -> pl.Series:
    """Return the ids in `column` if they are unique, or else `row_indices`, which defaults to 0 to `len(table) - 1`."""
    if column and table.find_column(column) and (ids := table[column].str.strip_chars(PADDING)).n_unique() == len(ids):
        return ids.alias(column)
    return pl.Series("row", np.arange(len(table)) if row_indices is None else row_indices).cast(pl.String)


def compute_text_ids(texts: pl.Series) -> Array:
    return _encode_with_unique_empty_ids(texts.str.strip_chars().str.to_lowercase())


def compute_group_ids(table: Table, column: str) -> Array:
    """Return an integer per row. A row with an empty or missing `column` gets a separate group."""
    if table.find_column(column) is None:
        return np.arange(len(table))
    return _encode_with_unique_empty_ids(get_group_names(table, column))


def get_group_names(table: Table, column: str) -> pl.Series:
    return normalize_codes(table[column])


def encode_strings(strings: pl.Series) -> Array:
    """Return each string's index among the sorted distinct strings."""
    return strings.rank("dense").to_numpy().astype(np.int64) - 1


def _encode_with_unique_empty_ids(strings: pl.Series) -> Array:
    """Equal strings get equal ids, except that each empty string gets a unique id."""
    return np.where((strings == "").to_numpy(), len(strings) + np.arange(len(strings)), encode_strings(strings))
