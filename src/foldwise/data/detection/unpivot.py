"""Detection of a sample with a row per (row, column) of a wide table."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from foldwise.core.cells import normalize_codes
from foldwise.data.detection.targets import is_missing_from_test
from foldwise.data.tables import Table
from foldwise.data.unpivot import SUFFIX_PLACEHOLDER, unpivot_table

SEPARATORS = "_:#/-"
MAX_SUFFIX_COUNT = 100


def detect_unpivot(tables: Mapping[str, Table]) -> dict[str, Any] | None:
    """Return the adapter's `unpivot` if the sample's ids join a test id and a suffix that column names contain."""
    train, test, sample = tables["train"], tables.get("test"), tables.get("sample")
    if not (test and sample) or len(sample) == len(test) or sample.frame.width < 2:
        return None
    ids = sample.frame.to_series().str.strip_chars()
    if not (parts := _split_ids(ids, test)) or not (patterns := _find_column_patterns(train, parts[2])):
        return None
    row_id, separator, suffixes = parts
    id_column = f"{ids.name}{separator}suffix" if test.find_column(ids.name) else ids.name
    columns, inputs = {}, []
    for pattern in patterns:
        is_input = not is_missing_from_test(train, test, pattern.replace(SUFFIX_PLACEHOLDER, suffixes[0]))
        name = re.sub(r"([\W_])\1", r"\1", pattern.replace(SUFFIX_PLACEHOLDER, "")).strip(" _-.")
        name = name or ("option" if is_input else sample.frame.columns[1])
        name = f"{name}_value" if train.find_column(name) else name
        columns[name] = pattern
        inputs += [name] * is_input
    references = [column.name for column in test.frame if normalize_codes(column).is_in(suffixes).all()]
    settings: dict[str, Any] = {"row_id": row_id, "separator": separator, "id": id_column, "suffixes": suffixes}
    settings["columns"] = columns
    if not inputs:
        settings["suffix_column"] = "suffix"
    elif references:
        settings["references"] = dict.fromkeys(references, inputs)
    for reference in references:
        if unpivot_table(settings | {"skip": reference}, test)[id_column].sort().equals(ids.sort()):
            return settings | {"skip": reference}
    return settings


def _split_ids(ids: pl.Series, test: Table) -> tuple[str, str, list[str]] | None:
    """Return the test column that `ids` start with, the separator after that prefix, and the distinct suffixes."""
    for column in (column.str.strip_chars() for column in test.frame if column.is_unique().all()):
        for separator in (separator for separator in SEPARATORS if separator in ids[0]):
            # Both the row id and the suffix may contain the separator, so `part_count` comes from the row id.
            part_count = column[0].count(separator) + 1
            parts = ids.str.split(separator)
            suffixes = parts.list.slice(part_count).list.join(separator).unique().sort()
            has_suffixes = 1 < len(suffixes) <= MAX_SUFFIX_COUNT and (suffixes != "").all()
            if has_suffixes and parts.list.head(part_count).list.join(separator).is_in(column.implode()).all():
                return column.name, separator, suffixes.to_list()
    return None


def _find_column_patterns(train: Table, suffixes: list[str]) -> list[str]:
    """Return each pattern, such as `Answer{}Text`, that gives a column of `train` for every suffix."""
    patterns = (
        f"{name[: match.start()]}{SUFFIX_PLACEHOLDER}{name[match.end() :]}"
        for name in train.frame.columns
        for match in re.finditer(re.escape(suffixes[0]), name, re.IGNORECASE)
    )
    return [
        pattern
        for pattern in patterns
        if all(train.find_column(pattern.replace(SUFFIX_PLACEHOLDER, suffix)) for suffix in suffixes)
    ]
