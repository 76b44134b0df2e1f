"""Formats a task's labels for a custom or external model, and imports that model's scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Scores
from foldwise.tasks.frames import parse_label_types, to_prediction_frame
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.submission_format import match_labels_to_columns
from foldwise.tasks.target import Target

if TYPE_CHECKING:
    from foldwise.tasks.base import Task


@dataclass(frozen=True)
class ExternalFormat:
    """By default, predictions have shape (row_count, column_count), which `Task.import_scores` expects.

    The import methods raise `UsageError`, whose message includes `description`. The `texts` parameter holds
    `task.source_fields` for the predicted rows.
    """

    task: "Task"

    @property
    def labels(self) -> list[Any]:
        """The labels that the model predicts, in order, with the same type as in `format_labels`."""
        return parse_label_types(self.task.labels)

    def format_labels(self, target: Target, names: Sequence[str]) -> Any:
        """Return the labels by column, in the layout of the training table, whose target columns are `names`."""
        task = self.task
        has_soft_labels = target.soft is not None and task.activation.yields_probabilities
        metric = Metric("labels", lambda y_true, y_pred: 0, takes="scores" if has_soft_labels else "labels")
        columns = [pl.Series(name, [], pl.String) for name in task.get_default_columns(metric, list(names))]
        label_format = task.infer_submission_format(metric, LabelColumns(columns, "The training table"))
        return to_prediction_frame(task, label_format, target.to_matrix() if has_soft_labels else target.values)

    def import_rows(
        self, rows: Array, texts: Sequence[pl.Series], description: str, column_names: Sequence[str] = ()
    ) -> Scores:
        """Convert `rows`, which has an entry per row, to scores. `column_names` are matched to `task.labels`."""
        try:
            matrix = np.asarray(rows.tolist() if rows.dtype == object else rows, np.float64).reshape(len(rows), -1)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{description} must be numbers for each row: {error}.") from error
        if len(column_names) > 1 and self.labels:
            columns = LabelColumns([pl.Series(name, [], pl.String) for name in column_names], description)
            matrix = matrix[:, match_labels_to_columns(columns, self.task.labels)]
        return self.task.import_scores(matrix, description)

    def import_columns(self, columns: LabelColumns, description: str) -> Scores:
        """Convert the prediction `columns` of a table to scores."""
        if 0 < len(self.labels) < len(columns.cells):
            raise UsageError(
                f"{description} have the columns {', '.join(columns.names[:20])}; expected the id and at most "
                f"{len(self.labels)} of predictions. Remove the others, or check the id's name and values."
            )
        return self.import_rows(columns.parse_numbers(), columns.texts, description, columns.names)


def to_row_array(predictions: Any, description: str) -> Array:
    """Return an array with an entry per row, which may be an object, from a sequence, DataFrame or tensor."""
    predictions = _detach_tensor(predictions)
    if hasattr(predictions, "__array__") and np.ndim(predictions):
        return np.asarray(predictions)
    try:
        return np.fromiter(map(_detach_tensor, predictions), dtype=object)
    except TypeError as error:
        raise UsageError(f"{description} must be numbers for each row, not {type(predictions).__name__}.") from error


def _detach_tensor(values: Any) -> Any:
    return values.detach().cpu().double().numpy() if hasattr(values, "detach") else values
