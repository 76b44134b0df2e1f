"""Parses label columns as classes, booleans, soft labels or numbers, and finds the rows without a label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_numbers
from foldwise.core.errors import UsageError
from foldwise.tasks.label_normalization import (
    FALSE_LABELS,
    MISSING_MARKERS,
    NUMBER,
    TRUE_LABELS,
    are_numbers,
    find_class_indices,
    is_boolean_column,
    normalize_labels,
)

MAX_CLASS_COUNT = 5000
UNAMBIGUOUS_MISSING_MARKERS = ["#n/a", "<na>"]  # written by spreadsheets and pandas; `NA` can be a class name


@dataclass(frozen=True)
class LabelColumns:
    """The string cells of a table's label columns, with the adapter's settings for them."""

    cells: list[pl.Series]
    source: str  # the name of the table in error messages
    classes: tuple[str, ...] = ()  # the declared class order; of two classes, the positive one is last
    separator: str | None = None  # the delimiter between the labels of one cell
    rows: Array | None = None  # each cell's row index in the table, if some rows were dropped
    texts: Sequence[pl.Series] = ()  # the text columns of the same rows, for labels that refer to a text
    options: tuple[str, ...] = ()  # the names of the `texts` that hold the options of a choice task

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.cells)

    @property
    def first(self) -> pl.Series:
        return self.cells[0]

    def split_columns(self) -> list[Self]:
        return [replace(self, cells=[column]) for column in self.cells]

    def select_rows(self, rows: Array) -> Self:
        if len(rows) == len(self.first):
            return self
        cells, texts = ([column.gather(rows) for column in columns] for columns in (self.cells, self.texts))
        return replace(self, cells=cells, texts=texts, rows=rows)

    def with_decimal_points(self) -> Self:
        """Return a copy in which numbers such as `1,5` have a decimal point."""
        return replace(self, cells=[cells.str.replace(r"^\s*(-?\d+),(\d\d?)\s*$", "${1}.${2}") for cells in self.cells])

    def reject_cells(self, column: pl.Series, is_invalid: pl.Series, problem: str) -> None:
        """Raise `UsageError` for the first cell where `is_invalid` is true. `problem` completes the message."""
        if is_invalid.any():
            index = is_invalid.arg_true()[0]
            row = 1 + (index if self.rows is None else self.rows[index])
            raise UsageError(f"{self.source}, column {column.name!r}, row {row}: {column[index][:60]!r} {problem}.")

    def check_class_count(self, count: int) -> None:
        if count > MAX_CLASS_COUNT:
            raise UsageError(
                f"{self.source}: the column {self.first.name!r} has {count:,} different labels and the limit is "
                f"{MAX_CLASS_COUNT:,}. If it is a regression target, use the metric rmse."
            )

    def parse_numbers(self) -> Array:
        """Return floats of shape (row_count, column_count)."""
        parsed = [to_numbers(column) for column in self.cells]
        for column, numbers in zip(self.cells, parsed, strict=True):
            self.reject_cells(column, numbers.is_null(), "is not a plain number. Write it like 1234.5")
        return np.column_stack([numbers.to_numpy() for numbers in parsed])

    def parse_flags(self) -> Array:
        """Return 0/1 values of shape (row_count, column_count)."""
        normalized = [normalize_labels(column).str.to_lowercase() for column in self.cells]
        for column, flags in zip(self.cells, normalized, strict=True):
            self.reject_cells(column, ~flags.is_in(list(TRUE_LABELS | FALSE_LABELS)), "is not 0 or 1")
        return np.column_stack([flags.is_in(list(TRUE_LABELS)).to_numpy() for flags in normalized]).astype(np.int8)

    def are_flags(self) -> bool:
        return all(map(is_boolean_column, self.cells))

    def are_soft_labels(self) -> bool:
        """Whether all cells are numbers from 0 to 1, and at least one is neither 0 nor 1."""
        numbers = pl.concat([to_numbers(column.unique()).alias("value") for column in self.cells])
        if numbers.has_nulls() or not numbers.is_between(0, 1).all():
            return False
        return numbers.is_between(0, 1, closed="none").any()

    def infer_classes(self) -> tuple[str, ...]:
        """Return the ordered classes of the first column."""
        if self.classes:
            return self.classes
        if self.first.n_unique() > 10 * MAX_CLASS_COUNT:  # fail before the slow normalization
            self.check_class_count(self.first.n_unique())
        labels = normalize_labels(self.first)
        self.reject_cells(self.first, labels == "", "is an empty label. Fill it in or remove the row")
        counts = dict(labels.value_counts(name="count of label").iter_rows())
        self.check_class_count(len(counts))
        problem = "is not a number like the other labels. Correct it, or list it in the adapter's `classes`"
        self.reject_cells(self.first, labels.is_in(_find_non_numeric_outliers(counts)), problem)
        return _order_classes(counts)

    def parse_class_indices(self, classes: Sequence[str]) -> Array:
        indices = find_class_indices(self.first.unique().to_list(), classes)
        values = self.first.replace_strict(indices, return_dtype=pl.Int64)
        self.reject_cells(self.first, values < 0, f"is not one of the classes {', '.join(classes[:20])}")
        return values.to_numpy()


def _find_non_numeric_outliers(counts: dict[str, int]) -> list[str]:
    """Return the rare non-numeric labels among numeric classes, such as `#DIV/0!`. They are data errors."""
    words = [label for label in counts if not NUMBER.fullmatch(label)]
    max_outlier_count = max(1, sum(counts.values()) / 1000)
    if len(counts) - len(words) >= 2 and all(
        word.casefold() in MISSING_MARKERS or counts[word] <= max_outlier_count for word in words
    ):
        return words
    return []


def _order_classes(counts: dict[str, int]) -> tuple[str, ...]:
    if are_numbers(counts):
        return tuple(sorted(counts, key=float))
    if len(counts) != 2:
        return tuple(sorted(counts, key=lambda label: (label.casefold(), label)))
    # The positive class comes last: the one in TRUE_LABELS, or else the rarer.
    by_count = sorted(counts, key=lambda label: (-counts[label], label))
    return tuple(
        sorted(by_count, key=lambda label: (label.casefold() in TRUE_LABELS, label.casefold() not in FALSE_LABELS))
    )


def drop_unlabelled_rows(columns: LabelColumns, joiner: str | None = None) -> LabelColumns:
    """Keep the rows that have all their labels. With a `joiner`, keep the rows with any label, and join the columns."""
    if columns.separator:  # an empty cell is a row with an empty label set
        return columns
    is_missing = np.column_stack([_compute_missing_mask(column, columns.classes) for column in columns.cells])
    rows = np.flatnonzero(~(is_missing.all(axis=1) if joiner else is_missing.any(axis=1)))
    if not len(rows):
        raise UsageError(f"{columns.source}: no row has a label in {', '.join(columns.names)}.")
    return join_label_columns(columns.select_rows(rows), joiner) if joiner else columns.select_rows(rows)


def join_label_columns(columns: LabelColumns, joiner: str) -> LabelColumns:
    """Concatenate the label columns. An empty cell becomes `NA`, which pandas and spreadsheets save as empty."""
    parts = [column.str.strip_chars().replace("", "NA") for column in columns.cells]
    column = pl.select(pl.concat_str(parts, separator=joiner)).to_series()
    return replace(columns, cells=[column.alias(joiner.join(columns.names))])


def _compute_missing_mask(column: pl.Series, classes: tuple[str, ...]) -> Array:
    """Return a mask of missing labels. Most `MISSING_MARKERS` count only in numeric or boolean columns."""
    unique_cells = column.unique()
    words = unique_cells.str.strip_chars().str.to_lowercase()
    is_marker = words.is_in(list({*MISSING_MARKERS, *UNAMBIGUOUS_MISSING_MARKERS} - set(map(str.casefold, classes))))
    others = unique_cells.filter(~is_marker & (words != ""))
    # A negative integer outside declared non-negative classes, such as -1, marks an unlabelled row.
    has_sentinels = bool(classes) and all(map(str.isdigit, classes))
    is_sentinel = words.str.contains(r"^-[1-9]\d*(\.0+)?$") & has_sentinels
    if len(others) < 2 or (to_numbers(others).null_count() and not is_boolean_column(others)):
        is_marker &= words.is_in(UNAMBIGUOUS_MISSING_MARKERS)
    return column.is_in(unique_cells.filter(is_marker | is_sentinel | (words == "")).to_list()).to_numpy()
