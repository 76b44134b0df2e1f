"""Columns of a table for the user's metric and `postprocess` functions, in which numeric columns are floats."""

from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_numbers
from foldwise.data.tables import Table
from foldwise.tasks.label_normalization import MISSING_MARKERS

CODE_PATTERN = r"^\s*(0\d|\d{16})"  # a float would lose the leading zero or the last digits


def is_numeric_column(cells: pl.Series) -> bool:
    """Return whether all cells are numbers or missing values, and none matches `CODE_PATTERN`."""
    cells = cells.alias("").filter(~cells.alias("").str.strip_chars().str.to_lowercase().is_in(["", *MISSING_MARKERS]))
    return len(cells) > 0 and not to_numbers(cells).has_nulls() and not cells.str.contains(CODE_PATTERN).any()


def read_columns(table: Table, names: Sequence[str], numeric_names: Collection[str]) -> pl.DataFrame:
    """Return the columns `names`, of which those in `numeric_names` are parsed as floats."""
    cells = {name: table[name].alias("") for name in names}
    return pl.DataFrame({name: to_numbers(cells[name]) if name in numeric_names else cells[name] for name in names})


def read_metric_columns(table: Table, names: Sequence[str]) -> Array | None:
    """Return the columns `names` as a structured array for `Target.columns`, or None if there are no names."""
    if not names:
        return None
    frame = read_columns(table, names, [name for name in names if is_numeric_column(table[name])])
    arrays = [column.to_numpy().astype(str if column.dtype == pl.String else float) for column in frame]
    structured = np.empty(len(table), dtype=[(name, array.dtype) for name, array in zip(names, arrays, strict=True)])
    for name, array in zip(names, arrays, strict=True):
        structured[name] = array
    return structured
