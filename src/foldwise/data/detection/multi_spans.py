"""Detection of zero or more spans per row."""

from typing import Any

from foldwise.data.detection.inputs import DetectionInputs
from foldwise.data.detection.targets import is_missing_from_test
from foldwise.data.detection.tokens import (
    build_input_fields,
    find_offset_columns,
    list_passage_candidates,
    list_target_candidates,
)
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.spans.task import Spans
from foldwise.tasks.tokens.multi_spans import MultiSpans, are_span_lists


def detect_task(inputs: DetectionInputs) -> dict[str, Any] | None:
    """Return the adapter fields, or None if no target lists spans."""
    if not (targets := _find_targets(inputs)) or not (texts := list_passage_candidates(inputs, targets)):
        return None
    passage = max(texts, key=lambda text: text.str.len_chars().sum())
    fields = build_input_fields(inputs, targets, passage.name)
    return fields | {"task": inputs.overrides.task or Spans.name, "metric": inputs.overrides.metric or "character_f1"}


def _find_targets(inputs: DetectionInputs) -> list[str]:
    train, test, overrides = inputs.train, inputs.test, inputs.overrides
    metric = resolve_metric(overrides.metric) if overrides.metric else None
    candidates = list_target_candidates(inputs)
    for name in candidates:
        if are_span_lists(train[name], list_passage_candidates(inputs, [name]), metric):
            return [name]
    if metric and not MultiSpans.supports_metric(metric):
        return []
    names = [name for name in train.frame.columns if not test or is_missing_from_test(train, test, name)]
    columns = find_offset_columns(train, candidates if overrides.target else names)
    # Offset `columns` alone are ambiguous: `columns` may be classification inputs, or a single answer span.
    has_lists = any(train[name].str.contains(",", literal=True).any() for name in columns[:1])
    is_span_metric = metric and metric.tasks and metric.supports_task(MultiSpans.name)
    is_nested = len(columns) == 3 and all("." in name for name in columns)
    return columns if is_span_metric or is_nested or (has_lists and (test or overrides.target)) else []
