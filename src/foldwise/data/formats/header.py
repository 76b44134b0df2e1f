"""Detection of the header among a table's first rows."""

import re
from collections import Counter
from itertools import pairwise

from foldwise.core.cells import normalize_name

UNNAMED_PREFIX = "Unnamed: "  # the prefix that pandas gives to an unnamed column
NUMERIC_CELL = re.compile(r"[+-]?\d+([.,;| ]\d+)*([eE][+-]?\d+)?")  # a number, or a list of label ids
COLUMN_NAME = re.compile(r"[^\W\d][\w ]{0,30}")
COMMON_COLUMN_NAMES = {"id", "text", "texts", "sentence", "label", "labels", "target", "class", "category"}
TITLE_CELL = re.compile(r"\b\d{4}\b|:\s*$|^ ")  # a year, a key such as `Source:`, or prose after a comma
TYPE_NAME = re.compile(
    r"(?i)(u?int|integer|float|double|number|numeric|str|string|text|object|bool|boolean|date|datetime|categor(y|ical))\d*"
)
MISSING_VALUE = re.compile(r"(?i)#?n/?a|nan|null|none|unknown|missing|[?-]")
MAX_TITLE_ROW_COUNT = 5

Row = list[str]


def count_expected_names(row: Row, expected: set[str]) -> int:
    return len(expected & {normalize_name(cell) for cell in row if len(cell) < 200})


def find_first_full_row(rows: list[Row], expected: set[str]) -> int:
    """Return the index of the row with the most `expected` names, or else of the first row below any title."""
    match_counts = [count_expected_names(row, expected) for row in rows]
    if max(match_counts):
        return match_counts.index(max(match_counts))
    value_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    modal_count = Counter(reversed(value_counts)).most_common(1)[0][0]
    # A title has fewer values than a data row. The header may lack one value, above a pandas index.
    has_index = len(rows[0]) == modal_count > 1 and not rows[0][0].strip()
    min_count = modal_count - 1 if has_index or modal_count > 3 else modal_count
    start = next(index for index, count in enumerate(value_counts) if count >= min_count)
    return start + (_count_title_rows(rows[start:]) if modal_count == 2 else 0)


def _count_title_rows(rows: list[Row]) -> int:
    """Return the number of leading `rows` that are as wide as the table, but precede an evident header."""
    for count, (title, header) in enumerate(pairwise(rows[: MAX_TITLE_ROW_COUNT + 1]), 1):
        if count_expected_names(title, COMMON_COLUMN_NAMES) or all(map(str.isidentifier, title)):
            break
        columns = _pair_cells_with_columns(header, rows[count + 1 :])
        are_names = len(columns) > 1 and all(COLUMN_NAME.fullmatch(c) and c not in others for c, others in columns)
        if not are_names or all(TYPE_NAME.fullmatch(cell) for cell, _ in columns):
            continue
        has_numeric_column = any(_is_word_above_numbers(*column) for column in columns)
        if count_expected_names(header, COMMON_COLUMN_NAMES) or (
            has_numeric_column and any(map(TITLE_CELL.search, title))
        ):
            return count
    return 0


def is_units_row(row: Row, later_rows: list[Row]) -> bool:
    """Return whether each non-empty cell of `row` is a type name, or a word above a numeric column."""
    columns = _pair_cells_with_columns(row, later_rows)
    return len(columns) >= (1 if len(row) > 2 else 2) and all(
        cell not in others and (TYPE_NAME.fullmatch(cell) or _is_word_above_numbers(cell, others))
        for cell, others in columns
    )


def _pair_cells_with_columns(row: Row, later_rows: list[Row]) -> list[tuple[str, list[str]]]:
    """Return each non-empty cell of `row`, with the non-empty cells below it."""
    later_rows = [other for other in later_rows if len(other) == len(row) and other != row]
    columns = zip(*(map(str.strip, cells) for cells in (row, *later_rows)), strict=True)
    return [(cell, list(filter(None, others))) for cell, *others in columns if cell and later_rows]


def _is_word_above_numbers(cell: str, others: list[str]) -> bool:
    is_word = not (re.search(r"\d", cell) or MISSING_VALUE.fullmatch(cell))
    return is_word and len(others) > 1 and all(NUMERIC_CELL.fullmatch(v) or MISSING_VALUE.fullmatch(v) for v in others)


def is_data_row(first_row: Row, later_rows: list[Row]) -> bool:
    """Return whether `first_row` resembles `later_rows`, which means that the table has no header."""
    later_rows = [row for row in later_rows if len(row) == len(first_row) and row != first_row]
    if not later_rows or len(first_row) == 1:
        return False
    numbers, has_repeated_label = [], False
    for cell, *others in zip(*([cell.strip() for cell in row] for row in [first_row, *later_rows]), strict=True):
        if all(map(NUMERIC_CELL.fullmatch, others)):
            if not NUMERIC_CELL.fullmatch(cell):
                return False
            numbers.append(cell)
        elif (cell and others.count(cell) >= 2) or _have_common_id_prefix(cell, others):
            has_repeated_label = True
    has_prose = any(len(cell.split()) > 3 for cell in first_row)
    if has_prose and any(cell == row[index] != "" for index, cell in enumerate(first_row) for row in later_rows):
        return True
    return has_repeated_label or (bool(numbers) and (has_prose or not _are_consecutive_integers(numbers)))


def _have_common_id_prefix(cell: str, others: list[str]) -> bool:
    """Return whether `cell` and all `others` are one prefix followed by digits, such as `q1` and `q27`."""
    prefix = cell.rstrip("0123456789")
    return prefix != cell and all(other != prefix == other.rstrip("0123456789") for other in others)


def _are_consecutive_integers(numbers: list[str]) -> bool:
    """Consecutive `numbers` indicate a header whose columns are named after classes or numbered by pandas."""
    if len(numbers) == 1:
        return False
    return all(map(str.isdigit, numbers)) and all(int(right) == int(left) + 1 for left, right in pairwise(numbers))


def parse_column_names(header: Row) -> list[str]:
    names = [name.strip().strip('"') for name in header]
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"the header contains {duplicates[0]!r} twice. Rename or remove one of the columns.")
    return names


def generate_column_names(column_count: int) -> list[str]:
    return [f"column_{number}" for number in range(1, column_count + 1)]


def is_unnamed(name: str) -> bool:
    """Return whether `name` was generated for a column with an empty header cell, such as a pandas index."""
    return name.startswith(UNNAMED_PREFIX)
