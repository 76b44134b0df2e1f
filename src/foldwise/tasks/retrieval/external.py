"""An external retrieval model returns each query's ranked keys, its scores by key, or a score per document."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_cell
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Ragged, Scores
from foldwise.tasks.external import ExternalFormat
from foldwise.tasks.labels import LabelColumns

if TYPE_CHECKING:
    from foldwise.tasks.retrieval.task import Retrieval


@dataclass(frozen=True)
class DocumentFormat(ExternalFormat):
    task: "Retrieval"

    @property
    def labels(self) -> list[Any]:
        return list(self.task.labels[: self.task.document_count])

    def import_rows(
        self, rows: Array, texts: Sequence[pl.Series], description: str, column_names: Sequence[str] = ()
    ) -> Scores:
        first_row = np.array(rows[:1].tolist())
        if first_row.size > 1 and first_row.dtype.kind == "f":
            return super().import_rows(rows, texts, description, column_names)
        cells = [pl.Series("keys", list(map(_serialize_row, column))) for column in rows.reshape(len(rows), -1).T]
        return self._import_keys(LabelColumns(cells, description), description)

    def import_columns(self, columns: LabelColumns, description: str) -> Scores:
        if len(columns.cells) == self.task.document_count:
            return super().import_columns(columns, description)
        return self._import_keys(columns, description)

    def _import_keys(self, columns: LabelColumns, description: str) -> Ragged:
        """A key without a score gets its reciprocal rank."""
        scores = None
        if columns.first.str.contains(r'^\s*\{\s*"[^"]*"\s*:').any():
            try:
                (cells,) = columns.cells
                rows = [json.loads(cell or "{}") for cell in cells]
                scores = np.array([float(score) for row in rows for score in row.values()])
            except (AttributeError, TypeError, ValueError) as error:
                raise UsageError(f"{description} must be one column of JSON objects with a number per key.") from error
            columns = replace(columns, cells=[pl.Series(cells.name, [to_cell(list(row)) for row in rows])])
        documents = self.task.parse_documents(columns)
        scores = 1 / (1 + documents.positions) if scores is None else scores
        if len(np.unique(documents.keys[documents.ids < len(self.task.labels)])) != len(scores):
            raise UsageError(
                f"{description} have an unknown or repeated key. Pass each row's distinct corpus keys, its scores by "
                f"key, or a float for each of the {self.task.document_count:,} documents."
            )
        return Ragged(self.task.activation.validate_scores(scores[:, None], description), documents)


def _serialize_row(row: Any) -> str:
    return to_cell({str(key): score for key, score in row.items()} if isinstance(row, dict) else row)
