"""The entry point for reading tables. Every cell is returned as the string that the file holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import polars as pl

from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.core.files import list_archive_paths, read_bytes
from foldwise.data.formats.columnar import convert_to_cells, is_columnar, read_columnar
from foldwise.data.formats.conll import is_conll, read_conll
from foldwise.data.formats.delimited import read_delimited
from foldwise.data.formats.fasttext import is_fasttext, read_fasttext
from foldwise.data.formats.former_cells import (
    FormerCells,
    convert_crlf,
    convert_newlines,
    find_carriage_returns,
    quote_numbers,
)
from foldwise.data.formats.header import UNNAMED_PREFIX, is_units_row
from foldwise.data.formats.json_records import read_json
from foldwise.data.formats.multi_file import align_frames, concatenate_shards, is_value_per_line, read_lines
from foldwise.data.formats.nested import flatten_column
from foldwise.data.formats.text import decode_text, read_text, to_utf8
from foldwise.data.formats.text_directories import read_text_directory
from foldwise.data.formats.workbook import convert_workbook_to_csv
from foldwise.data.table_files import JSON_SUFFIXES, TableLocation, find_table, get_table_stem, list_files

__all__ = [
    "UNNAMED_PREFIX",
    "Table",
    "decode_text",
    "find_table",
    "get_table_stem",
    "list_files",
    "normalize_name",
    "read_table",
    "read_text",
    "to_table",
]

PADDING = " \t\u00a0\u3000"  # stripped from ids; a line break is part of an id
POLARS_SELECTOR = re.compile(r"\*|\^.*\$", re.DOTALL)


@dataclass(frozen=True)
class Table:
    """A DataFrame of strings whose columns are looked up by normalized name, or by a dotted path into objects."""

    frame: pl.DataFrame
    source: str  # the table's name in error messages
    has_header: bool = True
    corpus: pl.DataFrame | None = None  # the `key` and `text` of the documents that the labels in `frame` refer to
    corpus_columns: tuple[str, ...] = ()  # the key column and the text columns that `corpus` was read from
    former_cells: tuple[FormerCells, ...] = field(default=(), repr=False, compare=False)
    _flattened: dict[str, list[pl.Series]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Append a space, which `normalize_name` ignores, so that polars does not read a column name as a selector.
        if any(map(POLARS_SELECTOR.fullmatch, self.frame.columns)):
            columns = (c.alias(f"{c.name} ") if POLARS_SELECTOR.fullmatch(c.name) else c for c in self.frame)
            object.__setattr__(self, "frame", pl.DataFrame(list(columns)))

    def __len__(self) -> int:
        return self.frame.height

    def find_column(self, name: str) -> str | None:
        """Return the table's exact name for the column `name`, or None if there is no such column."""
        column = self._lookup_column(name)
        return None if column is None else column.name

    def __getitem__(self, name: str) -> pl.Series:
        if (column := self._lookup_column(name)) is None:
            raise UsageError(f"{self.source} has no column {name!r}. Its columns are {', '.join(self.frame.columns)}.")
        return column

    def get_format_2_column(self, name: str) -> pl.Series:
        """Return the column `name` as parsed by the release that wrote run format 2."""
        column = self[name].alias("")
        for former_cells in self.former_cells:
            column = former_cells.restore(column)
        return column

    def _lookup_column(self, name: str) -> pl.Series | None:
        names, key = self.frame.columns, normalize_name(name)
        matches = [name] if name in names else [other for other in names if normalize_name(other) == key]
        if len(matches) > 1:
            raise UsageError(f"{self.source}: the columns {matches} all match {name!r}. Rename all but one.")
        if matches:
            return self.frame.get_column(matches[0])
        parents = (other for other in names if key.startswith(f"{normalize_name(other)}."))
        leaves = (leaf for parent in parents for leaf in self._flatten_column(parent))
        return next((leaf for leaf in leaves if normalize_name(leaf.name) == key), None)

    def _flatten_column(self, name: str) -> list[pl.Series]:
        if name not in self._flattened:
            self._flattened[name] = flatten_column(self.frame.get_column(name))
        return self._flattened[name]

    def flatten_objects(self, excluded: Sequence[str] = ()) -> Self:
        """Return the table with each column of objects, except `excluded`, replaced by one column per dotted path."""
        kept = set(map(normalize_name, excluded))
        leaves = {name: self._flatten_column(name) for name in self.frame.columns if normalize_name(name) not in kept}
        columns = (leaf for column in self.frame for leaf in leaves.get(column.name) or [column])
        return replace(self, frame=pl.DataFrame({column.name: column for column in columns}))

    def reject_units_row(self) -> None:
        """Raise UsageError if the first row holds the columns' units or types."""
        rows = list(map(list, self.frame.head(60).cast(pl.String).fill_null("").rows()))
        if rows and is_units_row(rows[0], rows[1:]):
            raise UsageError(f"{self.source}: row 1 holds units or column types, not data: {rows[0][:8]}. Remove it.")

    def get_unique_ids(self, name: str) -> pl.Series:
        """Return the column `name` without padding. Raises UsageError if a value is repeated."""
        ids = self[name].str.strip_chars(PADDING)
        if ids.n_unique() < len(ids):
            duplicate = ids.filter(ids.is_duplicated())[0]
            rows = ", ".join(str(row + 1) for row in (ids == duplicate).arg_true()[:3])
            raise UsageError(f"{self.source}: the id {duplicate!r} is repeated in rows {rows}. Ids must be unique.")
        return ids


