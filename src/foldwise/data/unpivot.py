"""Turns a wide table into one row per (row, suffix), for a sample whose ids look like `1869_B`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from foldwise.core.cells import normalize_codes
from foldwise.core.errors import UsageError
from foldwise.data.tables import PADDING, Table

SUFFIX_PLACEHOLDER = "{}"


@dataclass(frozen=True, kw_only=True)
class Unpivot:
    """The adapter's `unpivot`.

    Attributes:
        row_id: The wide table's id column.
        id: The new id column, whose values are `row_id`, `separator` and a suffix.
        columns: The pattern of the wide columns, such as `Answer{}Text`, by the name of the new column.
        suffix_column: The name of a new column that holds the suffix.
        references: Columns whose values are suffixes, each with the new columns to look up at that suffix. The
            results are named `REFERENCE_COLUMN`.
        skip: A column that names the suffix for which a row has no prediction.
    """

    row_id: str
    id: str
    suffixes: Sequence[str]
    columns: Mapping[str, str]
    separator: str = "_"
    suffix_column: str | None = None
    references: Mapping[str, Sequence[str]] = field(default_factory=dict)
    skip: str | None = None

    def apply(self, table: Table, sample: Table | None = None) -> Table:
        """Return the long table. Without `skip`, keep only the rows that `sample` lists."""
        wide = {
            name: cells
            for name, pattern in self.columns.items()
            if (cells := self._find_suffix_columns(table, pattern))
        }
        if table.find_column(self.id) or not (wide or self.suffix_column):  # `table` is already in long format
            return table
        row_numbers = pl.int_range(len(table), eager=True).cast(pl.String)
        row_ids = table[self.row_id].str.strip_chars(PADDING) if table.find_column(self.row_id) else row_numbers
        shared = table.frame.drop(column.name for cells in wide.values() for column in cells)
        shared = shared.with_columns(self._look_up_references(table, wide))
        parts = []
        for index, suffix in enumerate(self.suffixes):
            added = {self.id: row_ids + f"{self.separator}{suffix}"}
            added |= {name: cells[index] for name, cells in wide.items()}
            added |= {self.suffix_column: pl.repeat(suffix, len(table), eager=True)} if self.suffix_column else {}
            parts.append(shared.with_columns(cells.alias(name) for name, cells in added.items()))
        positions = pl.int_range(len(table) * len(parts), eager=True)
        rows, suffix_indices = positions // len(parts), positions % len(parts)
        frame = pl.concat(parts)[suffix_indices * len(table) + rows]
        if self.skip and table.find_column(self.skip):
            frame = frame.filter(self._find_suffix_indices(table[self.skip]).gather(rows) != suffix_indices)
        elif sample and sample.find_column(self.id):
            listed = frame.filter(pl.col(self.id).is_in(sample[self.id].str.strip_chars(PADDING).implode()))
            frame = listed if len(listed) == len(sample) else frame
        return replace(table, frame=frame)

    def _find_suffix_columns(self, table: Table, pattern: str) -> list[pl.Series]:
        """Return the column of each suffix, or an empty list if no column of `table` matches `pattern`."""
        names = [pattern.replace(SUFFIX_PLACEHOLDER, suffix) for suffix in self.suffixes]
        return [table[name] for name in names] if any(map(table.find_column, names)) else []

    def _find_suffix_indices(self, cells: pl.Series) -> pl.Series:
        indices = {suffix.lower(): index for index, suffix in enumerate(self.suffixes)}
        return normalize_codes(cells).str.to_lowercase().replace_strict(indices, default=-1, return_dtype=pl.Int64)

    def _look_up_references(self, table: Table, wide: Mapping[str, list[pl.Series]]) -> list[pl.Series]:
        columns = []
        for reference, names in self.references.items():
            for name in (name for name in names if name in wide and table.find_column(reference)):
                indices, cells = self._find_suffix_indices(table[reference]), pl.repeat("", len(table), eager=True)
                for index, candidate in enumerate(wide[name]):
                    cells = candidate.zip_with(indices == index, cells)
                columns.append(cells.alias(f"{reference}_{name}"))
        return columns


def unpivot_table(settings: Mapping[str, Any] | None, table: Table, sample: Table | None = None) -> Table:
    """Apply `settings`, the adapter's optional `unpivot`. `sample` is given with the test table only."""
    if not settings:
        return table
    try:
        unpivot = Unpivot(**settings)
    except TypeError as error:
        raise UsageError(f"The adapter's `unpivot` is invalid: {error}. See docs/retrieval.md.") from error
    return unpivot.apply(table, sample)


def unpivot_tables(settings: Mapping[str, Any] | None, tables: Mapping[str, Table]) -> dict[str, Table]:
    """Unpivot the "train" and "test" entries of `tables`."""
    samples = {"train": None, "test": tables.get("sample")}
    return {
        role: unpivot_table(settings, table, samples[role]) if role in samples else table
        for role, table in tables.items()
    }
