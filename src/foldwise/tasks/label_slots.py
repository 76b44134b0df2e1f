"""Label slots: columns such as `label1` and `label2` that hold a row's labels, padded with a value such as `NONE`."""

from collections.abc import Sequence

import polars as pl

from foldwise.core.cells import normalize_name, to_numbers
from foldwise.tasks.label_normalization import FALSE_LABELS, MISSING_MARKERS, TRUE_LABELS, normalize_label

SAMPLE_ROW_COUNT = 5000
MAX_DUPLICATE_FRACTION = 0.02
MIN_SHARED_LABEL_FRACTION = 0.3
PADDING_VALUES = {normalize_name(value) for value in (*MISSING_MARKERS, "nil", "empty", "no label", "<pad>", "[pad]")}


def detect_slot_padding(columns: Sequence[pl.Series]) -> str | None:
    """Return the value that marks an empty slot, or None if `columns` are not label slots.

    Slots share one vocabulary, and no label occurs twice in a row. These properties distinguish slots from independent
    targets, and from one column per annotator.
    """
    if len(columns) < 2:
        return None
    columns = [column.head(SAMPLE_ROW_COUNT).str.strip_chars().alias("slot") for column in columns]
    if (padding := _find_padding(columns)) is None:
        return None
    rows = read_slots(columns, padding)
    first_labels = {row[0] for row in rows if row}
    multilabel_rows = [row for row in rows if len(row) > 1]
    if len(first_labels) < 2 or not multilabel_rows or not has_label_values(columns[0], min_fraction=0.1):
        return None
    duplicate_fraction = sum(len(set(row)) < len(row) for row in multilabel_rows) / len(multilabel_rows)
    shared_fraction = sum(row[1] in first_labels for row in multilabel_rows) / len(multilabel_rows)
    are_slots = shared_fraction >= MIN_SHARED_LABEL_FRACTION and duplicate_fraction <= MAX_DUPLICATE_FRACTION
    return padding if are_slots else None


def _find_padding(columns: list[pl.Series]) -> str | None:
    """Return a known padding value in `columns[-1]`, or else its majority value if that value precedes no label."""
    counts = columns[-1].value_counts(sort=True).rows()
    if known := [value for value, _ in counts if _is_padding_value(value)]:
        return str(known[0])
    value, count = counts[0]
    precedes_label = (columns[-2] == value) & (columns[-1] != value)
    return value if 2 * count > len(columns[-1]) and not precedes_label.any() else None


def _is_padding_value(cell: str) -> bool:
    return normalize_name(cell) in PADDING_VALUES or normalize_label(cell) == "-1"


def has_label_values(column: pl.Series, min_fraction: float = 0.5) -> bool:
    """Return whether over `min_fraction` of the filled cells are label names, not flags or probabilities."""
    cells = column.str.strip_chars().str.to_lowercase()
    cells = cells.filter(~cells.is_in(["", "-1", *MISSING_MARKERS]))
    is_indicator = cells.is_in(list(TRUE_LABELS | FALSE_LABELS)) | to_numbers(cells).is_between(0, 1).fill_null(False)
    return (~is_indicator).sum() > min_fraction * len(cells)


def read_slots(columns: Sequence[pl.Series], padding: str) -> list[list[str]]:
    """Return each row's normalized labels, without the empty slots."""
    values = {cell for column in columns for cell in column.unique()}
    labels = {cell: normalize_label(cell) for cell in values if not _is_padding_value(cell)}
    labels = {cell: label for cell, label in labels.items() if label.casefold() != normalize_label(padding).casefold()}
    return [[labels[cell] for cell in row if cell in labels] for row in zip(*columns, strict=True)]


def format_slots(rows: Sequence[Sequence[str]], columns: Sequence[str], padding: str) -> dict[str, list[str]]:
    """Return the cells of each slot column. This is the inverse of `read_slots`."""
    return {name: [row[index] if index < len(row) else padding for row in rows] for index, name in enumerate(columns)}
