"""Adapter fields that the user sets explicitly, which take precedence over detection."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

from foldwise.core.errors import UsageError
from foldwise.data.tables import Table
from foldwise.tasks.metrics.base import MetricLike

Names = str | Sequence[str] | None  # a string may be a comma-separated list


@dataclass(frozen=True, kw_only=True)
class Overrides:
    """Each attribute is the adapter field of the same name. A field that is None is detected."""

    text: Names = None
    options: Names = None
    numbers: Names = None
    categories: Names = None
    dates: Names = None
    ignore: Names | Mapping[str, str] = None
    target: Names = None
    id: str | None = None
    group: str | None = None  # "" disables grouping
    weight: str | None = None
    fold_column: str | None = None
    metric: MetricLike | None = None
    task: str | None = None
    classes: Names = None
    separator: str | None = None
    label_joiner: str | None = None
    encoding: str | None = None
    corpus: str | None = None

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Build from the entries of `arguments` that name a field, and ignore the others."""
        return cls(**{field.name: arguments[field.name] for field in fields(cls) if field.name in arguments})

    def get_values(self, field: str) -> list[str]:
        value = getattr(self, field)
        return [value] if isinstance(value, str) and value else [str(name) for name in value or ()]

    def split_values(self, field: str) -> list[str]:
        return [part.strip() for name in self.get_values(field) for part in name.split(",")]

    def resolve_columns(self, table: Table, field: str) -> list[str]:
        """Return the names in `table` of the columns in `field`. A value that names no column is split at commas."""
        values = self.get_values(field)
        names = (part for value in values for part in ([value] if table.find_column(value) else value.split(",")))
        return list(dict.fromkeys(table[name.strip()].name for name in names))

    def resolve_ignored_columns(self, table: Table) -> dict[str, str]:
        """Return the reason for each ignored column."""
        if isinstance(self.ignore, Mapping):
            return {table[name].name: reason for name, reason in self.ignore.items()}
        return dict.fromkeys(self.resolve_columns(table, "ignore"), "as asked")


def build_ambiguous_column_error(field: str, table: Table, candidates: list[str]) -> UsageError:
    names = ", ".join(candidates or table.frame.columns)
    return UsageError(
        f"{table.source}: cannot tell which column is the {field}. Name it with --{field}; candidates: {names}."
    )
