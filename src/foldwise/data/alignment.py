"""Matches the rows of two tables by their ids, or by another column that they share."""

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import strip_leading_zeros
from foldwise.core.errors import UsageError
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.formats.header import is_unnamed
from foldwise.data.tables import Table


def find_key_column(column: pl.Series, table: Table, id_column: str | None = None) -> str | None:
    """Return the column of `table` with the values of `column` in any order. Only a unique column may be renamed."""
    if len(column) != len(table):
        return None
    others = [id_column, *sorted(table.frame.columns, key=is_unnamed)] if column.is_unique().all() else []
    names = filter(None, (table.find_column(column.name), *others))
    return next(
        (name for name in names if _normalize_keys(table[name]).sort().equals(_normalize_keys(column).sort())), None
    )


def _normalize_keys(column: pl.Series) -> pl.Series:
    """Strip whitespace and the leading zeros of integers, unless that makes distinct values equal."""
    keys = strip_leading_zeros(column.str.strip_chars())
    return keys if keys.n_unique() == column.n_unique() else column


def match_sample_rows(sample: Table, key_columns: list[str], test: Table, id_column: str | None) -> Array:
    """Return the index in `test` of each row of `sample`. Raises UsageError if `key_columns` identify other rows."""
    keys = [sample[name] for name in sorted(key_columns, key=is_unnamed)]
    pairs = [(key, test[name]) for key in keys if (name := find_key_column(key, test, id_column))]
    if id_column and keys and ((name := sample.find_column(id_column)) or not pairs):
        sample_ids, ids = sample.get_unique_ids(name or keys[0].name), test.get_unique_ids(id_column)
        rows = match_ids(sample_ids, sample.source, ids, test.source)
        match_ids(ids, test.source, sample_ids, sample.source)
        return rows
    if len(sample) != len(test):
        raise UsageError(
            f"{sample.source} has {len(sample):,} rows and {test.source} has {len(test):,}. They must match."
        )
    rows = np.arange(len(test))
    if pairs:
        key, test_key = map(_normalize_keys, max(pairs, key=lambda pair: pair[0].n_unique()))
        if not key.equals(test_key):
            if key.n_unique() < test.frame.n_unique():
                raise UsageError(
                    f"{sample.source} is in another order than {test.source}, and {key.name!r} is not unique."
                )
            rows[key.arg_sort().to_numpy()] = test_key.arg_sort().to_numpy()
    elif keys and not any(np.array_equal(keys[0].cast(pl.Int64, strict=False), rows + start) for start in (0, 1)):
        for column in test.frame:
            if ColumnProfile(column).has_id_name and column.is_unique().all():
                raise UsageError(
                    f"The ids in {keys[0].name!r} of {sample.source} differ from {column.name!r} of {test.source}."
                )
    return rows


def match_ids(requested_ids: pl.Series, requested_source: str, ids: pl.Series, source: str) -> Array:
    """Return the index in `ids` of each of `requested_ids`. `source` and `requested_source` are for error messages."""
    if requested_ids.equals(ids):
        return np.arange(len(ids))
    rows = requested_ids.replace_strict(ids, pl.int_range(len(ids), eager=True), default=-1)
    if len(missing := requested_ids.filter(rows < 0)):
        raise UsageError(
            f"{source} lacks {len(missing):,} of the ids in {requested_source}, such as {missing[0]!r}. "
            "Use files of the same download, and keep spreadsheets from reformatting ids."
        )
    return rows.to_numpy()
