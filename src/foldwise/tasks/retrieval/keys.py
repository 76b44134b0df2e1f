"""Converts between cells that list document keys, lists of document indices, and serialized index lists."""

import re
from itertools import pairwise

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import normalize_codes
from foldwise.core.ragged import Instances
from foldwise.tasks.label_lists import detect_list_style, split_labels
from foldwise.tasks.label_normalization import MISSING_MARKERS

DELIMITERS = (";", "|", ",", " ")
MAX_DELIMITER_KEY_FRACTION = 0.01  # a character in a larger fraction of the keys is not a delimiter


def match_keys(keys: pl.Series, corpus_keys: pl.Series) -> pl.Series:
    """Return `keys` in the format of `corpus_keys`. Without an exact match, `12` and `12.0` match if unambiguous."""
    keys, codes = keys.str.strip_chars(), normalize_codes(corpus_keys)
    is_alias = (codes != corpus_keys) & codes.is_unique()
    matches = normalize_codes(keys).replace(codes.filter(is_alias), corpus_keys.filter(is_alias))
    return keys.zip_with(keys.is_in(corpus_keys.implode()), matches)


def list_delimiters(corpus_keys: pl.Series) -> list[str]:
    """Return the characters that can separate `corpus_keys` in a cell."""
    max_count = MAX_DELIMITER_KEY_FRACTION * len(corpus_keys)
    return [text for text in DELIMITERS if corpus_keys.str.contains(text, literal=True).sum() <= max_count]


def detect_key_separator(cells: pl.Series, corpus_keys: pl.Series) -> str | None:
    """Return the list style or the delimiter of `cells`, or None if no cell has either."""
    lists = cells.filter(~match_keys(cells, corpus_keys).is_in(corpus_keys.implode())).str.strip_chars()
    delimiters = (text for text in list_delimiters(corpus_keys) if lists.str.contains(text, literal=True).any())
    return detect_list_style(lists) or next(delimiters, None)


def split_keys(cells: pl.Series, corpus_keys: pl.Series, separator: str | None = None) -> tuple[Array, pl.Series]:
    """Return `(row_indices, keys)`, with one entry for each key in `cells`.

    Without `separator`, cells are list literals or are split into lines. A line that is not a key is split at
    any of `list_delimiters`.
    """
    cells = match_keys(cells, corpus_keys).alias("key")
    frame, is_one_key = cells.to_frame("cell").with_row_index("row"), pl.col("cell").is_in(corpus_keys.implode())
    if detect_list_style(cells):
        lists = pl.Series("key", split_labels(cells, None, str.strip), pl.List(pl.String))
    elif separator:
        lists = cells.str.split(separator)
    else:
        lines = pl.when(is_one_key).then(pl.concat_list("cell")).otherwise(pl.col("cell").str.split("\n"))
        frame = frame.with_columns(cell=lines).explode("cell").with_columns(pl.col("cell").str.strip_chars())
        lists = frame["cell"].str.extract_all(rf"[^\t{re.escape(''.join(list_delimiters(corpus_keys)))}]+")
    frame = frame.with_columns(key=pl.when(is_one_key).then(pl.concat_list("cell")).otherwise(lists))
    frame = frame.filter(pl.col("key").list.len() > 0).explode("key")
    keys = match_keys(frame["key"], corpus_keys)
    is_missing = keys.str.to_lowercase().is_in(["", *MISSING_MARKERS]) & ~keys.is_in(corpus_keys.implode())
    return frame["row"].filter(~is_missing).to_numpy().astype(np.int64), keys.filter(~is_missing)


def serialize_documents(documents: Instances) -> Array:
    """Return each row's document indices as one string, such as `12 7`."""
    ids, offsets = documents.ids.tolist(), documents.row_offsets.tolist()
    rows = (ids[start:end] for start, end in pairwise(offsets))
    return np.array([" ".join(map(str, row)) for row in rows], dtype=object)


def deserialize_documents(values: Array) -> Instances:
    """The inverse of `serialize_documents`."""
    lengths = np.array([value.count(" ") + 1 if value else 0 for value in values], dtype=np.int64)
    return Instances.from_lengths(lengths, np.fromstring(" ".join(filter(None, values)), dtype=np.int32, sep=" "))
