"""Compares every column that the training and test tables share, whether or not the models read it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import infer_code_width, pad_codes
from foldwise.data.dataset import Dataset
from foldwise.data.detection.profile import ColumnProfile, compute_duplicate_fraction
from foldwise.data.fields import parse_categories, parse_dates, parse_numbers
from foldwise.data.formats.header import is_unnamed
from foldwise.data.identity import compute_group_ids
from foldwise.data.tables import Table
from foldwise.data.validation.column_shift import ColumnKind, ColumnShift, ColumnSummary
from foldwise.data.validation.summary import get_column_kinds

MIN_DUPLICATE_FRACTION = 0.3
PARSERS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "date": parse_dates,
    "number": parse_numbers,
    "category": parse_categories,
}


@dataclass(frozen=True)
class SharedColumn:
    """A column of both tables. `values` holds its parsed training values, followed by its test values."""

    name: str
    kind: ColumnKind
    values: pl.Series
    train: Table
    test: Table

    @cached_property
    def profile(self) -> ColumnProfile:
        return ColumnProfile(self.train[self.name])

    @cached_property
    def shift(self) -> ColumnShift:
        summary = ColumnSummary.from_values(self.name, self.values[: len(self.train)], self.kind)
        return summary.compare(self.values[len(self.train) :])

    @cached_property
    def group_ids(self) -> Array:
        return compute_group_ids(self.train, self.name)

    @cached_property
    def duplicate_fraction(self) -> float:
        """The fraction of the training rows whose value occurs in another training row."""
        return compute_duplicate_fraction(self.train[self.name])

    @property
    def train_numbers(self) -> Array:
        """The training values of a number or a date, NaN where missing."""
        return np.asarray(self.values[: len(self.train)].to_numpy())

    @property
    def is_identifier(self) -> bool:
        return self.profile.has_id_name or self.profile.is_user_name


def list_shared_columns(dataset: Dataset) -> dict[str, SharedColumn]:
    """Return by name the input fields, and the other columns that hold dates, numbers or recurring values."""
    competition, train, test = dataset.competition, dataset.tables["train"], dataset.tables["test"]
    kinds = get_column_kinds(dataset.records.fields)
    columns = {
        name: SharedColumn(name, kind, dataset.records.get_column(name), train, test) for name, kind in kinds.items()
    }
    reserved = [
        *dataset.records.fields.names,
        *competition.target_columns,
        competition.id,
        competition.weight,
        competition.fold_column,
    ]
    reserved = [train.find_column(name) for name in reserved if name]
    for name in train.frame.columns:
        is_shared = name not in reserved and test.find_column(name) and not is_unnamed(name)
        if is_shared and (kind := _detect_kind(ColumnProfile(train[name]))):
            test_cells = pad_codes(test[name], infer_code_width(train[name]) if kind == "category" else None)
            values = PARSERS[kind](pl.concat([train[name], test_cells.alias(name)]))
            columns[name] = SharedColumn(name, kind, values.alias(name), train, test)
    return columns


def read_times(dataset: Dataset, name: str) -> Array:
    """Return the training values of the date or number column `name`, NaN where missing."""
    cells = dataset.tables["train"][name]
    if name in dataset.records.fields.dates:
        return np.asarray(dataset.records.get_column(name)[: len(cells)].to_numpy())
    return np.asarray((parse_dates if ColumnProfile(cells).is_date else parse_numbers)(cells).to_numpy())


def _detect_kind(profile: ColumnProfile) -> ColumnKind | None:
    if profile.cells.n_unique() < 2:
        return None
    if profile.is_date:
        return "date"
    if profile.is_number and not profile.has_id_name:
        return "number"
    return "category" if compute_duplicate_fraction(profile.column) >= MIN_DUPLICATE_FRACTION else None
