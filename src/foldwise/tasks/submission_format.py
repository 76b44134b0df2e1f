"""The format of a submission's prediction columns, and its validation against the sample submission."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.cells import normalize_name, to_numbers
from foldwise.core.errors import UsageError
from foldwise.tasks.label_lists import detect_list_style, is_list_style, split_labels
from foldwise.tasks.label_normalization import MISSING_MARKERS, are_numbers, find_class_indices, normalize_label
from foldwise.tasks.labels import LabelColumns

SEPARATORS = (" ", "|", ";", ",")
SAMPLE_CELL_COUNT = 1000


class SampleFormatError(UsageError):
    """The sample's cells differ in format from those that the task would write."""


@dataclass(frozen=True)
class ItemLayout:
    """A submission with a row per `unit`: "token", "labelled_token" or "span". `ItemTable` defines the `roles`."""

    unit: str
    roles: dict[str, str]  # the role of each column, by column name


@dataclass(frozen=True)
class SubmissionFormat:
    """Stored with a run, so that later predictions have the same format."""

    columns: list[str]
    outputs: list[int] | None  # the label index of each numeric column, -1 if unseen; None if cells hold label names
    labels: list[str]
    separator: str | None = None  # the delimiter or list style within one cell
    ranked: bool = False  # whether the labels of a cell are a ranking, best first
    # The layout of a file with one row per token or span; if set, the other fields describe the output of `predict`.
    items: ItemLayout | None = None


def match_columns_to_labels(columns: Sequence[str], labels: Sequence[str], source: str) -> list[int]:
    """Return the label index of each column, or -1. `EAP`, `class_2` and `Prediction2` each match a label."""
    exact = {label: index for index, label in enumerate(labels)}
    by_key = {_get_match_key(label): index for label, index in exact.items()}
    keys = {column: _get_match_key(column) for column in columns}
    # Strip ever longer prefixes from the column names, until each label matches exactly one column.
    for prefix_length in range(max(map(len, keys.values()))):
        outputs = [exact.get(column, by_key.get(key[prefix_length:], -1)) for column, key in keys.items()]
        if sorted(output for output in outputs if output >= 0) == list(range(len(labels))):
            return outputs
    raise UsageError(
        f"{source}: the columns {list(columns[:10])} do not name the labels {list(labels[:10])}. Rename them to match."
    )


def match_labels_to_columns(columns: LabelColumns, labels: Sequence[str]) -> list[int]:
    """Return the column index of each label."""
    if len(columns.cells) == len(labels) == 1:
        return [0]
    outputs = match_columns_to_labels(columns.names, labels, columns.source)
    column_by_label = {output: column for column, output in enumerate(outputs)}
    return [column_by_label[label] for label in range(len(labels))]


def find_label_index(column: str, labels: Sequence[str]) -> int | None:
    return next((index for index, label in enumerate(labels) if _get_match_key(label) == _get_match_key(column)), None)


def _get_match_key(name: str) -> str:
    return normalize_name(normalize_label(name))


def split_known_labels(cells: pl.Series, separator: str, labels: Sequence[str]) -> list[list[str]]:
    """Like `split_labels`, but a known label that contains `separator` is not split. Longer labels match first."""
    compound = sorted((label for label in labels if separator in label), key=len, reverse=True)
    if not compound or detect_list_style(cells):
        return split_labels(cells, separator)
    delimiter = re.escape(separator)
    label = re.compile(
        f"(?:{'|'.join(map(re.escape, compound))})(?={delimiter}|$)|(?:(?!{delimiter}).)+", re.IGNORECASE
    )
    return [[normalize_label(match) for match in label.findall(cell.strip()) if match.strip()] for cell in cells]


def detect_separator(sample: LabelColumns, labels: Sequence[str], default: str) -> str:
    """Return the delimiter or list style of the sample's cells, or `default` if they do not show one."""
    cells = pl.Series(_get_sample_cells(sample.first), dtype=pl.String)
    if style := detect_list_style(cells):
        # Empty lists show no element type.
        return default if is_list_style(default) and not any(split_labels(cells, style)) else style
    for separator in (default, *SEPARATORS):
        rows = [row for row in split_known_labels(cells, separator, labels) if len(row) > 1]
        if rows and _compute_known_fraction([label for row in rows for label in row], labels) > 0.3:
            return separator
    return default


def check_sample_numbers(sample: LabelColumns) -> None:
    """Raise `SampleFormatError` if a cell of `sample` is not a number."""
    for column in sample.cells:
        cells = pl.Series(_get_sample_cells(column), dtype=pl.String)
        if len(invalid := cells.filter(to_numbers(cells).is_null())):
            raise _build_format_error(sample, column, invalid[0], "a number")


def check_sample_format(sample: LabelColumns, is_valid_cell: Callable[[str], bool], expected_format: str) -> None:
    """Raise `SampleFormatError` if most cells fail `is_valid_cell`, unless all are one placeholder word."""
    cells = _get_sample_cells(sample.first)
    invalid = [cell for cell in cells if not is_valid_cell(cell)]
    if len(invalid) > len(cells) / 2 and not (len(set(cells)) == 1 and re.fullmatch(r"[^\W_]+", cells[0])):
        raise _build_format_error(sample, sample.first, invalid[0], expected_format)


def check_sample_labels(
    sample: LabelColumns, labels: Sequence[str], split: Callable[[pl.Series], list[list[str]]] | None = None
) -> None:
    """Raise `SampleFormatError` if the cells of `sample` are not `labels`. `split` parses lists of labels."""
    cells = _get_sample_cells(sample.first)
    sample_labels = [label for row in split(pl.Series(cells, dtype=pl.String)) for label in row] if split else cells
    # A constant list column needs a lower known fraction, as the training table may lack some of its labels.
    if not sample_labels or _compute_known_fraction(sample_labels, labels) > (
        0.3 if split and len(set(cells)) == 1 else 0.8
    ):
        return
    # A constant word or number is a placeholder. A label with a prefix or suffix is not.
    if len(set(cells)) == 1 and (are_numbers(sample_labels) or re.fullmatch(r"[^\W_]+", cells[0])):
        return
    raise _build_format_error(
        sample, sample.first, cells[0], f"{'labels' if split else 'one label'} such as {labels[0]!r}"
    )


def _get_sample_cells(column: pl.Series) -> list[str]:
    cells = map(normalize_label, column.head(SAMPLE_CELL_COUNT))
    return [cell for cell in cells if cell and cell.casefold() not in MISSING_MARKERS]


def _compute_known_fraction(sample_labels: list[str], labels: Sequence[str]) -> float:
    """Return the fraction of `sample_labels` in `labels`. The test rows may have classes that training lacks."""
    indices = find_class_indices(set(sample_labels), labels)
    return float(np.mean([indices[label] >= 0 for label in sample_labels]))


def _build_format_error(sample: LabelColumns, column: pl.Series, cell: str, expected: str) -> SampleFormatError:
    return SampleFormatError(
        f"{sample.source}: the column {column.name!r} holds cells like {cell[:80]!r}, but this target and metric "
        f"would write {expected}. Check the metric and the target (a ranking needs map@K), "
        "correct the label names, or give the adapter a `write` that reshapes the predictions."
    )
