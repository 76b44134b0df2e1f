"""Scores a finished submission against a solution file."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import MissingDataError, UsageError
from foldwise.core.options import Options
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.alignment import match_ids, match_sample_rows
from foldwise.data.competition import Competition
from foldwise.data.dataset import load_dataset, read_labels
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.formats.header import is_unnamed
from foldwise.data.qrels import group_judged_solution
from foldwise.data.sources import read_tables
from foldwise.data.submission import ItemTemplate
from foldwise.data.tables import Table
from foldwise.data.user_columns import read_metric_columns
from foldwise.store.history import list_runs
from foldwise.tasks.base import Task
from foldwise.tasks.catalogue import build_placeholder_task, build_task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.workflows.steps.default_run import select_default_run

USAGE_COLUMN = "Usage"  # the solution column that assigns a row to Kaggle's Public or Private leaderboard


def score_table(competition: Competition, submission: Table, solution: Table, options: Options) -> float:
    """Return the metric of `submission` over the ids that `solution` lists."""
    metric = resolve_metric(competition.metric)
    if build_placeholder_task(metric, competition.task, bool(competition.separator), "").item_table:
        with suppress(MissingDataError):
            dataset = load_dataset(competition, resolve_data_directory(competition, options.data))
            if isinstance(template := dataset.template, ItemTemplate):
                return template.items.compute_score(template.layout, dataset.metric, solution, submission)
    solution = group_judged_solution(competition.qrels, solution, competition.target_columns[0])
    id_column, submission_id = _find_id_columns(competition, solution, submission)
    rows = _match_rows(solution, id_column, submission, submission_id)
    names = [name for name in submission.frame.columns if name != submission_id and not is_unnamed(name)]
    labels = _read_solution_labels(competition, solution, id_column, names)
    if labels.rows is not None:
        rows = rows[labels.rows]
    if all(map(submission.find_column, labels.names)):
        names = list(labels.names)
    predictions = LabelColumns([submission[name].gather(rows) for name in names], submission.source, rows=rows)

    task = _find_training_task(competition, metric, options) or _infer_solution_task(competition, metric, labels)
    source_table = _find_table_with_columns(competition, task.source_fields, solution, id_column, options)
    texts = [source_table[name].alias(name) for name in task.source_fields] if source_table else []
    texts = texts if labels.rows is None else [column.gather(labels.rows) for column in texts]
    labels, predictions = replace(labels, texts=texts), replace(predictions, texts=texts)
    task = task.add_unseen_labels(labels)
    if task.decodes_to_labels(metric) and metric.takes != "ranking":
        task = task.add_unseen_labels(predictions)
    target = task.read_target(labels)
    if metric_table := _find_table_with_columns(competition, metric.columns, solution, id_column, options):
        frame = metric_table.frame if labels.rows is None else metric_table.frame[labels.rows]
        target = replace(target, columns=read_metric_columns(replace(metric_table, frame=frame), metric.columns))
    return target.compute_metric(metric, task.parse_predictions(metric, predictions))


def _find_id_columns(competition: Competition, solution: Table, submission: Table) -> tuple[str | None, str | None]:
    """Return the id column of `solution` and that of `submission`, or None for a table without one."""

    def list_candidates(table: Table) -> list[str]:
        names = [name for name in table.frame.columns if name != USAGE_COLUMN]
        targets = set(map(table.find_column, competition.target_columns))
        return [name for name in names if name not in targets and len(names) > 1]

    names = [
        name for name in list_candidates(solution) if name == solution.frame.columns[0] or submission.find_column(name)
    ]
    id_column = (competition.id and solution.find_column(competition.id)) or next(iter(names), None)
    names = [name for name in list_candidates(submission) if id_column or ColumnProfile(submission[name]).has_id_name]
    return id_column, submission.find_column(id_column or competition.id or "id") or next(iter(names), None)


def _match_rows(solution: Table, id_column: str | None, table: Table, table_id: str | None) -> Array:
    """Return the index in `table` of each row of `solution`. Rows match by position if neither table has an id."""
    if id_column and table_id:
        return match_ids(
            solution.get_unique_ids(id_column), solution.source, table.get_unique_ids(table_id), table.source
        )
    if id_column or table_id:
        raise UsageError(
            f"{(table if id_column else solution).source} has no id column like {id_column or table_id!r}."
        )
    return match_sample_rows(solution, [], table, None)


def _read_solution_labels(
    competition: Competition, solution: Table, id_column: str | None, prediction_columns: list[str]
) -> LabelColumns:
    """Return the solution's label columns, which are named as in the training table or as in the submission."""
    if all(map(solution.find_column, competition.target_columns)):
        return read_labels(replace(competition, text=()), solution)
    names = [name for name in prediction_columns if solution.find_column(name)]
    names = names or [name for name in solution.frame.columns if name not in (id_column, USAGE_COLUMN)]
    if not names:
        raise UsageError(f"{solution.source} has no column of labels.")
    return read_labels(replace(competition, text=(), target=names, label_joiner=None), solution)


def _find_table_with_columns(
    competition: Competition, names: Sequence[str], solution: Table, id_column: str | None, options: Options
) -> Table | None:
    """Return a table of the solution's rows with the columns `names`, from the solution or else from the test file."""
    if not names:
        return None
    if all(map(solution.find_column, names)):
        return solution
    with suppress(UsageError, KeyError):
        test = read_tables(competition, resolve_data_directory(competition, options.data), needs_test=True)["test"]
        rows = _match_rows(solution, id_column, test, id_column)
        columns = {name: solution[name] if solution.find_column(name) else test[name].gather(rows) for name in names}
        return Table(pl.DataFrame(columns), test.source)
    return None


def _find_training_task(competition: Competition, metric: Metric, options: Options) -> Task | None:
    """Return the task of the training file, or else of a stored run, or else None.

    The solution file alone does not determine the positive class.
    """
    with suppress(MissingDataError):
        only_train = replace(competition, test=None)
        train = read_tables(only_train, resolve_data_directory(competition, options.data), needs_test=False)["train"]
        return build_task(read_labels(competition, train), metric, competition.task)
    return select_default_run(competition, options).run.task if list_runs(competition, options.runs) else None


def _infer_solution_task(competition: Competition, metric: Metric, labels: LabelColumns) -> Task:
    task = build_task(labels, metric, competition.task)
    task.require_class_order(labels)
    return task
