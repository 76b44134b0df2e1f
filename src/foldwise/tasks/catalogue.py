"""The tasks by name, task inference from the labels and the metric, and task serialization."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.cells import to_numbers
from foldwise.core.errors import UsageError, require_known
from foldwise.tasks.base import Task
from foldwise.tasks.binary import Binary, build_single_label_task
from foldwise.tasks.choice.task import Choice
from foldwise.tasks.classification import Classification
from foldwise.tasks.label_lists import detect_list_style
from foldwise.tasks.label_normalization import are_numbers, normalize_labels
from foldwise.tasks.label_slots import detect_slot_padding
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.multilabel import MultiLabel
from foldwise.tasks.multitarget import MultiTarget
from foldwise.tasks.ordinal import Ordinal
from foldwise.tasks.regression import Regression
from foldwise.tasks.retrieval.task import Retrieval
from foldwise.tasks.spans.task import Spans
from foldwise.tasks.tokens.multi_spans import MultiSpans, are_span_lists
from foldwise.tasks.tokens.task import Tokens, are_tag_lists

TASKS: dict[str, type[Task]] = {
    task.name: task
    for task in (
        Binary,
        Multiclass,
        MultiLabel,
        MultiTarget,
        Ordinal,
        Regression,
        Retrieval,
        Choice,
        Tokens,
        MultiSpans,
        Spans,
    )
}
MAX_INTEGER_CLASS_COUNT = 50  # more unique integer labels imply regression, if the metric supports regression


def select_labelled_rows(
    columns: LabelColumns, metric: Metric | None, declared: str | None, joiner: str | None
) -> LabelColumns:
    """Keep the rows that have a label. Whether an empty cell is a missing label depends on the task."""
    declared = _resolve_token_task(columns, metric, declared)
    if not joiner and _may_have_slot_columns(columns, metric, declared):
        return columns  # an empty slot is not a missing label
    if declared == Retrieval.name and metric and metric.takes != "ranking":
        return columns  # an empty cell is a query without a relevant document
    name = declared or (Spans.name if _metric_implies_spans(columns, metric) else Multiclass.name)
    return TASKS.get(name, Multiclass).select_labelled_rows(columns, joiner)


def build_task(columns: LabelColumns, metric: Metric | None, declared: str | None = None) -> Task:
    """Build the `declared` or inferred task from `columns`. Raise `UsageError` if `metric` cannot score the task."""
    if declared:
        require_known("task", declared, TASKS)
    declared = _resolve_token_task(columns, metric, declared)
    if not columns.classes and (declared == Ordinal.name or (metric and metric.takes == "grades")):
        columns = columns.with_decimal_points()
    task = TASKS[declared or infer_task_name(columns, metric)].from_training_labels(columns, metric)
    if isinstance(task, Multiclass):
        task = build_single_label_task(task.labels)
    if metric is None:
        return task
    if not task.supports_metric(metric):
        raise UsageError(
            f"{columns.source}: the labels ({', '.join(task.labels[:8])}) make this a {task.name} task, and "
            f"{metric.name} supports only {', '.join(sorted(metric.tasks or ()))}. "
            "Fix the labels or choose another metric."
        )
    if metric.takes == "grades" and not columns.classes:
        _require_class_order(columns, metric)
    return task


def _resolve_token_task(columns: LabelColumns, metric: Metric | None, declared: str | None) -> str | None:
    """Return the name of a token task if the labels are tags or lists of spans, and otherwise `declared`."""
    if declared not in (None, Spans.name) or columns.separator:
        return declared
    if len(columns.cells) == 1 and are_span_lists(columns.first, columns.texts, metric):
        return MultiSpans.name
    if declared:
        return MultiSpans.name if _requires_multiple_spans(metric) else declared
    return Tokens.name if len(columns.cells) == 1 and are_tag_lists(columns.first, columns.texts) else None


def _requires_multiple_spans(metric: Metric | None) -> bool:
    return metric is not None and MultiSpans.supports_metric(metric) and not Spans.supports_metric(metric)


def _require_class_order(columns: LabelColumns, metric: Metric) -> None:
    for column in columns.split_columns():
        classes = column.infer_classes()
        if len(classes) > 2 and not are_numbers(classes):
            raise UsageError(
                f"{columns.source}: {metric.name} needs the order of the classes {', '.join(classes[:20])}. "
                "Give it with `new --classes low,medium,high`, or as the adapter's `classes`."
            )


def infer_task_name(columns: LabelColumns, metric: Metric | None) -> str:
    """Infer the task from the label columns and the metric."""
    if metric and metric.tasks and len(metric.tasks) == 1:
        return next(iter(metric.tasks))
    allows_regression = metric is None or metric.supports_task(Regression.name)
    is_regression_metric = metric is not None and metric.loss is not None
    if columns.separator or detect_list_style(columns.first) or _may_have_slot_columns(columns, metric):
        return MultiLabel.name
    if _metric_implies_spans(columns, metric):
        return Spans.name
    if len(columns.cells) > 1:
        return _infer_multi_column_task_name(columns, allows_regression)
    # Under accuracy, 0, 0.5 and 1 could be class names. Under AUC or F1 they must be soft labels.
    requires_binary = metric is not None and not (metric.takes_labels and metric.supports_task(Multiclass.name))
    if requires_binary and not allows_regression and columns.are_soft_labels():
        return Binary.name
    unique_labels = normalize_labels(columns.first.unique()).unique()
    unique_labels = unique_labels.filter(unique_labels != "")
    if len(unique_labels) <= 2:
        return Binary.name
    if metric and metric.takes == "grades":
        return Ordinal.name
    is_continuous = (to_numbers(unique_labels) % 1 != 0).any() or len(unique_labels) > MAX_INTEGER_CLASS_COUNT
    if allows_regression and _are_mostly_numbers(unique_labels) and (is_regression_metric or is_continuous):
        return Regression.name
    return Multiclass.name


def build_placeholder_task(metric: Metric, declared: str | None, has_separator: bool, text_field: str) -> Task:
    """Build a placeholder task of the family that `declared` or `metric` implies, for planning without the data."""
    if declared == Spans.name and _requires_multiple_spans(metric):
        declared = MultiSpans.name
    is_span_metric = Spans.name in (metric.tasks or ()) and not has_separator
    is_regression = metric.loss is not None or metric.takes == "grades"
    task = TASKS.get(declared or "", Spans if is_span_metric else Regression if is_regression else Binary)
    return Binary() if issubclass(task, Classification) else task.build_placeholder(text_field)


def _may_have_slot_columns(columns: LabelColumns, metric: Metric | None, declared: str | None = None) -> bool:
    if declared:
        return declared == MultiLabel.name and MultiLabel.has_slot_columns(columns)
    return (metric is None or metric.supports_task(MultiLabel.name)) and detect_slot_padding(columns.cells) is not None


def _metric_implies_spans(columns: LabelColumns, metric: Metric | None) -> bool:
    """Return whether `metric` supports spans and `columns` are not multi-label, which `jaccard` also scores."""
    if metric is None or Spans.name not in (metric.tasks or ()):
        return False
    return len(columns.cells) == 1 and not columns.separator and not detect_list_style(columns.first)


def _infer_multi_column_task_name(columns: LabelColumns, allows_regression: bool) -> str:
    if columns.are_flags():
        matrix = columns.parse_flags()
    elif allows_regression and all(_are_mostly_numbers(column.unique()) for column in columns.cells):
        return Regression.name
    elif columns.are_soft_labels():
        matrix = columns.parse_numbers()
    else:
        return MultiTarget.name
    return Multiclass.name if np.allclose(matrix.sum(axis=1), 1, atol=0.05) else MultiLabel.name


def _are_mostly_numbers(cells: pl.Series) -> bool:
    return to_numbers(cells).null_count() < len(cells) / 2


def serialize_task(task: Task) -> dict[str, Any]:
    """Return the task's name and fields as JSON values."""
    return {"name": task.name, **asdict(task)}


def deserialize_task(stored: dict[str, Any]) -> Task:
    return TASKS[stored["name"]](**{key: _to_tuples(value) for key, value in stored.items() if key != "name"})


def _to_tuples(value: Any) -> Any:
    return tuple(map(_to_tuples, value)) if isinstance(value, list) else value
