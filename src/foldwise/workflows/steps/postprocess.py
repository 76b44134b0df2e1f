"""Applies the adapter's `postprocess` function to out-of-fold, test and kernel predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.blending.cross_validation import CvResult, restore_row_order
from foldwise.core.arrays import Array
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.portable_pickle import PYTHON_VERSION, pickle_user_code
from foldwise.core.ragged import get_values
from foldwise.core.renames import unpickle
from foldwise.core.state import State
from foldwise.core.user_code import locate_user_errors
from foldwise.data.dataset import Dataset
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.data.tables import Table, to_table
from foldwise.data.user_columns import is_numeric_column, read_columns
from foldwise.store.runs import Run
from foldwise.tasks.base import Task
from foldwise.tasks.frames import parse_label_types, to_prediction_frame
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.submission_format import SubmissionFormat

STATE_NAME = "postprocess"  # the subdirectory of a run that stores the `Postprocessor` state
SOURCE = "The result of `postprocess`"


@dataclass(frozen=True)
class Postprocessor:
    """The adapter's `postprocess`, with the columns and formats that build its arguments identically for any table."""

    function: Callable[[Any, Any], Any]
    task: Task
    submission_format: SubmissionFormat
    fields: Fields  # provides the stored formats that the numeric fields are parsed with
    columns: list[str]  # the columns of the `rows` argument of `function`, without targets and train-only columns
    numeric_columns: list[str]

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self | None:
        """Return None if the competition has no `postprocess`."""
        competition, fields, train = dataset.competition, dataset.records.fields, dataset.tables["train"]
        if competition.postprocess is None:
            return None
        targets, test = set(map(train.find_column, competition.target_columns)), dataset.tables.get("test", train)
        columns = [name for name in train.frame.columns if name not in targets and test.find_column(name)]
        strings = {train.find_column(name) for name in (competition.id, *fields.texts) if name}
        numeric_columns = [name for name in columns if name not in strings and is_numeric_column(train[name])]
        return cls(competition.postprocess, dataset.task, dataset.answer, fields, columns, numeric_columns)

    @classmethod
    def from_run(cls, run: Run) -> Self | None:
        """Return the postprocessor stored in `run`, or None. The current adapter's `postprocess` is ignored."""
        if run.manifest.results.postprocess is None:
            return None
        state, data = run.load_state(STATE_NAME), run.manifest.data
        if state["python"] not in (None, PYTHON_VERSION):
            raise FoldwiseError(
                f"Run {run.id} stores `postprocess` as bytecode of Python {state['python']}. "
                f"Run `foldwise blend {run.competition.name} {run.id}` to store it again."
            )
        function = unpickle(state["function"])
        return cls(function, run.task, data.answer, data.fields, state["columns"], state["numeric_columns"])

    @property
    def description(self) -> str:
        """The function's name and a short fingerprint of its code."""
        return f"{getattr(self.function, '__name__', 'function')}@{compute_fingerprint(self.function)[:6]}"

    def to_state(self) -> State:
        content, required_versions = pickle_user_code(self.function)
        state = {"function": content, "python": required_versions.get("Python")}
        return state | {"columns": self.columns, "numeric_columns": self.numeric_columns}

    def apply(self, table: Table, y_pred: Array) -> pl.DataFrame:
        """Return the submission's prediction columns for the rows of `table`, whose predictions are `y_pred`."""
        texts = [table[name] for name in self.task.source_fields]
        predictions = to_prediction_frame(self.task, self.submission_format, y_pred, texts)
        with locate_user_errors(UsageError):
            result = self.function(self._build_rows(table), predictions.copy())
        frame = _validate_result(result, predictions)
        return frame.with_columns(self._format_labels(column) for column in frame)

    def _format_labels(self, column: pl.Series) -> pl.Series:
        """Undo `parse_label_types`: replace each numeric label in `column` by its string in `submission_format`."""
        labels = self.submission_format.labels
        if self.submission_format.outputs is not None or column.dtype == pl.String:
            return column
        strings = dict(zip(parse_label_types(labels), labels, strict=True))
        return pl.Series(column.name, [strings.get(value, str(value)) for value in column])

    def rescore(self, result: CvResult, dataset: Dataset, rows: Array, folds: Array) -> CvResult:
        """Apply `function` to each fold of `result`, the predictions of the training `rows`, and recompute the score.

        `function` is called once per fold, since the other folds' predictions come from models that were trained on
        this fold's labels.
        """
        train, by_fold = dataset.tables["train"], []
        for fold in np.unique(folds):
            table = replace(train, frame=train.frame[rows[folds == fold]])
            frame = to_table(self.apply(table, result.y_pred[folds == fold]), SOURCE).frame
            texts = [table[name].alias(name) for name in self.task.source_fields]
            by_fold.append(LabelColumns(list(frame), SOURCE, texts=texts))
        predictions = [
            (result.scores[folds == fold], self.task.parse_predictions(dataset.metric, cells))
            for fold, cells in zip(np.unique(folds), by_fold, strict=True)
        ]
        rescored = CvResult.from_folds(predictions, dataset.target[rows], folds, dataset.metric)
        if rescored.y_pred.dtype == object != result.y_pred.dtype:  # span texts are scored, and token offsets stored
            offsets = restore_row_order([self.task.read_target(cells).values for cells in by_fold], folds)
            return replace(rescored, y_pred=get_values(offsets))
        return rescored

    def _build_rows(self, table: Table) -> Any:
        rows = read_columns(table, list(filter(table.find_column, self.columns)), self.numeric_columns)
        numbers = self.fields.select(list(filter(table.find_column, self.fields.numbers)))
        parsed = Records.from_tables([table], replace(numbers, id=None), {}).frame
        return rows.with_columns(parsed.get_columns()).to_pandas()


def _validate_result(result: Any, predictions: Any) -> pl.DataFrame:
    """Return `result` with the columns and the row order of `predictions`."""
    import pandas as pd

    expected = f"{len(predictions):,} rows of {list(predictions.columns)}"
    if result is None:
        raise UsageError(f"`postprocess` returned None. It must return the predictions: {expected}.")
    frame = pd.DataFrame(result)
    if set(predictions.columns) <= set(frame.columns):
        frame = frame[predictions.columns]
    if frame.shape != predictions.shape:
        raise UsageError(f"`postprocess` returned the shape {frame.shape}; expected {expected}.")
    if frame.index.sort_values().equals(predictions.index):  # `postprocess` may have sorted the rows
        frame = frame.sort_index()
    frame = frame.set_axis(predictions.columns, axis=1)
    if frame.isna().any(axis=None) or np.isinf(frame.select_dtypes("number")).any(axis=None):
        raise UsageError("`postprocess` returned missing or infinite predictions.")
    columns = []
    for name, column in frame.items():
        is_integer = column.dtype.kind == "b" or (
            predictions[name].dtype.kind == "i" and column.dtype.kind == "f" and (column % 1 == 0).all()
        )
        values = column.astype(int) if is_integer else column
        columns.append(
            pl.Series(str(name), values.to_numpy() if values.dtype.kind in "if" else values.map(str).tolist())
        )
    return pl.DataFrame(columns)
