"""Conversions between table cells, which are strings, and column names, numbers and lists."""

import ast
import json
import re
import warnings
from datetime import datetime, timedelta

import numpy as np
import polars as pl

LIST_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^\s,]+""")
MISSING_VALUE_TYPES = ("NoneType", "NAType", "NaTType")  # compared by name, to avoid importing pandas


def normalize_name(name: str) -> str:
    """Return the key under which file and column names match: case, spaces, `_` and `-` are ignored."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def split_name(name: str) -> list[str]:
    """Return the lower-case words of an identifier: `question`, `id` for QuestionId and question_id2."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def to_cell(value: object) -> str:
    """Serialize a Python value as a cell.

    Lists and mappings become JSON, durations take pandas' format, bytes become text if they are valid UTF-8
    and hexadecimal otherwise, and missing values (None, NaN, NaT, NA) become the empty string.
    """
    if not isinstance(value, str):
        value = _serialize_value(value)
    # JSON can hold a lone surrogate, which UTF-8 cannot encode.
    return str(value).encode(errors="replace").decode()


def _serialize_value(value: object) -> str:
    if isinstance(value, set):
        value = sorted(value, key=str)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=_to_json_value)
    if type(value).__name__ in MISSING_VALUE_TYPES or (isinstance(value, float | np.floating) and np.isnan(value)):
        return ""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    if isinstance(value, timedelta):
        return f"{value.days} days {(datetime.min + (value - timedelta(value.days))).time()}"
    return str(value)


def _to_json_value(value: object) -> object:
    """Convert a nested value that `json` does not support. NumPy values keep their element type."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else _serialize_value(value)


def to_numbers(column: pl.Series) -> pl.Series:
    """Parse cells as floats, with null for a cell that is not a finite number.

    A comma is a decimal separator, unless every comma in `column` could be a thousands separator.
    """
    cells = column.str.strip_chars().str.replace("\u2212", "-")
    with_comma = cells.filter(cells.str.contains(",", literal=True))
    if not with_comma.str.contains(r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$").all():
        cells = cells.str.replace(",", ".", literal=True)
    numbers = cells.cast(pl.Float64, strict=False)
    return numbers.set(~numbers.is_finite().fill_null(False), None)


def to_lists(column: pl.Series) -> list[list[str]] | None:
    """Return the items of each cell if the column holds JSON, Python or NumPy lists; otherwise None."""
    if not column.str.contains(r"(?s)^\s*(\[.*\])?\s*$").all() or not column.str.contains("[", literal=True).any():
        return None
    parsed = {}
    for cell in column.unique():
        if (items := to_list(cell.strip() or "[]")) is None:
            return None
        parsed[cell] = items
    return [parsed[cell] for cell in column]


def to_list(cell: str) -> list[str] | None:
    """Return the items of a cell in square brackets, or None if it is plain text such as `[deleted]`."""
    try:
        items = json.loads(cell, strict=False)
    except (ValueError, RecursionError):
        try:
            # Parsed item by item, because NumPy writes no commas and Python would read ['a' 'b'] as ['ab'].
            with warnings.catch_warnings(action="ignore"):
                items = [ast.literal_eval(item) for item in LIST_ITEM.findall(cell.strip()[1:-1])]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None
    # Without a Unicode escape in `cell`, `items` cannot hold a lone surrogate.
    if set(map(type, items)) == {str} and "\\u" not in cell and "\\U" not in cell:
        return list(items)
    return [to_cell(item) for item in items if item is not None]


def normalize_codes(cells: pl.Series) -> pl.Series:
    """Strip whitespace, and the `.0` that pandas appends to an integer column with missing values."""
    return cells.str.strip_chars().str.replace(r"^(-?\d+)\.0+$", "${1}")


def strip_leading_zeros(cells: pl.Series) -> pl.Series:
    """Map integer cells such as `007` to `7`, and leave the others unchanged."""
    return cells.str.replace(r"^0+(\d+)$", "${1}")


def infer_code_width(cells: pl.Series) -> int | None:
    """Return the width that integer codes are zero-padded to, or None if there are none or their padding varies."""
    codes = normalize_codes(cells.unique()).str.extract(r"^([0-9]+)$").drop_nulls().to_list()
    widths = {len(code) for code in codes if code[0] == "0" != code} or {1}
    return min(widths) if codes and len(widths) == 1 and min(widths) <= min(map(len, codes)) else None


def pad_codes(cells: pl.Series, width: int | None) -> pl.Series:
    """Zero-pad integer codes to `width`, unless `cells` have varying padding, which may distinguish `01` from `1`."""
    if width is None or infer_code_width(cells) in (None, width):
        return cells
    return normalize_codes(cells).str.extract(r"^0*([0-9]+)$").str.zfill(width).fill_null(cells)
