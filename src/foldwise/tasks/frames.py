"""Labels and predictions as pandas DataFrames, for user code."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from foldwise.core.arrays import Array
from foldwise.tasks.submission_format import SubmissionFormat

if TYPE_CHECKING:
    from foldwise.tasks.base import Task

# Excludes codes such as 007, whose leading zeros a number would lose.
NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?")


def parse_label_types(labels: Sequence[str]) -> list[Any]:
    """Return `labels` as numbers if all of them are numbers, and otherwise unchanged."""
    if not all(map(NUMBER.fullmatch, labels)):
        return list(labels)
    return list(map(float if any("." in label for label in labels) else int, labels))


def to_prediction_frame(
    task: "Task", submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
) -> Any:
    """Return the prediction columns of a submission as a pandas DataFrame, in which numeric labels are numbers.

    `texts` holds the task's `source_fields` for the same rows.
    """
    frame = pl.DataFrame(task.format_predictions(submission_format, y_pred, texts))
    has_single_labels = not (submission_format.separator or task.source_fields)
    columns = [
        _parse_label_column(column, submission_format.labels) if has_single_labels else column for column in frame
    ]
    return pl.DataFrame(columns).to_pandas()


def _parse_label_column(column: pl.Series, all_labels: list[str]) -> pl.Series:
    if column.dtype != pl.String:
        return column
    labels = column.unique().to_list()
    labels = all_labels if set(labels) <= set(all_labels) else labels
    return column.replace_strict(labels, parse_label_types(labels))
