"""Detection of files that hold different rows of one table."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePosixPath

from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.data.detection.directory import DataDirectory, infer_split
from foldwise.data.formats.header import is_unnamed
from foldwise.data.table_files import SHARD_NUMBER, TableName, count_missing_shards, match_files
from foldwise.data.tables import Table

MAX_OVERLAP_FRACTION = 0.5


def combine_shards(data: DataDirectory, names: list[str]) -> TableName | None:
    """Return one name for all of `names` if the files are shards of one table, and otherwise None."""
    if len({_get_dataset_directory(name) for name in names}) > 1:
        return None
    is_declared = all(SHARD_NUMBER.search(name) or re.search(r"(^|/)part-\d{5}", name) for name in names)
    shard_name = names if count_missing_shards(names) else _build_glob_pattern(data, names) or names
    if is_declared and isinstance(shard_name, str):
        return shard_name
    if len(names) == 1:
        return names[0]
    try:
        data.read_table(shard_name)  # verifies that the schemas are compatible
    except UsageError:
        return None
    tables = []
    for name in names:
        with suppress(UsageError):  # a shard may have no rows
            tables.append(data.read_table(name))
    first, *others = tables
    # Without a common numbering, a file with fewer columns is another table, such as the unlabelled rows.
    if not isinstance(shard_name, str) and any(_get_column_keys(first) != _get_column_keys(t) for t in others):
        return None
    has_copies = others and any(_has_overlapping_rows(*pair) for pair in pairwise([first, *others, first]))
    return None if has_copies else shard_name


def can_append_rows(table: Table, other: Table) -> bool:
    """Return whether `other` has the same columns as `table`, and mostly rows that `table` lacks."""
    return _get_column_keys(table) == _get_column_keys(other) and not _has_overlapping_rows(table, other)


def _has_overlapping_rows(table: Table, other: Table) -> bool:
    """Return whether most rows of the smaller table occur in the larger one, as in two versions of a file."""
    smaller, larger = sorted((table, other), key=len)
    shared = [column for column in smaller.frame if larger.find_column(column.name)]
    if not shared:  # a later shard without a header
        return False
    texts = max(shared, key=lambda column: column.n_unique() * int(column.str.len_bytes().sum()))
    return texts.is_in(larger[texts.name].implode()).sum() > MAX_OVERLAP_FRACTION * len(texts)


def _get_dataset_directory(name: str) -> Sequence[str]:
    """Return the directories above the split in `name`, such as en/ or de/, which identify a data set."""
    parts = PurePosixPath(name).parts
    return parts[: next((index for index, part in enumerate(parts) if infer_split(part)), len(parts) - 1)]


def _build_glob_pattern(data: DataDirectory, names: list[str]) -> str | None:
    """Return a pattern that matches exactly the numbered `names`, and any number of shards in a hidden test set."""
    path = PurePosixPath(names[0])
    # The shard number is the one in `N-of-M`, or else the first number that differs among the files.
    numbers = [SHARD_NUMBER.search(path.name), *re.finditer(r"\d+", path.name)]
    file_names = [PurePosixPath(name).name for name in names]
    starts = (
        n.start() for n in numbers if n and (n.re is SHARD_NUMBER or _have_different_prefixes(file_names, n.end()))
    )
    prefix = path.name[: next(starts, next((number.start() for number in numbers if number), 0))]
    suffix = "".join(path.suffixes[-2:]) if path.suffix in (".gz", ".zip") else path.suffix
    directories = ("*" if "=" in part else part for part in path.parent.parts)  # Hive partitions
    pattern = "/".join([*directories, f"{prefix}[0-9]*{suffix}"])
    return pattern if match_files(data.directory, pattern) == [data.files[name] for name in names] else None


def _have_different_prefixes(names: list[str], length: int) -> bool:
    return len({name[:length] for name in names}) > 1


def _get_column_keys(table: Table) -> set[str]:
    return {normalize_name(name) for name in table.frame.columns if not is_unnamed(name)}
