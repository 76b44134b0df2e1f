"""Cells that hold objects, flattened into columns with dotted names such as `data.text`."""

import ast
import json
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import polars as pl

from foldwise.core.cells import to_cell

OBJECT_START = r"""^\s*(\[\s*)*\{\s*["'][^"']*["']\s*:"""
EMPTY_CONTAINER = r"^\s*(\[\s*\]|\{\s*\})?\s*$"
MAX_PATH_COUNT = 500  # a column with more paths is not flattened: its keys are data, as in a bag of words


def has_object_cells(column: pl.Series) -> bool:
    """Return whether every non-empty cell starts like a JSON or Python object, or like a list of objects."""
    is_object = column.str.contains(OBJECT_START)
    return is_object.any() and (is_object | column.str.contains(EMPTY_CONTAINER)).all()


def flatten_column(column: pl.Series) -> list[pl.Series]:
    """Return one column per path to a leaf value, or an empty list if `column` does not hold objects.

    Lists along a path are concatenated. A path that has at most one value in every row gives plain cells, so
    `[{"choices": ["a"]}]` becomes `a`. Any other path gives a list per row.
    """
    if not has_object_cells(column):
        return []
    values: dict[str, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
    try:
        for row, cell in enumerate(column):
            for path, value in _iter_leaves(_parse_cell(cell), column.name):
                values[path][row].append(value)
            if len(values) > MAX_PATH_COUNT:
                return []
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return []
    columns = []
    for path, by_row in values.items():
        rows = [by_row.get(row, []) for row in range(len(column))]
        is_scalar = max(map(len, rows)) == 1
        cells = [to_cell(next(iter(items), None) if is_scalar else items) for items in rows]
        columns.append(pl.Series(to_cell(path), cells, pl.String))
    return columns


def _parse_cell(cell: str) -> Any:
    try:
        return json.loads(cell.strip() or "null", strict=False)
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(cell.strip())  # pandas saves dicts as their repr


def _iter_leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _iter_leaves(item, path)
    elif value is not None:
        yield path, value
