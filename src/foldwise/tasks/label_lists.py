"""Cells that hold several labels: delimited strings, list literals and multi-hot vectors.

Wherever a separator is stored, a list style may replace it. A list style is a template with two items, such as
`["", ""]`, `[0, 0]` or `('', '')`, that gives the brackets, the element type and the delimiter.
"""

import json
import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_list
from foldwise.tasks.label_normalization import MISSING_MARKERS, NUMBER, normalize_label

SAMPLE_CELL_COUNT = 1000
MIN_LIST_FRACTION = 0.05  # the minimum fraction of list cells in a column that mixes lists with single labels
LIST_STYLE = re.compile(r"""([\[({])(""|''|0\.0|0|a|[Ff]alse)(, |,| )\2([\])}])""")
QUOTED_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
BRACKETS = {"[": "]", "(": ")", "{": "}"}
BOOLEANS = {"true": "1", "false": "0"}


def is_list_style(separator: str | None) -> bool:
    return LIST_STYLE.fullmatch(separator or "") is not None


def detect_list_style(cells: pl.Series) -> str | None:
    """Return the list style of `cells`, or None if they are not list literals."""
    sample = [cell.strip() for cell in cells.head(SAMPLE_CELL_COUNT)]
    sample = [cell for cell in sample if cell and cell.casefold() not in MISSING_MARKERS]
    literals = {cell: items for cell in dict.fromkeys(sample) if (items := _parse_list_literal(cell)) is not None}
    has_several_items = any(len(items) > 1 for items in literals.values())
    list_fraction = sum(cell in literals for cell in sample) / max(len(sample), 1)
    if list_fraction < (MIN_LIST_FRACTION if has_several_items else 1):
        return None
    filled = [cell for cell, items in literals.items() if items]
    content = "\n".join(cell[1:-1].strip() for cell in filled)
    item = _detect_item_template(content)
    if item == "a" and not has_several_items:  # the cells are class names such as `[deleted]`, not lists
        return None
    unquoted = re.sub(QUOTED_ITEM, "x", content)
    delimiter = match[0] if (match := re.search(r", |,(?=\S)", unquoted)) else " " if has_several_items else ", "
    opening = filled[0][0] if filled else "["
    return f"{opening}{item}{delimiter}{item}{BRACKETS[opening]}"


def _detect_item_template(content: str) -> str:
    unquoted = re.sub(QUOTED_ITEM, "", content)
    if boolean := re.search(r"\b(?:[Tt]rue|[Ff]alse)\b", unquoted):
        return "False" if boolean[0].istitle() else "false"
    if re.search(r"[^\W\d]", re.sub(r"\b(?:null|None|nan|NaN)\b|\de[+-]?\d", "", unquoted)):
        return "a"
    if re.search(r"\d", unquoted):
        return "0.0" if "." in unquoted else "0"
    # Python's repr uses double quotes only around an apostrophe.
    return '""' if content and all(item[0] == '"' for item in re.findall(QUOTED_ITEM, content)) else "''"


def _parse_list_literal(cell: str) -> list[str] | None:
    """Parse a list of any element type, or a tuple or set of strings. `(12, 20)` is a span, not a label list."""
    if cell in ("()", "set()", "{}"):
        return []
    if len(cell) < 2 or BRACKETS.get(cell[0]) != cell[-1]:
        return None
    content = cell[1:-1]
    is_quoted = content.lstrip().startswith(("'", '"'))
    if cell[0] != "[":
        return to_list(f"[{content}]") if is_quoted else None
    if (items := to_list(cell)) is None and not re.search(r"""["\[\]{}]""", content):
        return [item.strip() for item in content.split(",")]
    return items


def split_labels(
    cells: pl.Series, separator: str | None, normalize: Callable[[str], str] = normalize_label
) -> list[list[str]]:
    """Return the normalized labels of each cell. List literals are recognized whatever the `separator`."""
    has_lists = is_list_style(separator) or detect_list_style(cells) is not None

    def split_cell(cell: str) -> list[str]:
        if not has_lists:
            return cell.split(separator or " ")
        if (items := _parse_list_literal(cell)) is not None:
            return items
        return [] if cell.casefold() in MISSING_MARKERS else [cell]

    parsed = {
        cell: [normalize(label) for label in split_cell(cell.strip()) if label.strip()] for cell in cells.unique()
    }
    return [parsed[cell] for cell in cells]


def join_labels(labels: Sequence[str], separator: str | None) -> str:
    """Format `labels` as one cell. This is the inverse of `split_labels`."""
    if not (style := LIST_STYLE.fullmatch(separator or "")):
        return (separator or " ").join(labels)
    opening, template, delimiter, closing = style.groups()
    if opening == "{" and not labels:
        return "set()"
    trailing_comma = "," if opening == "(" and len(labels) == 1 else ""
    return f"{opening}{delimiter.join(_format_item(label, template) for label in labels)}{trailing_comma}{closing}"


def _format_item(label: str, template: str) -> str:
    if template == "''":
        return repr(label)
    if template == "a":
        return label
    if template == '""' or not NUMBER.fullmatch(label):
        return json.dumps(label, ensure_ascii=False)
    if template.lower() == "false" and label in ("0", "1"):
        return str(label == "1") if template.istitle() else json.dumps(label == "1")
    return f"{label}.0" if template == "0.0" and "." not in label else label


def parse_label_vectors(cells: pl.Series, separator: str | None) -> Array | None:
    """Return multi-hot or soft labels of shape (row_count, label_count), or None if `cells` are not such vectors.

    Vectors have one length of at least 2, and values from 0 to 1. An empty cell is a vector of zeros.
    """
    rows = split_labels(cells, separator)
    length = max(map(len, rows), default=0)
    if length < 2 or any(len(row) not in (0, length) for row in rows):
        return None
    try:
        vectors = np.array([[float(BOOLEANS.get(item.lower(), item)) for item in row] or [0] * length for row in rows])
    except ValueError:
        return None
    return vectors if ((vectors >= 0) & (vectors <= 1)).all() else None


def format_label_vectors(vectors: Array, separator: str) -> list[str]:
    """Format each row of `vectors` as one cell. This is the inverse of `parse_label_vectors`."""
    rows = ([np.format_float_positional(value, trim="-") for value in row] for row in vectors.astype(np.float32))
    return [join_labels(row, separator) for row in rows]
