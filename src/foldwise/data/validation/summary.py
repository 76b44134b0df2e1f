"""The summary of the training rows that a run stores, so that a kernel can check a hidden test set for shift."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from foldwise.core.arrays import sample_row_indices
from foldwise.data.dataset import Dataset
from foldwise.data.detection.placeholder import is_placeholder
from foldwise.data.fields import Fields, parse_categories
from foldwise.data.records import Records
from foldwise.data.tables import Table
from foldwise.data.validation.column_shift import SAMPLE_ROW_COUNT, ColumnKind, ColumnSummary


@dataclass(frozen=True, kw_only=True)
class TrainingSummary:
    """A bounded-size summary of each column that the models read or that the folds are grouped by."""

    fields: Fields
    replacements: dict[str, str]
    groups: tuple[str, ...]
    columns: list[ColumnSummary]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        fields, groups = dataset.input_fields, dataset.validation.plan.groups
        values = _collect_values(dataset.records[: dataset.train_row_count], fields, dataset.tables["train"], groups)
        columns = [ColumnSummary.from_values(name, *column).to_sketch() for name, column in values.items()]
        return cls(fields=fields, replacements=dict(dataset.competition.replacements), groups=groups, columns=columns)

    def describe_shift(self, test: Table) -> list[str]:
        """Return a sentence for each column whose values in `test` differ from its summary in `columns`."""
        try:
            return [] if is_placeholder(test) else self._compare_columns(test)
        except Exception as error:  # Kaggle discards the submission of a kernel that raises
            return [f"The comparison with the training rows failed: {error}"]

    def _compare_columns(self, test: Table) -> list[str]:
        test = replace(test, frame=test.frame[sample_row_indices(len(test), SAMPLE_ROW_COUNT)])
        fields = self.fields.select([name for name in self.fields.names if test.find_column(name)])
        records = Records.from_tables([test], fields, self.replacements)
        summaries, messages = {summary.name: summary for summary in self.columns}, []
        for name, (values, _) in _collect_values(records, fields, test, self.groups).items():
            shift = summaries[name].compare(values)
            if name in self.groups:
                if (seen_fraction := 1 - shift.bin_fractions[-1]) > 0.5:
                    messages.append(
                        f"{name}: {seen_fraction:.0%} of the test values occur in training. The folds held out whole "
                        "groups, so the CV score may be pessimistic."
                    )
            elif difference := shift.describe():
                messages.append(f"{name}: {difference}. The models read it, so the CV score may be optimistic.")
        return messages


def get_column_kinds(fields: Fields) -> dict[str, ColumnKind]:
    """Return the `ColumnKind` of each field. The texts in `fields.repeated`, such as prompts, are categories."""
    names: dict[ColumnKind, tuple[str, ...]] = {
        "text": fields.varied_texts,
        "category": (*fields.repeated, *fields.categories),
        "number": fields.numbers,
        "date": fields.dates,
    }
    return {name: kind for kind in names for name in names[kind]}


def _collect_values(
    records: Records, fields: Fields, table: Table, groups: tuple[str, ...]
) -> dict[str, tuple[pl.Series, ColumnKind]]:
    """Return the parsed values and the kind of each field and group column, by name."""
    columns = {name: (records.get_column(name), kind) for name, kind in get_column_kinds(fields).items()}
    for name in filter(table.find_column, groups):
        columns[name] = parse_categories(table[name]), "category"
    return columns
