"""Side tables: lookup tables that are left-joined to the train and test tables by a key column."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import PurePosixPath

import polars as pl

from foldwise.core.cells import normalize_codes, normalize_name, strip_leading_zeros
from foldwise.core.errors import UsageError
from foldwise.data.formats.header import is_unnamed
from foldwise.data.tables import Table

# The lookbehinds exclude words such as `latest` and `constraints`.
ROLE_PATTERNS = {"train": r"(?<!cons)(?<!res)train", "test": r"(?<!la)(?<!con)(?<!pro)(?<!grea)test"}

# The key column of both tables, or a mapping from each main-table column to the side-table column it refers to.
JoinKeys = str | Mapping[str, str]


@dataclass(frozen=True)
class SideTable:
    """One join: `table[side_key]` is looked up by the main table's column `key`."""

    name: str  # the file name
    key: str
    side_key: str
    table: Table
    id_column: str | None  # the id column of the train and test tables
    reserved_names: frozenset[str] = frozenset()  # normalized names of the columns that always get `qualify_name`
    target_names: frozenset[str] = frozenset()  # normalized target column names, which are qualified in the test table
    has_several_keys: bool = False  # whether the same file is also joined on another main-table column

    def applies_to(self, role: str) -> bool:
        """Return whether this table is joined to the main table of `role`.

        A training side table also applies to "test", unless `key` is `id_column`, as test rows may reuse training ids.
        """
        is_keyed_by_row = normalize_name(self.key) == normalize_name(self.id_column or "")
        return infer_role(self.name) in (role, None) or (role == "test" and not is_keyed_by_row)

    @property
    def value_columns(self) -> list[str]:
        key = self.table[self.side_key].name
        return [name for name in self.table.frame.columns if name != key and not is_unnamed(name)]

    def qualify_name(self, column: str) -> str:
        """Return the name that `column` has after a name collision: `products_title`, or `question1_text`."""
        if self.has_several_keys:
            return f"{re.sub(r'(?i)[ _-]?id$', '', self.key)}_{column}"
        return f"{get_entity_name(self.name) or 'side'}_{column}"

    @cached_property
    def unique_rows(self) -> Table:
        return replace(self.table, frame=self.table.frame.unique(maintain_order=True))

    @cached_property
    def keys(self) -> pl.Series:
        """The key of each of `unique_rows`."""
        return get_join_keys(self.unique_rows, self.side_key)


def infer_role(file_name: str) -> str | None:
    """Return `train` for prompts_train.csv, and None if the name contains neither role or both."""
    roles = [role for role, pattern in ROLE_PATTERNS.items() if re.search(pattern, file_name, re.IGNORECASE)]
    return roles[0] if len(roles) == 1 else None


def get_entity_name(file_name: str) -> str:
    """Return `prompts` for data/prompts_train.csv."""
    stem = PurePosixPath(file_name).name.partition(".")[0]
    return re.sub(rf"(?i)(?:{'|'.join(ROLE_PATTERNS.values())})(?:ing)?", "", stem).strip(" _-")


def get_join_keys(table: Table, column: str) -> pl.Series:
    return normalize_codes(table[column])


def list_key_pairs(keys: JoinKeys) -> list[tuple[str, str]]:
    """Return the (main-table column, side-table column) pairs of one entry of an adapter's `joins`."""
    return [(keys, keys)] if isinstance(keys, str) else list(keys.items())


def get_join_columns(joins: Mapping[str, JoinKeys]) -> list[str]:
    """Return the main-table columns that an adapter's `joins` use as keys."""
    return list(dict.fromkeys(key for keys in joins.values() for key, _ in list_key_pairs(keys)))


def join_side_tables(main: Table, role: str, side_tables: list[SideTable]) -> Table:
    """Left-join `side_tables` to `main`, which has the `role` "train" or "test". Unmatched rows get empty cells.

    A column whose name is taken, by `main` or by an earlier side table, gets its qualified name. Files that are
    parts of one lookup table share their columns, and a part named after the other role fills only empty cells.
    """
    applicable = [side for side in side_tables if side.applies_to(role)]
    applicable.sort(key=lambda side: infer_role(side.name) not in (role, None))
    columns: dict[str, pl.Series] = {}
    for side, names in zip(applicable, _assign_output_names(main, role, applicable), strict=True):
        if not main.find_column(side.key):
            continue
        row_indices = _find_side_row_indices(main, side)
        for column, name in names.items():
            cells = side.unique_rows[column].gather(row_indices).fill_null("").alias(name)
            existing = columns.get(normalize_name(name), cells)
            columns[normalize_name(name)] = existing.zip_with(existing != "", cells)
    added = [cells for cells in columns.values() if not main.find_column(cells.name)]
    former_cells = sum((side.table.former_cells for side in applicable), main.former_cells)
    return replace(main, frame=main.frame.with_columns(added), former_cells=former_cells) if added else main


def _assign_output_names(main: Table, role: str, side_tables: list[SideTable]) -> list[dict[str, str]]:
    """Map each side table's columns to their names after the join."""
    owners: dict[str, SideTable] = {}

    def get_output_name(side: SideTable, column: str) -> str:
        key = normalize_name(column)
        is_reserved = key in side.reserved_names or (role == "test" and key in side.target_names)
        if is_reserved or side.has_several_keys or main.find_column(column):
            return side.qualify_name(column)
        owner = owners.setdefault(key, side)
        return column if _are_parts_of_one_table(side, owner, side_tables) else side.qualify_name(column)

    return [{column: get_output_name(side, column) for column in side.value_columns} for side in side_tables]


def _are_parts_of_one_table(side: SideTable, other: SideTable, side_tables: list[SideTable]) -> bool:
    """True for prompts_train and prompts_test, and for files that share a key column but no key values."""
    if normalize_name(side.key) != normalize_name(other.key):
        return False
    entity = get_entity_name(side.name)
    if entity == get_entity_name(other.name):
        return True
    has_other_part = sum(get_entity_name(table.name) == entity for table in side_tables) > 1
    return not has_other_part and not side.keys.is_in(other.keys.implode()).any()


def _find_side_row_indices(main: Table, side: SideTable) -> pl.Series:
    """Return the index in `side.unique_rows` for each row of `main`, or null."""
    if len(duplicates := side.keys.filter(side.keys.is_duplicated())):
        raise UsageError(
            f"{side.table.source}: the {side.side_key} {duplicates[0]!r} has several rows, so it cannot be joined. "
            "Keep one row per key."
        )
    return find_key_rows(get_join_keys(main, side.key), side.keys)


def find_key_rows(keys: pl.Series, unique_keys: pl.Series) -> pl.Series:
    """Return the index of each of `keys` in `unique_keys`, or null. Failing an exact match, `00016` matches `16`."""
    row_indices = pl.int_range(len(unique_keys), eager=True)
    rows = keys.replace_strict(unique_keys, row_indices, default=None, return_dtype=pl.Int64)
    if not rows.has_nulls():
        return rows
    keys, unique_keys = (strip_leading_zeros(column) for column in (keys, unique_keys))
    if unique_keys.is_duplicated().any():  # leading zeros distinguish some of `unique_keys`
        return rows
    return rows.fill_null(keys.replace_strict(unique_keys, row_indices, default=None, return_dtype=pl.Int64))
