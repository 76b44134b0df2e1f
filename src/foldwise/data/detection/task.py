"""Detection of the task, the order of its classes and a default metric."""

from importlib import import_module
from typing import Any

import polars as pl

from foldwise.core.cells import normalize_codes
from foldwise.data.detection.inputs import DetectionInputs
from foldwise.data.detection.overrides import Overrides
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.detection.targets import find_joined_targets, find_prefixed_targets
from foldwise.data.submission import find_prediction_columns
from foldwise.data.tables import Table
from foldwise.tasks.catalogue import MAX_INTEGER_CLASS_COUNT, TASKS, build_task, select_labelled_rows
from foldwise.tasks.label_lists import detect_list_style
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.multilabel import MultiLabel
from foldwise.tasks.multitarget import MultiTarget

MAX_SENTINEL_FRACTION = 0.1


def run_task_detectors(inputs: DetectionInputs) -> dict[str, Any] | None:
    """Return the adapter fields from the first task whose `detector` recognizes `inputs`, or None."""
    for task in TASKS.values():
        is_allowed = inputs.overrides.task in (None, task.name)
        if task.detector and is_allowed and (fields := import_module(task.detector).detect_task(inputs)):
            return dict(fields)
    return None


def detect_task_fields(
    train: Table, test: Table | None, sample: Table | None, targets: list[str], overrides: Overrides
) -> dict[str, Any]:
    """Return the adapter fields that define the target, the task and the metric."""
    joiner = overrides.label_joiner
    if sample and not joiner and (joined := find_joined_targets(sample, train, targets)):
        targets, joiner = joined
    cells = [train[name] for name in targets]
    separator = overrides.separator or _detect_separator(cells, overrides)
    is_one_string = isinstance(overrides.classes, str)
    classes = overrides.split_values("classes") if is_one_string else overrides.get_values("classes")
    classes = classes or _list_classes_without_sentinel(cells, test, overrides)
    metric = resolve_metric(overrides.metric) if overrides.metric else None
    labels = LabelColumns(cells, train.source, tuple(classes), separator)
    is_multitarget = sample and len(targets) > 1 and find_prefixed_targets(sample, train, targets) == targets
    task_name = overrides.task or (MultiTarget.name if is_multitarget else None)
    labels = select_labelled_rows(labels, metric, task_name, joiner)
    task = build_task(labels, metric, task_name)
    if not (overrides.metric or overrides.task):
        task.require_unambiguous_labels(labels)
    classes = classes or task.detect_class_order(labels, lambda label: bool(sample and sample.find_column(label)))
    columns = [sample[name] for name in find_prediction_columns(sample, test, targets, task.labels)] if sample else []
    return {
        "target": targets[0] if len(targets) == 1 else targets,
        "label_joiner": joiner,
        "task": task.name,
        "separator": separator,
        "classes": classes,
        "metric": overrides.metric or task.select_default_metric(columns),
    }


def _detect_separator(cells: list[pl.Series], overrides: Overrides) -> str | None:
    if overrides.task not in (None, MultiLabel.name) or len(cells) > 1 or detect_list_style(cells[0]):
        return None
    if overrides.metric and not resolve_metric(overrides.metric).supports_task(MultiLabel.name):
        return None
    return ColumnProfile(cells[0]).label_separator


def _find_sentinel_label(column: pl.Series) -> tuple[str, list[str]] | None:
    """Return a rare negative label, such as -1 beside the classes 0, 1 and 2, and those classes."""
    if column.n_unique() > MAX_INTEGER_CLASS_COUNT:
        return None
    cells = normalize_codes(column)
    labels = set(cells.unique()) - {""}
    classes = sorted(filter(str.isdecimal, labels), key=int)
    if len(others := labels - set(classes)) != 1 or len(classes) < 2:
        return None
    sentinel = others.pop()
    is_rare = (cells == sentinel).sum() < MAX_SENTINEL_FRACTION * len(cells)
    return (sentinel, classes) if is_rare and sentinel[0] == "-" and sentinel[1:].isdecimal() else None


def _list_classes_without_sentinel(cells: list[pl.Series], test: Table | None, overrides: Overrides) -> list[str]:
    """Return the real classes if a negative label marks unlabelled rows, and otherwise an empty list.

    -1 is also a common class, so -1 is a sentinel only if all labels in `test` are -1, or the metric is binary.
    """
    if len(cells) > 1 or (found := _find_sentinel_label(cells[0])) is None:
        return []
    sentinel, classes = found
    is_test_placeholder = test and test.find_column(cells[0].name) and (test[cells[0].name] == sentinel).all()
    metric = resolve_metric(overrides.metric) if overrides.metric else None
    is_binary = metric and len(classes) == 2 and metric.loss is None and not metric.supports_task(Multiclass.name)
    return classes if is_test_placeholder or is_binary or sentinel in ("-99", "-100", "-999") else []


def describe_sentinel_label(train: Table, fields: dict[str, Any]) -> list[str]:
    """Return a data warning if the detected `fields` keep a label that may mark unlabelled rows."""
    if fields.get("classes") or not isinstance(target := fields["target"], str):
        return []
    if (found := _find_sentinel_label(train[target])) is None:
        return []
    sentinel, classes = found
    return [
        f"The label {sentinel} is rare. If it marks unlabelled rows, exclude them with --classes {','.join(classes)}."
    ]
