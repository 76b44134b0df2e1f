"""Detection of the span task."""

from typing import Any

from foldwise.core.errors import UsageError
from foldwise.data.detection import multi_spans
from foldwise.data.detection.inputs import DetectionInputs
from foldwise.data.detection.layouts import SPAN_LAYOUTS, require_supported_labels, require_supported_sample
from foldwise.data.detection.targets import find_passage_column
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.spans.task import Spans


def detect_task(inputs: DetectionInputs) -> dict[str, Any] | None:
    """Return the adapter fields of a span task, or None if the target is not one span per row."""
    if inputs.overrides.task and (fields := multi_spans.detect_task(inputs)):
        return fields
    if not inputs.targets or not (inputs.overrides.task or _is_span_column(inputs)):
        return None
    require_supported_labels(inputs.train, inputs.test, inputs.targets, layouts=SPAN_LAYOUTS)
    if inputs.test and inputs.sample:
        require_supported_sample(inputs.test, inputs.sample)
    return {"target": inputs.targets[0], "task": Spans.name, "metric": inputs.overrides.metric or "jaccard"}


def _is_span_column(inputs: DetectionInputs) -> bool:
    train, metric, (target, *other_targets) = inputs.train, inputs.overrides.metric, inputs.targets
    if other_targets:
        return False
    if metric and Spans.supports_metric(resolve_metric(metric)):
        # `min_fraction` is 0.2, not 0.8, so that `Spans` reports answers that are mostly absent from their passage.
        return find_passage_column(train, target, train.frame.columns, min_fraction=0.2) is not None
    passage = find_passage_column(train, target, train.frame.columns)
    if passage and metric:
        require_supported_labels(train, inputs.test, [target], layouts=SPAN_LAYOUTS)
        raise UsageError(
            f"{train.source}: each {target!r} is a span of its row's {passage!r}, and spans are scored by "
            "--metric jaccard. To treat them as classes, set --task multiclass."
        )
    return passage is not None
