"""Applies a `write` function that changes the number of rows, such as a pivot after a `read` that melts."""

from collections.abc import Callable
from typing import Any

import polars as pl

from foldwise.core.errors import UsageError
from foldwise.data.tables import Table, to_table

WRITE_SOURCE = "the adapter's `write`"


def reshape_submission(
    write: Callable[[Any], Any], predictions: pl.DataFrame, test: Table, sample: pl.DataFrame | None
) -> pl.DataFrame:
    """Call `write` on `predictions` and the other columns of `test`. Return its result in the order of `sample`."""
    result = _call_write(write, predictions, test)
    return result if sample is None else _align_with_sample(result, sample)


def check_reshaping(
    write: Callable[[Any], Any], placeholders: pl.DataFrame, test: Table, sample: pl.DataFrame | None
) -> None:
    """Raise UsageError before training if `write` does not produce the sample's rows and columns."""
    try:
        result = _call_write(write, placeholders, test)
    except Exception:  # `write` may reject `placeholders` and still accept real predictions
        return
    if sample is not None:
        _align_with_sample(result, sample)


def _call_write(write: Callable[[Any], Any], predictions: pl.DataFrame, test: Table) -> pl.DataFrame:
    other_columns = [column for column in test.frame if column.name not in predictions.columns]
    return to_table(write(predictions.hstack(other_columns).to_pandas()), WRITE_SOURCE).frame


def _align_with_sample(result: pl.DataFrame, sample: pl.DataFrame) -> pl.DataFrame:
    """Return `result` in the order of `sample`, matching rows by the fewest leading columns that are unique."""
    if set(result.columns) != set(sample.columns) or len(result) != len(sample):
        raise UsageError(
            f"The adapter's `write` returns {len(result):,} rows with the columns {result.columns}; "
            f"the sample has {len(sample):,} rows with {sample.columns}. They must match."
        )
    result = result[:, sample.columns]
    prefixes = (sample.columns[:count] for count in range(1, sample.width))
    if (keys := next((names for names in prefixes if sample[:, names].is_unique().all()), None)) is None:
        return result
    aligned = sample[:, keys].join(result, on=keys, maintain_order="left")
    if not aligned[:, keys].equals(sample[:, keys]):
        raise UsageError(f"The adapter's `write` returns other values of {', '.join(keys)} than the sample has.")
    return aligned
