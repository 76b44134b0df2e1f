"""Tables that span several files: shards hold further rows, and row-aligned files hold further columns."""

import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from foldwise.core.cells import infer_code_width, normalize_name, pad_codes
from foldwise.core.errors import UsageError
from foldwise.data.formats.header import COMMON_COLUMN_NAMES
from foldwise.data.formats.text import read_utf8, split_lines

STRUCTURED_SUFFIXES = {".parquet", ".arrow", ".feather", ".xlsx", ".json", ".jsonl", ".ndjson", ".zip"}


def concatenate_shards(paths: Sequence[Path], shards: Sequence[tuple[pl.DataFrame, bool]]) -> pl.DataFrame:
    """Concatenate `shards`, each a frame and whether it has a header.

    Columns match by normalized name, or by position in a shard without a header. A shard's missing columns get
    empty cells. Hive partitions such as `label=spam/` become columns. Repeated integer codes get the first shard's
    zero padding.
    """
    root = os.path.commonpath([path.absolute().parent for path in paths])
    names: dict[str, str] = {}
    frames: list[pl.DataFrame] = []
    widths: dict[str, int | None] = {}
    for path, (frame, has_header) in zip(paths, shards, strict=True):
        if frame.is_empty():
            continue
        if frames:
            _require_same_schema(path, frame, has_header, frames[0].columns)
        header = frame.columns if has_header or not frames else frames[0].columns
        columns = {names.setdefault(normalize_name(name), name): c for name, c in zip(header, frame, strict=False)}
        for directory in path.absolute().parent.relative_to(root).parts:
            key, separator, value = directory.partition("=")
            if separator:
                columns.setdefault(key, pl.Series([unquote(value)] * frame.height))
        if not frames:
            widths = {name: infer_code_width(cells) for name, cells in columns.items() if _are_repeated_codes(cells)}
        frames.append(pl.DataFrame({name: pad_codes(cells, widths.get(name)) for name, cells in columns.items()}))
    return pl.concat(frames, how="diagonal").fill_null("").rechunk() if frames else pl.DataFrame()


def _are_repeated_codes(cells: pl.Series) -> bool:
    """Return whether `cells` are digit strings that recur, unlike ids and texts."""
    return cells.str.contains(r"^[\d.\s]*$").all() and cells.n_unique() < (cells != "").sum()


def _require_same_schema(path: Path, frame: pl.DataFrame, has_header: bool, expected: list[str]) -> None:
    """The columns of `frame` may be a subset or superset of `expected`, as JSON omits keys without a value."""
    keys, expected_keys = ({normalize_name(name) for name in names} for names in (frame.columns, expected))
    if not ((keys <= expected_keys or keys >= expected_keys) if has_header else frame.width == len(expected)):
        raise UsageError(
            f"{path} has the columns {', '.join(frame.columns)}, but the first shard has {', '.join(expected)}. "
            "All shards of a table need the same columns."
        )


def is_value_per_line(path: Path, encoding: str | None) -> bool:
    """Return whether a row-aligned file holds one value per line, rather than a table with several columns."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if suffixes & STRUCTURED_SUFFIXES:
        return False
    lines = [line for line in split_lines(read_utf8(path, encoding)) if line.strip()]
    if ".csv" in suffixes:
        return not any(character in line for line in lines for character in ',;\t"')
    return not all("\t" in line.strip() for line in lines)


def read_lines(path: Path, column: str, encoding: str | None) -> pl.DataFrame:
    """Read one cell per line. Blank lines are kept, because rows are aligned by line number."""
    lines = split_lines(read_utf8(path, encoding))
    first_line = lines[0].strip()
    is_header = normalize_name(first_line) in {*COMMON_COLUMN_NAMES, normalize_name(column)} or (
        ".csv" in path.suffixes and first_line.isidentifier()
    )
    if is_header and lines.count(lines[0]) == 1:
        column, lines = first_line, lines[1:]
    return pl.DataFrame({column: lines}, schema={column: pl.String})


def align_frames(paths: Sequence[Path], frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """Concatenate the columns of `frames`, whose rows correspond by position. Trailing blank lines are dropped."""
    row_count = max(map(_count_rows_to_last_value, frames))
    if any(frame.height < row_count for frame in frames):
        counts = (f"{path} has {_count_rows_to_last_value(frame):,}" for path, frame in zip(paths, frames, strict=True))
        raise UsageError(f"Line-aligned files need the same number of rows, but {' and '.join(counts)}.")
    columns: dict[str, pl.Series] = {}
    for path, frame in zip(paths, frames, strict=True):
        for column in frame.head(row_count):
            if not columns.setdefault(column.name, column).equals(column):
                raise UsageError(f"{path} is not aligned with {paths[0]}: their columns {column.name!r} differ.")
    return pl.DataFrame(columns)


def _count_rows_to_last_value(frame: pl.DataFrame) -> int:
    has_value = frame.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    return int(has_value.arg_true()[-1]) + 1 if has_value.any() else 0
