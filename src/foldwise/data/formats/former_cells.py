"""Restores the cell values that the readers of run format 2 produced, for runs stored in that format."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

import polars as pl

from foldwise.core.cells import to_cell


@dataclass(frozen=True, eq=False)
class FormerCells:
    """The `cells` of one file, matched by content, and the function `convert` that returns their format-2 values."""

    cells: pl.Series
    convert: Callable[[str], str]

    def restore(self, column: pl.Series) -> pl.Series:
        changed = column.filter(column.is_in(self.cells.implode())).unique()
        return column.replace(changed, pl.Series(map(self.convert, changed), dtype=pl.String))


def find_carriage_returns(frame: pl.DataFrame, convert: Callable[[str], str]) -> tuple[FormerCells, ...]:
    """Return an entry for each column of `frame` that has cells with a CR."""
    columns = (column.alias("") for column in frame)
    matches = (column.filter(column.str.contains("\r", literal=True)) for column in columns)
    return tuple(FormerCells(cells, convert) for cells in matches if len(cells))


def convert_crlf(cell: str) -> str:
    """Replace CRLF in `cell` with LF, as the format-2 reader of delimited files did."""
    return re.sub(r"\r\r?\n", "\n", cell)


def convert_newlines(cell: str) -> str:
    """Replace CRLF and lone CR in `cell` with LF, as the format-2 reader of text directories did."""
    return convert_crlf(cell).replace("\r", "\n")


def quote_numbers(cell: str) -> str:
    """Convert the numbers in the JSON list or object `cell` to strings, as the format-2 JSON reader did."""
    return to_cell(json.loads(cell, parse_int=str, parse_float=str))
