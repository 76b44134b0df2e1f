"""The base class of submissions whose row count may differ from the test table's."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from pkgutil import resolve_name

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import normalize_name, split_name
from foldwise.core.errors import UsageError
from foldwise.data.identity import get_row_ids
from foldwise.data.tables import Table
from foldwise.tasks.base import Task
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.spans import SpanSet
from foldwise.tasks.submission_format import ItemLayout
from foldwise.tasks.target import Target
from foldwise.tasks.tokens.base import NamedSpan, TokenTask
from foldwise.tasks.tokens.documents import split_items

TOKEN_WORDS = {"token", "word", "position"}


@dataclass(frozen=True)
class ItemTable(ABC):
    """Converts between the test rows' spans and a table of items.

    `ItemLayout.roles` gives each column a role. The common roles are `id` (the test row's id), `field` (the test column
    of the same name), `counter` (the row number), `label` and `text`. The suffix `+1` means one-based numbering.
    """

    task: TokenTask
    test: Table
    id_column: str | None
    sample: Table | None

    @property
    def _ids(self) -> pl.Series:
        return get_row_ids(self.test, self.id_column)

    def infer_layout(self, targets: list[str]) -> ItemLayout | None:
        """Return the layout of `sample`, or None if `sample` is None or has a row per test row."""
        sample = self.sample
        if sample is None:
            return None
        other_names = [name for name in sample.frame.columns[1:] if name in targets or not self.test.find_column(name)]
        if len(sample) == len(self.test) and len(other_names) <= 1:
            return None
        if (layout := self._infer_roles(sample, targets)) is None:
            raise UsageError(
                f"{sample.source} has {len(sample):,} rows for the {len(self.test):,} of {self.test.source}, and its "
                f"columns {sample.frame.columns} do not identify their tokens or spans. "
                "Use files of the same download, or give the adapter a `write`."
            )
        return layout

    def _infer_generic_column_role(self, column: pl.Series) -> str | None:
        is_id_name = normalize_name(column.name) == normalize_name(self.id_column or "")
        if is_id_name and column.is_in(self._ids.implode()).all():
            return "id"
        if not is_id_name and self.test.find_column(column.name):
            return "field"
        for suffix, first in (("", 0), ("+1", 1)):
            is_counter = column.to_list() == list(map(str, range(first, first + len(column))))
            if is_counter and not TOKEN_WORDS.intersection(split_name(column.name)):
                return f"counter{suffix}"
        return None

    @abstractmethod
    def _infer_roles(self, sample: Table, targets: list[str]) -> ItemLayout | None:
        """Return None if the columns of `sample` do not identify the items."""

    def format_items(self, layout: ItemLayout, y_pred: Array) -> pl.DataFrame:
        """Return the submission for the test rows' `y_pred`."""
        spans = self.task.name_spans(SpanSet.from_strings(y_pred))
        return self._format_rows(layout, list(zip(spans, self.test[self.task.passage], strict=True)))

    @abstractmethod
    def _format_rows(self, layout: ItemLayout, rows: list[tuple[list[NamedSpan], str]]) -> pl.DataFrame:
        """Return the submission for each test row's spans and passage."""

    @abstractmethod
    def parse_items(self, layout: ItemLayout, items: Table) -> list[list[NamedSpan]]:
        """Return the spans that `items` lists for each test row."""

    def compute_score(self, layout: ItemLayout, metric: Metric, solution: Table, submission: Table) -> float:
        """Score all test rows. A row that `solution` does not list has no span."""
        token_counts = [len(split_items(cell)) for cell in self.test[self.task.passage]]
        true_rows, predicted_rows = (self.parse_items(layout, table) for table in (solution, submission))
        return score_spans(self.task, metric, token_counts, true_rows, predicted_rows)


def score_spans(task: TokenTask, metric: Metric, token_counts: list[int], *sides: list[list[NamedSpan]]) -> float:
    """`sides` are the true and then the predicted spans of each row. Span types need not be in `task.labels`."""
    labels = sorted({*task.labels, *(name for rows in sides for spans in rows for _, _, name in spans)})
    y_true, y_pred = (
        SpanSet.from_lists([[(a, b, labels.index(name)) for a, b, name in spans] for spans in rows]).to_strings()
        for rows in sides
    )
    texts = np.array([[""] * len(y_true), list(map(str, token_counts)), y_true], dtype=object).T
    target = Target.from_values(replace(task, labels=tuple(labels)), y_true)
    return replace(target, texts=texts).compute_metric(metric, y_pred)


def load_item_table(task: Task, test: Table, id_column: str | None, sample: Table | None) -> ItemTable | None:
    """Return None if `task` has no `item_table`."""
    return resolve_name(task.item_table)(task, test, id_column, sample) if task.item_table else None


def renumber_rows(layout: ItemLayout, frame: pl.DataFrame) -> pl.DataFrame:
    firsts = {name: int(role.endswith("+1")) for name, role in layout.roles.items() if role.startswith("counter")}
    return frame.with_columns(pl.Series(name, np.arange(len(frame)) + first) for name, first in firsts.items())