def to_table(frame: Any, source: str) -> Table:
    """Convert a pandas or polars DataFrame to a Table that error messages call `source`."""
    return frame if isinstance(frame, Table) else Table(convert_to_cells(frame), source)


def read_table(
    path: str | TableLocation, expected: Sequence[str] = (), encoding: str | None = None, *, headerless: bool = False
) -> Table:
    """Read a table in any supported format.

    Args:
        path: A file or a directory of texts; a list of shards, which are concatenated; or a mapping from column
            names to the shards of row-aligned files.
        expected: Column names that identify the header row. May be empty.
        encoding: The encoding of files that are not Unicode.
        headerless: Treat the first row as data unless that row contains a name in `expected`.
    """
    if isinstance(path, Mapping):
        table = _read_aligned_files(path, expected, encoding)
    elif isinstance(path, list):
        table = _read_shards(path, expected, encoding, headerless)
    else:
        table = _read_file(Path(path), expected, encoding, headerless)
    if table.frame.is_empty():
        is_sample = "submission" in Path(table.source).name.lower()
        hint = " Add an example row: the submission's format is inferred from its cells." if is_sample else ""
        raise UsageError(f"{table.source} has no rows of data.{hint}")
    return table


def _read_shards(paths: list[Path], expected: Sequence[str], encoding: str | None, headerless: bool) -> Table:
    first = _read_file(paths[0], expected, encoding, headerless)
    if len(paths) == 1:
        return first
    # Each of `others` has a header only if its first row contains one of `names`.
    names = first.frame.columns if first.has_header else []
    others = [_read_file(path, names, encoding, headerless=True) for path in paths[1:]]
    frame = concatenate_shards(paths, [(table.frame, table.has_header) for table in (first, *others)])
    return Table(frame, f"{paths[0]} (with {len(others)} more)", first.has_header)


def _read_aligned_files(files: Mapping[str, list[Path]], expected: Sequence[str], encoding: str | None) -> Table:
    def read_aligned_file(column: str, path: Path) -> pl.DataFrame:
        if is_value_per_line(path, encoding):
            return read_lines(path, column, encoding)
        table = _read_file(path, [*expected, column], encoding, headerless=False)
        if table.has_header:
            return table.frame
        return table.frame.rename({name: name.replace("column", column) for name in table.frame.columns})

    sources = " + ".join(str(paths[0]) for paths in files.values())
    if len(set(map(len, files.values()))) > 1:
        raise UsageError(f"{sources}: row-aligned columns need the same number of files each.")
    shards = list(zip(*files.values(), strict=True))
    frames = [
        align_frames(paths, [read_aligned_file(*part) for part in zip(files, paths, strict=True)]) for paths in shards
    ]
    return Table(concatenate_shards([paths[0] for paths in shards], [(frame, True) for frame in frames]), sources)


def _read_file(path: Path, expected: Sequence[str], encoding: str | None, headerless: bool) -> Table:
    if path.suffix.lower() == ".zip" and not path.is_dir():
        return _read_file(_select_archive_member(path), expected, encoding, headerless)
    try:
        return _parse_file(path, {normalize_name(name) for name in expected}, encoding, headerless)
    except RecursionError as error:
        raise UsageError(f"{path}: its values are nested too deeply.") from error
    except (ValueError, pl.exceptions.PolarsError) as error:
        raise UsageError(f"{path}: {error}") from error


def _select_archive_member(archive: Path) -> Path:
    members = list_archive_paths(archive)
    matches = members if len(members) == 1 else [m for m in members if get_table_stem(m) == get_table_stem(archive)]
    if len(matches) != 1:
        raise UsageError(f"{archive} holds {len(members)} files. Extract it, or name one, as in {archive / 'FILE'}.")
    return matches[0]


def _parse_file(path: Path, expected: set[str], encoding: str | None, headerless: bool) -> Table:
    if path.is_dir():
        frame = read_text_directory(path, encoding)
        return Table(frame, str(path), former_cells=find_carriage_returns(frame, convert_newlines))
    content = read_bytes(path)
    if is_columnar(content):
        return Table(read_columnar(content), str(path))
    if content.startswith(b"PK\x03\x04"):
        frame, has_header = read_delimited(convert_workbook_to_csv(path, content), expected, headerless, delimiters=",")
        return Table(frame, str(path), has_header)
    content = to_utf8(content, encoding)
    if any(suffix.lower() in JSON_SUFFIXES for suffix in path.suffixes):
        frame, container_cells = read_json(content)
        return Table(frame, str(path), former_cells=(FormerCells(container_cells, quote_numbers),))
    if is_conll(path, content):
        return Table(read_conll(content), str(path))
    if is_fasttext(content):
        return Table(read_fasttext(content), str(path), False)
    frame, has_header = read_delimited(content, expected, headerless)
    former_cells = find_carriage_returns(frame, convert_crlf) if b"\r" in content else ()
    return Table(frame, str(path), has_header, former_cells=former_cells)
