"""Detection of a delimited file's delimiter, quoting and header."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from foldwise.data.formats.header import (
    Row,
    count_expected_names,
    find_first_full_row,
    generate_column_names,
    is_data_row,
)

DELIMITERS = ",\t;|"
QUOTED_FIELD = rb'"[^"]*+(?:""[^"]*+)*+"'
SAMPLE_ROW_COUNT = 60
# `csv.reader` would end a row at a lone CR, so each is replaced by `CR_PLACEHOLDER`, which UTF-8 cannot contain.
LONE_CR = re.compile(r"\r(?!\r?\n)")
CR_PLACEHOLDER = "\ud800"


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: list[str]
    has_header: bool
    start: int  # byte offset of the first data row
    skip_initial_space: bool  # whether a space follows each delimiter
    score: tuple[float, ...]  # expected names found, fraction of rows with the same field count, -(header index)


def detect_dialect(content: bytes, expected: set[str], headerless: bool, delimiters: str) -> Dialect:
    """Return the dialect with the highest score among the candidate `delimiters`."""
    csv.field_size_limit(2**31 - 1)
    dialects = (_evaluate_delimiter(content, delimiter, expected, headerless) for delimiter in delimiters)
    return max(dialects, key=lambda dialect: dialect.score)


def read_rows(
    stream: io.BytesIO, delimiter: str, skip_initial_space: bool = False, strict: bool = False
) -> Iterator[Row]:
    """Yield rows from the stream's current position with `csv.reader`, which is slower than polars but lenient."""
    lines = (LONE_CR.sub(CR_PLACEHOLDER, line.decode()) for line in iter(stream.readline, b""))
    for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=skip_initial_space, strict=strict):
        yield [cell.replace(CR_PLACEHOLDER, "\r") for cell in row]


def _evaluate_delimiter(content: bytes, delimiter: str, expected: set[str], headerless: bool) -> Dialect:
    """Locate the header under `delimiter`, and score how consistently the first rows parse."""
    stream = io.BytesIO(content)
    non_blank_rows = ((row, stream.tell()) for row in read_rows(stream, delimiter) if "".join(row).strip())
    if not (sample := list(islice(non_blank_rows, SAMPLE_ROW_COUNT))):
        raise ValueError("the file is empty.")
    rows, end_offsets = [row for row, _ in sample], [offset for _, offset in sample]
    index = find_first_full_row(rows, expected)
    first_row, match_count = rows[index], count_expected_names(rows[index], expected)
    consistent_fraction = sum(len(row) == len(first_row) for row in rows[index:]) / len(rows)
    score = (match_count, consistent_fraction if len(first_row) > 1 else 0, -index)
    if not match_count and (headerless or is_data_row(first_row, rows[index + 1 :])):
        # A preceding row with the same field count and several values is data with empty cells, not a title.
        while index and len(rows[index - 1]) == len(first_row) and sum(map(bool, rows[index - 1])) > 1:
            index -= 1
        start = end_offsets[index - 1] if index else 0
        return Dialect(delimiter, generate_column_names(len(first_row)), False, start, False, score)
    skip_initial_space = (
        len(first_row) > 1
        and first_row[0] == first_row[0].strip(" ")
        and all(re.fullmatch(r" \S(.*\S)?", name) for name in first_row[1:])
    )
    return Dialect(delimiter, first_row, True, end_offsets[index], skip_initial_space, score)


def has_literal_quotes(content: bytes, dialect: Dialect) -> bool:
    """Return whether `"` is an ordinary character, as in Kaggle's TSV files, and not a quote as in spreadsheets."""
    if dialect.delimiter != "\t" or b'"' not in content:
        return False
    one_row_per_line = re.compile(rb"(?:[^\t\n]*+(?:\t[^\t\n]*+){%d}\n|[ \t\r]*+\n)*+" % (len(dialect.names) - 1))
    invalid_quoting = re.compile(rb'"(?<![^\t\n]")(?![^"\t\n]*+(?:""[^"\t\n]*+)*+"(?:\t|\r*\n))')
    return bool(one_row_per_line.fullmatch(content, dialect.start) and invalid_quoting.search(content, dialect.start))
