"""The argument types of the public functions, and their conversion."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

from foldwise.data.competition import Competition
from foldwise.data.tables import Table, read_table, to_table

CompetitionLike = str | Competition  # an adapter's name or alias, or a `Competition`
TableLike: TypeAlias = Any  # a path, or a pandas or polars DataFrame


def is_table(source: Any) -> bool:
    return isinstance(source, str | Path) or hasattr(source, "columns") or bool(_list_index_names(source))


def _list_index_names(source: Any) -> list[str]:
    """Return the names of a pandas object's index levels that are not also columns."""
    names = getattr(getattr(source, "index", None), "names", ())
    return [name for name in names if name is not None and name not in getattr(source, "columns", ())]


def load_table(source: TableLike, description: str, competition: Competition) -> Table:
    """Return `source`, a path or a DataFrame, as a `Table`. Error messages name a DataFrame by `description`."""
    if names := _list_index_names(source):
        source = (source if hasattr(source, "columns") else source.to_frame("prediction")).reset_index(names)
    if not isinstance(source, str | Path):
        return to_table(source, description)
    return read_table(Path(source).expanduser(), competition.known_columns, competition.encoding)


def split_names(names: str | Sequence[str]) -> list[str]:
    """Return the names in a list or in a comma-separated string."""
    parts = [names] if isinstance(names, str) else names
    return [name.strip() for part in parts for name in part.split(",") if name.strip()]
