"""Detection of a Competition's fields from its train, test and sample tables."""

from contextlib import suppress
from typing import Any

from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.data.detection.columns import COLUMN_KINDS, InputColumns, classify_columns, require_single_use
from foldwise.data.detection.inputs import DetectionInputs
from foldwise.data.detection.layouts import (
    SPAN_LAYOUTS,
    TARGET_LAYOUTS,
    require_supported_labels,
    require_supported_sample,
    require_supported_texts,
)
from foldwise.data.detection.overrides import Overrides
from foldwise.data.detection.targets import (
    TARGET_NAMES,
    detect_id_column,
    detect_target_columns,
    filter_label_like_columns,
    is_missing_from_test,
)
from foldwise.data.detection.task import detect_task_fields, run_task_detectors
from foldwise.data.formats.header import is_unnamed
from foldwise.data.tables import Table
from foldwise.tasks.spans.task import Spans


def detect_competition_fields(
    train: Table, test: Table | None, sample: Table | None, overrides: Overrides
) -> dict[str, Any]:
    """Detect every field that `overrides` does not set."""
    declared = [name for field in (*COLUMN_KINDS, "ignore", "target") for name in overrides.split_values(field)]
    train, test = train.flatten_objects(declared), test and test.flatten_objects(declared)
    id_column, _ = _find_id_and_unassigned_columns(train, test, sample, overrides)
    targets: list[str] = []
    with suppress(UsageError):
        _, targets = find_id_and_targets(train, test, sample, overrides)
    if task_fields := run_task_detectors(DetectionInputs(train, test, sample, overrides, targets)):
        targets = [target] if isinstance(target := task_fields["target"], str) else target
    else:
        id_column, targets = _detect_supported_targets(train, test, sample, overrides)
        task_fields = detect_task_fields(train, test, sample, targets, overrides)
    assigned = {
        train.find_column(name) for name in (*targets, id_column, overrides.weight, overrides.fold_column) if name
    }
    unassigned = [name for name in train.frame.columns if name not in assigned]
    has_unlabelled_test = test is not None and all(is_missing_from_test(train, test, name) for name in targets)
    columns = classify_columns(train, test, unassigned, overrides, has_unlabelled_test, task_fields.get("options", ()))
    require_single_use(columns, targets)
    if columns.kinds["text"] and not overrides.text:
        require_supported_texts(train, columns.kinds["text"])

    group = overrides.group and train[overrides.group].name
    fields = {"id": id_column, **_build_input_fields(columns, group, overrides), **task_fields}
    group = task_fields.get("group") if group is None else group
    fields |= {"group": group, "fold_column": overrides.fold_column, "encoding": overrides.encoding}
    fields["weight"] = overrides.weight and train[overrides.weight].name
    return {key: value for key, value in fields.items() if value}


def find_id_and_targets(
    train: Table, test: Table | None, sample: Table | None, overrides: Overrides
) -> tuple[str | None, list[str]]:
    id_column, unassigned = _find_id_and_unassigned_columns(train, test, sample, overrides)
    targets = overrides.resolve_columns(train, "target") or detect_target_columns(train, test, sample, unassigned)
    return id_column, targets


def _find_id_and_unassigned_columns(
    train: Table, test: Table | None, sample: Table | None, overrides: Overrides
) -> tuple[str | None, list[str]]:
    id_column = (test or train)[overrides.id].name if overrides.id else detect_id_column(train, test, sample)
    fields = (*COLUMN_KINDS, "ignore", "group", "weight", "fold_column")
    assigned = {name for field in fields for name in overrides.resolve_columns(train, field)}
    assigned.add((id_column and train.find_column(id_column)) or "")
    return id_column, [c for c in train.frame.columns if c not in assigned and not is_unnamed(c)]


def _detect_supported_targets(
    train: Table, test: Table | None, sample: Table | None, overrides: Overrides
) -> tuple[str | None, list[str]]:
    """Return the id and the targets, or raise UsageError for an unsupported layout. `overrides.task` skips checks."""
    if overrides.separator or overrides.task not in (None, Spans.name):
        return find_id_and_targets(train, test, sample, overrides)
    _, unassigned = _find_id_and_unassigned_columns(train, test, sample, overrides)
    candidates = [name for name in unassigned if test and is_missing_from_test(train, test, name)] or unassigned
    try:
        id_column, targets = find_id_and_targets(train, test, sample, overrides)
    except UsageError:
        if not overrides.target:
            require_supported_labels(train, test, candidates, layouts=SPAN_LAYOUTS)
            if not filter_label_like_columns(train, candidates) and (len(unassigned) > 1 or overrides.text):
                require_supported_labels(train, test, candidates[::-1])
        raise
    is_certain = overrides.target or all(
        normalize_name(name) in TARGET_NAMES or (sample and sample.find_column(name)) for name in targets
    )
    # Uncertain `targets` may be a column such as `language` in a token table, so `candidates` are checked too.
    require_supported_labels(train, test, targets if is_certain else [*targets, *candidates], layouts=SPAN_LAYOUTS)
    if not overrides.task:
        require_supported_labels(train, test, targets, TARGET_LAYOUTS)
    if test and sample:
        require_supported_sample(test, sample)
    return id_column, targets


def _build_input_fields(columns: InputColumns, group: str | None, overrides: Overrides) -> dict[str, Any]:
    fields: dict[str, Any] = {kind: columns.kinds[kind] for kind in COLUMN_KINDS}
    if not overrides.numbers:  # a numeric group id is not a numeric feature
        fields["numbers"] = [name for name in fields["numbers"] if name != group]
    if len(fields["text"]) == 1:
        fields["text"] = fields["text"][0]
    return fields | {"ignore": {name: reason for name, reason in columns.ignored.items() if name != group}}
