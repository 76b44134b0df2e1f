"""Reads CSV and TSV files with polars, after rewriting any nonstandard rows as standard CSV."""

import csv
import io
import re
from collections.abc import Iterator

import polars as pl

from foldwise.data.formats.dialect import (
    DELIMITERS,
    QUOTED_FIELD,
    Dialect,
    detect_dialect,
    has_literal_quotes,
    read_rows,
)
from foldwise.data.formats.header import UNNAMED_PREFIX, Row, parse_column_names
from foldwise.data.formats.text import replace_cr_terminators, replace_crlf


def read_delimited(
    content: bytes, expected: set[str], headerless: bool, delimiters: str = DELIMITERS
) -> tuple[pl.DataFrame, bool]:
    """Parse UTF-8 `content`, and return its cells and whether it has a header.

    Args:
        expected: Normalized column names that identify the header row.
        headerless: Treat the first row as data unless it contains an expected name.
        delimiters: The candidate delimiters.
    """
    content = replace_cr_terminators(content)
    if not content.endswith(b"\n"):
        content += b"\n"
    dialect = detect_dialect(content, expected, headerless, delimiters)
    names = parse_column_names(dialect.names)
    is_unquoted = has_literal_quotes(content, dialect)
    frame = _parse_rows(content, dialect, is_unquoted)
    if len(names) > 1:  # in a single column, a blank cell or the column's name can be a text
        cells = [pl.nth(index).str.strip_chars() for index in range(len(names))]
        is_blank = pl.all_horizontal(cell == "" for cell in cells)
        is_repeated_header = pl.all_horizontal(cell == name for cell, name in zip(cells, names, strict=True))
        frame = frame.filter(~(is_blank | is_repeated_header))
    columns = {
        name or f"{UNNAMED_PREFIX}{index}": _strip_enclosing_quotes(column) if is_unquoted else column
        for index, (column, name) in enumerate(zip(frame, names, strict=True))
        if name or (column.str.strip_chars() != "").any()
    }
    return pl.DataFrame(columns), dialect.has_header


def _parse_rows(content: bytes, dialect: Dialect, is_unquoted: bool) -> pl.DataFrame:
    # `header` fixes the column count, and stops polars from reading the first bytes as a compression magic number.
    header = dialect.delimiter.join(map(str, range(len(dialect.names)))).encode() + b"\n"
    rows = [replace_crlf(content[dialect.start :])] if is_unquoted else _iter_standard_rows(content, dialect)
    frame = pl.read_csv(
        b"".join([header, *rows]),
        separator=dialect.delimiter,
        quote_char=None if is_unquoted else '"',
        infer_schema=False,
        truncate_ragged_lines=True,  # only a blank line of tabs can have more fields than `header`
    )
    is_empty_line = pl.all_horizontal(pl.all().is_null())
    return frame.filter(~is_empty_line).fill_null("").rechunk()


def _iter_standard_rows(content: bytes, dialect: Dialect) -> Iterator[bytes | memoryview]:
    """Yield the rows as RFC 4180 CSV with a constant field count. Runs of valid rows are not copied."""
    delimiter = re.escape(dialect.delimiter.encode())
    field = rb'(?:%s|[^"\r\n%s]*+)' % (QUOTED_FIELD, delimiter)
    valid_rows = re.compile(rb"(?:%s(?:%s%s){%d}\r?\n)++" % (field, delimiter, field, len(dialect.names) - 1))
    stream = io.BytesIO(content)
    stream.seek(dialect.start)
    rows = read_rows(stream, dialect.delimiter, dialect.skip_initial_space, strict=True)
    while (start := stream.tell()) < len(content):
        if not dialect.skip_initial_space and (match := valid_rows.match(content, start)):
            yield memoryview(content)[start : match.end()]
            stream.seek(match.end())
            continue
        try:
            cells = _resize_row(next(rows), dialect)
        except csv.Error as error:
            line = content.count(b"\n", 0, start) + 1
            raise ValueError(
                f"line {line}: {error}. Quote a text that contains the delimiter, and double the quotes inside it."
            ) from error
        yield dialect.delimiter.join('"' + cell.replace('"', '""') + '"' for cell in cells).encode() + b"\n"


def _resize_row(row: Row, dialect: Dialect) -> Row:
    """Pad or truncate `row` to the header's field count, unless that drops a value or omits a named column."""
    column_count = len(dialect.names)
    if len(row) == column_count or not row:
        return row
    if column_count == 1:
        return [dialect.delimiter.join(row)]
    min_field_count = max(index for index, name in enumerate(dialect.names) if name.strip()) + 1
    if not "".join(row).strip() or (len(row) >= min_field_count and not "".join(row[column_count:]).strip()):
        return (row + [""] * column_count)[:column_count]
    first_row = "the header" if dialect.has_header else "the first row"
    excerpt = dialect.delimiter.join(row)[:60]
    raise csv.Error(f"{len(row)} fields where {first_row} has {column_count}, in {excerpt!r}")


def _strip_enclosing_quotes(column: pl.Series) -> pl.Series:
    """Remove quotes if they enclose every cell of the column."""
    if not column.str.contains(r'^".*"$').all():
        return column
    return column.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('\\"', '"', literal=True)
