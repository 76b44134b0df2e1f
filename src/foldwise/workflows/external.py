"""Exports the folds for external models, and imports their predictions as a run."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.options import Options
from foldwise.core.ragged import Scores
from foldwise.data.alignment import match_ids
from foldwise.data.checks import check_data
from foldwise.data.competition import Competition, validate_name
from foldwise.data.dataset import Dataset
from foldwise.data.formats.header import is_unnamed
from foldwise.data.tables import PADDING, Table
from foldwise.store.manifest import Diagnostics, ModelRecord
from foldwise.store.runs import Run
from foldwise.tasks.external import to_row_array
from foldwise.tasks.label_normalization import normalize_labels
from foldwise.tasks.labels import LabelColumns
from foldwise.workflows.steps.save_run import save_run
from foldwise.workflows.steps.trained_models import Predictions, TrainedModel
from foldwise.workflows.steps.workspace import Workspace

FOLD_COLUMN, EXCLUSION_COLUMN = "fold", "withheld_from"


def export_folds(competition: Competition, options: Options) -> pl.DataFrame:
    workspace = Workspace.open(competition, options)
    folds = workspace.folds
    columns = [workspace.dataset.train_ids, pl.Series(FOLD_COLUMN, folds.assignment)]
    if folds.links:
        is_excluded = np.column_stack([folds.get_exclusion_mask(fold) for fold in range(folds.fold_count)])
        columns.append(pl.Series(EXCLUSION_COLUMN, [" ".join(map(str, np.flatnonzero(row))) for row in is_excluded]))
    return pl.DataFrame(columns)


def import_predictions(competition: Competition, name: str, out_of_fold: Any, test: Any, options: Options) -> Run:
    """Store external predictions as a run. Tables are matched by id, and arrays follow the order of the files."""
    start_time = time.monotonic()
    validate_name("model", name)
    workspace = Workspace.open(competition, options)
    dataset, scored = workspace.dataset, workspace.folds.scored_indices
    if test is None and dataset.test_row_count:
        raise UsageError(f"{competition.name} has a test file, so {name} needs test predictions too.")
    out_of_fold = _to_table_or_array(out_of_fold, "out-of-fold")
    out_of_fold_scores = _read_scores(out_of_fold, dataset, scored, "out-of-fold")
    test_scores = out_of_fold_scores[:0]
    if dataset.test_row_count:
        test_scores = _read_scores(_to_table_or_array(test, "test"), dataset, np.arange(dataset.test_row_count), "test")
    model = TrainedModel(name, Predictions(out_of_fold_scores, test_scores), ModelRecord())
    note = f"{name} was made outside foldwise, which cannot check its folds."
    with workspace.store.lock_shared():
        return save_run(workspace, [model], Diagnostics(findings=check_data(dataset), notes=[note]), start_time)


def _to_table_or_array(predictions: Any, role: str) -> Table | Array:
    return predictions if isinstance(predictions, Table) else to_row_array(predictions, f"The {role} predictions")


def _list_keys(predictions: Table, dataset: Dataset, rows: Array, role: str) -> list[pl.Series]:
    """Return the unique columns at `rows` that `predictions` also has, with the id first."""
    table, ids = (
        (dataset.tables["test"], dataset.test_ids) if role == "test" else (dataset.tables["train"], dataset.train_ids)
    )
    competition, template = dataset.competition, dataset.template
    excluded = {table.find_column(name) for name in (*competition.target_columns, *competition.option_columns)}
    columns = [column for column in table.frame if column.name not in excluded and not is_unnamed(column.name)]
    if template:  # the sample may rename the id
        for column in template.sample:
            if column.name not in dataset.answer.columns and len(column) == len(template.test_rows):
                columns.append(
                    column.gather(np.argsort(template.test_rows)) if role == "test" else ids.alias(column.name)
                )
    keys = [ids.gather(rows)] if predictions.find_column(ids.name) else []
    for column in columns:
        if predictions.find_column(column.name) and column.is_unique().all():
            key, cells = column.gather(rows).str.strip_chars(PADDING), predictions[column.name].str.strip_chars(PADDING)
            if key.is_in(cells.implode()).all():
                keys.append(key)
    return keys


def _read_scores(predictions: Table | Array, dataset: Dataset, rows: Array, role: str) -> Scores:
    """Return the scores at the row indices `rows` for `role`. `predictions` may include or omit the other rows."""
    task, table = dataset.task, dataset.tables["test" if role == "test" else "train"]
    keys = _list_keys(predictions, dataset, rows, role) if isinstance(predictions, Table) else []
    if isinstance(predictions, Table) and keys:
        order = match_ids(keys[0], f"the {role} rows", predictions.get_unique_ids(keys[0].name), predictions.source)
    elif role != "test" and len(predictions) == len(dataset.is_labelled):
        order = np.flatnonzero(dataset.is_labelled)[rows]
    else:
        order = rows if len(predictions) == len(table) else np.arange(len(predictions))
    description = f"The {role} predictions"
    if len(order) != len(rows):
        raise UsageError(f"{description} have {len(order):,} rows; expected {len(rows):,}.")
    texts = [table[name].gather(rows).alias(name) for name in task.source_fields]
    if not isinstance(predictions, Table):
        return task.external_format.import_rows(predictions[order], texts, description)
    labels = [table[name].gather(rows) for name in dataset.competition.target_columns if table.find_column(name)]
    columns = _select_prediction_columns(predictions, order, keys, labels)
    return task.external_format.import_columns(replace(columns, texts=texts), description)


def _select_prediction_columns(
    table: Table, rows: Array, keys: list[pl.Series], labels: list[pl.Series]
) -> LabelColumns:
    """Return the columns other than `keys` and the folds, and other than copies of `labels` if any column remains."""
    excluded = {FOLD_COLUMN, EXCLUSION_COLUMN, *(table.find_column(key.name) for key in keys)}
    names = [name for name in table.frame.columns if name not in excluded and not is_unnamed(name)]
    if not names:
        raise UsageError(f"{table.source} has no column of predictions.")
    copies = {name: label for label in labels if (name := table.find_column(label.name))}
    if all(
        normalize_labels(table[name].gather(rows)).equals(normalize_labels(label)) for name, label in copies.items()
    ):
        names = [name for name in names if name not in copies] or names
    return LabelColumns([table[name].gather(rows) for name in names], table.source, rows=rows)
