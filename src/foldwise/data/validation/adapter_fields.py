"""Records the detected columns and the validation plan in the fields of a new adapter."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from foldwise.core.cells import normalize_name
from foldwise.data.competition import Competition
from foldwise.data.detection.overrides import Overrides
from foldwise.data.tables import Table
from foldwise.data.validation.analysis import ShiftAnalysis

COLUMN_FIELDS = ("text", "numbers", "categories", "dates")


def mark_detected_columns(fields: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Return `fields` with `detected`: the columns of list-valued `COLUMN_FIELDS` that `overrides` does not name."""
    declared = {
        normalize_name(name)
        for field in COLUMN_FIELDS
        for name in (*overrides.get_values(field), *overrides.split_values(field))
    }
    names = [name for field in COLUMN_FIELDS if isinstance(fields.get(field), list) for name in fields[field]]
    detected = [name for name in names if normalize_name(name) not in declared]
    return {
        **fields,
        **({"group": ""} if overrides.group == "" else {}),
        **({"detected": detected} if detected else {}),
    }


def has_side_columns(fields: Mapping[str, Any], test: Table) -> bool:
    """Return whether `test` has a column beyond the id and a single text, so that a plan could change the `fields`."""
    return test.frame.width > 1 + bool(fields.get("id"))


def record_plan(fields: Mapping[str, Any], analysis: ShiftAnalysis) -> dict[str, Any]:
    """Return the adapter's `fields` with the plan's main group and time column, and with its unused columns ignored."""
    plan, updated = analysis.plan, dict(fields)
    ignored = dict(updated.pop("ignore", {})) | plan.unused_columns
    detected = _remove_names(updated.pop("detected", []), plan.unused_columns)
    for field in COLUMN_FIELDS:
        if isinstance(updated.get(field), list):
            updated[field] = _remove_names(updated[field], plan.unused_columns)
    if plan.groups:
        group = plan.groups[0]
        ignored.pop(group, None)
        # A run may drop `detected` columns, so a `group` that is a declared number or category is not added.
        if "group" not in fields and group not in (
            *detected,
            *updated.get("numbers", ()),
            *updated.get("categories", ()),
        ):
            detected.append(group)
        updated["group"] = group
        if 1 < (group_count := len(np.unique(analysis.split_dataset.target.groups))) < Competition.folds:
            updated["folds"] = group_count
    updated |= {"ignore": ignored, "time_column": plan.time_column or fields.get("time_column"), "detected": detected}
    return {
        key: value for key, value in updated.items() if value or (key in fields and not isinstance(value, list | dict))
    }


def _remove_names(names: list[str], removed: Collection[str]) -> list[str]:
    return [name for name in names if name not in removed]
