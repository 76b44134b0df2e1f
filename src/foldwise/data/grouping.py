"""Turns a table with a row per token or span into one with a row per sentence or document."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from foldwise.core.cells import to_cell
from foldwise.data.joins import SideTable, find_key_rows, get_join_keys, infer_role
from foldwise.data.tables import Table

MIN_DOCUMENT_LENGTH = 40
MAX_UNLISTED_RATIO = 20


def group_rows(column: str | None, table: Table) -> Table:
    """Return one row per value of `column`. An empty cell in `column` takes the value of the preceding row.

    Other columns become lists, except a text that each group repeats. A table that lacks `column`, or repeats
    none of its values, is unchanged.
    """
    if not column or not table.find_column(column):
        return table
    keys = table[column].str.strip_chars().replace("", None).forward_fill().fill_null("")
    if keys.is_unique().all():
        return table
    rows = keys.to_frame("key").with_row_index().group_by("key", maintain_order=True).agg("index")
    indices, columns = rows["index"].to_list(), []
    for cells in table.frame:
        values = cells.to_list()
        groups = [[values[index] for index in group] for group in indices]
        if cells.name == keys.name:
            grouped = rows["key"].to_list()
        elif _is_repeated_text(cells, groups):
            grouped = [group[0] for group in groups]
        else:
            grouped = list(map(to_cell, groups))
        columns.append(pl.Series(cells.name, grouped, pl.String))
    return replace(table, frame=pl.DataFrame(columns))


def group_tables(column: str | None, tables: Mapping[str, Table]) -> dict[str, Table]:
    """Apply `group_rows` to each of `tables` except "sample"."""
    return {role: table if role == "sample" else group_rows(column, table) for role, table in tables.items()}


def add_unlisted_documents(column: str | None, tables: dict[str, Table], sides: list[SideTable]) -> dict[str, Table]:
    """Add an empty row to the "train" table of spans for each document of a side table that no table lists.

    Those documents have no span. If their count exceeds `MAX_UNLISTED_RATIO` times `single_span_count`, they are
    treated as unlabelled and are not added.
    """
    train = tables["train"]
    if not (column and (key := train.find_column(column))):
        return tables
    single_span_count = get_join_keys(train, key).is_unique().sum()
    for side in sides:
        if train.find_column(side.key) != key or infer_role(side.name) == "test":
            continue
        unlisted = side.keys
        for table in [train] if infer_role(side.name) else tables.values():
            if table.find_column(key):
                unlisted = unlisted.filter(find_key_rows(unlisted, get_join_keys(table, key).unique()).is_null())
        if 0 < len(unlisted) <= MAX_UNLISTED_RATIO * single_span_count:
            frame = pl.concat([train.frame, unlisted.to_frame(key)], how="diagonal").fill_null("")
            return tables | {"train": replace(train, frame=frame)}
    return tables


def _is_repeated_text(cells: pl.Series, groups: list[list[str]]) -> bool:
    is_text = cells.str.contains(r"\S\s+\S").any() or (cells.str.len_chars() >= MIN_DOCUMENT_LENGTH).any()
    return is_text and all(len(set(group)) == 1 for group in groups)
