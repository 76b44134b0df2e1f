"""JSON Lines, and JSON documents that contain one table."""

import json
import re
from collections.abc import Iterator
from typing import Any

import polars as pl

from foldwise.core.cells import to_cell


class NumberLiteral(str):
    """A JSON number's source text, which is preserved so that the id `1.10` does not become `1.1`."""

    __slots__ = ()


DECODER = json.JSONDecoder(
    parse_int=NumberLiteral, parse_float=NumberLiteral, parse_constant=lambda _: None, strict=False
)
WHITESPACE = re.compile(r"\s*")


def read_json(content: bytes) -> tuple[pl.DataFrame, pl.Series]:
    """Return the table, and those of its cells that were serialized from a list or an object."""
    text = content.decode()
    values = list(_iter_top_level_values(text))
    if len(values) == 1:
        records = _extract_records(values[0][1])
    else:
        records = [value for _, value in values]
        for start, value in values:
            if not isinstance(value, dict):
                line = text.count("\n", 0, start) + 1
                raise ValueError(f"line {line} is not a JSON object. JSON Lines holds one object per line.")
    names = dict.fromkeys(name for record in records for name in record)
    cells = {to_cell(name): [_format_value(record.get(name)) for record in records] for name in names}
    frame = pl.DataFrame(cells, schema=dict.fromkeys(cells, pl.String))
    container_cells = [pl.Series(dtype=pl.String)]
    for name in names:
        if (column := frame.get_column(to_cell(name)).alias("")).str.contains(r"^[\[{]").any():
            container_cells.append(column.filter([isinstance(record.get(name), list | dict) for record in records]))
    return frame, pl.concat(container_cells)


def _format_value(value: Any) -> str:
    return to_cell(_parse_number_literals(value) if isinstance(value, list | dict) else value)


def _parse_number_literals(value: Any) -> Any:
    """Convert nested literals to numbers, so that `[2, 17]` is serialized without quotes."""
    if isinstance(value, list):
        return [item if type(item) is str else _parse_number_literals(item) for item in value]
    if isinstance(value, dict):
        return {key: _parse_number_literals(item) for key, item in value.items()}
    if isinstance(value, NumberLiteral):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return value


def _iter_top_level_values(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the start offset and the value of each top-level JSON value."""
    end = 0
    while (whitespace := WHITESPACE.match(text, end)) and (start := whitespace.end()) < len(text):
        try:
            value, end = DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ValueError(f"line {error.lineno}, column {error.colno} is not valid JSON: {error.msg}.") from error
        yield start, value


def _extract_records(document: Any) -> list[dict[str, Any]]:
    """Return the rows of an array of objects, of an object that wraps one, or of an object of columns or rows."""
    if _is_array_of_objects(document):
        return document
    if not isinstance(document, dict):
        raise ValueError('expected an array of objects, such as [{"text": "...", "label": 1}].')
    members = list(document.values())
    if array_names := [name for name, member in document.items() if member and _is_array_of_objects(member)]:
        if len(array_names) > 1:
            raise ValueError(f"it holds several tables ({', '.join(array_names)}). Save each in a separate file.")
        return document[array_names[0]]
    if members and all(isinstance(member, list) and len(member) == len(members[0]) for member in members):
        return [dict(zip(document, row, strict=True)) for row in zip(*members, strict=True)]
    if members and all(isinstance(member, dict) for member in members):
        if all(map(str.isdigit, members[0])):  # pandas' orient="columns"
            return [{name: column.get(row) for name, column in document.items()} for row in members[0]]
        return [{"id": key} | record for key, record in document.items()]
    return [document]


def _is_array_of_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
