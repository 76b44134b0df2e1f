"""Parses each row's options, and matches the labels to the options."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from string import ascii_uppercase

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import normalize_codes, normalize_name, to_cell, to_list
from foldwise.core.errors import UsageError
from foldwise.tasks.label_normalization import are_numbers, normalize_labels
from foldwise.tasks.labels import LabelColumns

# The letter or number of a label, as in `B`, `(b)`, `model_b`, `answerB`, `b_wins` and `option2`.
MARKER = re.compile(r"(?<![A-Za-z])[A-Za-z](?![A-Za-z])|(?<=[a-z])[A-Z](?![a-z])|\d+")
TIE = re.compile(r"(?i)(?<![a-z])(tied?|draw|both|neither|none|equal|same)|^=$|(?-i:Tie)")
MAX_TIE_COUNT = 3
MAX_INVALID_LABEL_FRACTION = 0.05
MAX_NUMERIC_TIE_RATIO = 0.75  # the tie's row count divided by that of the second rarest class


def split_options(columns: Sequence[pl.Series]) -> list[pl.Series]:
    """Return a column per option. A single column holds lists, which are padded with empty strings."""
    if len(columns) > 1:
        return list(columns)
    rows = [_parse_option_list(cell, columns[0].name) for cell in columns[0]]
    return [
        pl.Series([row[index] if index < len(row) else "" for row in rows], dtype=pl.String)
        for index in range(max(map(len, rows), default=0))
    ]


def _parse_option_list(cell: str, column_name: str) -> list[str]:
    if not (cell := cell.strip()):
        return []
    if cell.startswith("["):
        with suppress(ValueError):  # unlike `to_list`, `json.loads` keeps the index of the items after a null
            return list(map(to_cell, json.loads(cell, strict=False)))
        if (items := to_list(cell)) is not None:
            return items
    raise UsageError(f"The column {column_name!r} must hold a list of options in each row, and has {cell[:60]!r}.")


def find_option_indices(answers: pl.Series, options: Sequence[pl.Series]) -> Array:
    """Return the index of the option that equals each answer, or -1. An exact match precedes a case-insensitive one."""
    indices, answers = np.full(len(answers), -1), normalize_codes(answers)
    for is_exact in (False, True):
        for index, option in reversed(list(enumerate(map(normalize_codes, options)))):
            is_equal = option == answers if is_exact else option.str.to_lowercase() == answers.str.to_lowercase()
            indices[(is_equal & (answers != "")).to_numpy()] = index
    return indices


def find_side_columns(names: Sequence[str], options: Sequence[str]) -> dict[str, list[str]]:
    """Return the column sequences with the letters or numbers of `options`, such as `model_a` and `model_b`.

    Each sequence is keyed by its common name, such as `model_(option)`.
    """
    if len(options) < 2 or not all(markers := [MARKER.findall(option) for option in options]):
        return {}
    by_lower_name = {name.lower(): name for name in names if name not in options}
    sequences: dict[str, list[str]] = {}
    for name in by_lower_name.values():
        for match in MARKER.finditer(name):
            prefix, suffix = name[: match.start()], name[match.end() :]
            keys = [f"{prefix}{found[-1]}{suffix}".lower() for found in markers]
            if (prefix or suffix) and len(by_lower_name.keys() & keys) == len(keys):
                sequences.setdefault(f"{prefix}(option){suffix}".lower(), [by_lower_name[key] for key in keys])
    return sequences


def build_default_labels(option_count: int) -> tuple[str, ...]:
    has_letters = option_count <= len(ascii_uppercase)
    return tuple(ascii_uppercase[:option_count] if has_letters else map(str, range(option_count)))


def infer_labels(columns: LabelColumns, option_count: int) -> tuple[str, ...] | None:
    """Return the label of each option and then the tie classes, or None if the labels do not name the options."""
    if len(columns.cells) > 1:
        return _order_labels(dict.fromkeys(columns.names, 1), columns.options, option_count)
    if columns.first.n_unique() > 5 * (option_count + MAX_TIE_COUNT):
        return None
    counts = dict(normalize_labels(columns.first).value_counts(name="count of label").iter_rows())
    # The rarest labels may be data errors. They are omitted here, so that `Choice.read_target` reports their rows.
    by_count = sorted((name for name in counts if not TIE.search(name)), key=lambda name: (-counts[name], name))
    remaining_count = max(1, MAX_INVALID_LABEL_FRACTION * len(columns.first))
    while not (labels := _order_labels(counts, columns.options, option_count)) and by_count:
        if (remaining_count := remaining_count - counts.pop(by_count.pop())) < 0:
            break
    return labels


def _order_labels(counts: Mapping[str, int], options: Sequence[str], option_count: int) -> tuple[str, ...] | None:
    """Return the result of `infer_labels` from each label's row count. Every label in `counts` must be valid."""
    ties = sorted(name for name in counts if TIE.search(name)) or _find_numeric_tie(counts, option_count)
    names = sorted(set(counts) - set(ties))
    by_column = {normalize_name(name): name for name in names}
    labels: list[str] | None
    if len(options) > 1 and by_column.keys() <= set(map(normalize_name, options)):
        labels = [by_column.get(normalize_name(name), name) for name in options]
    elif ties and are_numbers(counts):
        labels = sorted(names, key=float)
    else:
        labels = _complete_sequence({name: counts[name] for name in names}, option_count)
    is_valid = len(names) > 1 and len(ties) <= MAX_TIE_COUNT
    return (*labels, *ties) if labels and is_valid else None


def _find_numeric_tie(counts: Mapping[str, int], option_count: int) -> list[str]:
    """Return the tie among three numeric labels: 0 of -1, 0 and 1, a fraction, or else by MAX_NUMERIC_TIE_RATIO."""
    if option_count != 2 or len(counts) != 3 or not are_numbers(counts):
        return []
    low, middle, high = sorted(counts, key=float)
    if (low, high) in (("-1", "1"), ("0", "1")):
        return [middle]
    rarest, second, _ = sorted(counts, key=counts.__getitem__)
    return [rarest] if counts[rarest] < MAX_NUMERIC_TIE_RATIO * counts[second] else []


def _complete_sequence(counts: Mapping[str, int], option_count: int) -> list[str] | None:
    """Return `option_count` consecutive labels that include every key of `counts`, or None."""
    if not counts or not (matches := list(MARKER.finditer(example := max(counts, key=counts.__getitem__)))):
        return None
    prefix, marker, suffix = example[: matches[-1].start()], matches[-1][0], example[matches[-1].end() :]
    names = {name.casefold() for name in counts}
    if marker.isdigit():
        sequences = [list(map(str, range(start, start + option_count))) for start in (1, 0)]
    else:
        sequences = [[letter if marker.isupper() else letter.lower() for letter in build_default_labels(option_count)]]
        names -= set(map(str, range(1, option_count + 1)))  # some rows of a lettered table may be numbered instead
    for sequence in sequences:
        labels = [f"{prefix}{item}{suffix}" for item in sequence]
        if names <= {label.casefold() for label in labels}:
            return labels
    return None
