"""Temporary variants of a data directory, for `read` functions, which take a whole directory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from foldwise.core.errors import UsageError
from foldwise.data.competition import Competition
from foldwise.data.tables import Table, find_table, read_table

SEPARATORS = {".csv": ",", ".tsv": "\t"}


def find_role_file(competition: Competition, directory: Path, role: str) -> Path | None:
    """Return the file that `directory` itself contains for `role`, "train" or "test", if it is a single file."""
    name = getattr(competition, role)
    path = find_table(directory, name) if name and directory.is_dir() else None
    return path if isinstance(path, Path) and path.parent == directory and path.is_file() else None


@contextmanager
def _create_symlink_directory(directory: Path, excluded: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        for entry in (entry for entry in directory.iterdir() if entry != excluded):
            Path(name, entry.name).symlink_to(entry.resolve())
        yield Path(name)


@contextmanager
def stage_without_training_rows(competition: Competition, directory: Path) -> Iterator[Path]:
    """Yield a variant of `directory` in which the test file also serves as the training file."""
    train_file, test_file = (find_role_file(competition, directory, role) for role in ("train", "test"))
    if test_file is None or not isinstance(competition.train, str):
        raise UsageError(f"{directory} has no file that can replace the training file.")
    with _create_symlink_directory(directory, train_file) as staged:
        suffix = "" if Path(competition.train).suffix else "".join(test_file.suffixes)
        (staged / f"{competition.train}{suffix}").symlink_to(test_file.resolve())
        yield staged


@contextmanager
def stage_test_rows(competition: Competition, directory: Path, rows: Table, optional: list[str]) -> Iterator[Path]:
    """Yield a variant of `directory` whose test file holds `rows`.

    `rows` needs the test file's columns, except the id, the `optional` ones, and those with an empty test cell.
    """
    test_file = find_role_file(competition, directory, "test")
    if test_file is None or test_file.suffix.lower() not in SEPARATORS:
        raise UsageError(
            f"New rows go through the adapter's `read` in place of a CSV or TSV test file, and {directory} has none. "
            "Pass --data, or predict the test file of a directory with the competition's layout."
        )
    test = read_table(test_file, competition.known_columns, competition.encoding)
    id_column = test.find_column(competition.id) if competition.id else None
    columns, missing = {}, []
    for name in test.frame.columns:
        if rows.find_column(name):
            columns[name] = rows[name]
        elif name == id_column:
            columns[name] = pl.int_range(len(rows), eager=True).cast(pl.String)
        elif name in optional or (test[name] == "").any():
            columns[name] = pl.repeat("", len(rows), eager=True)
        else:
            missing.append(name)
    if missing:
        raise UsageError(
            f"{rows.source} lacks {', '.join(missing)}. The adapter's `read` needs the columns of {test_file}."
        )
    with _create_symlink_directory(directory, test_file) as staged:
        pl.DataFrame(columns).write_csv(staged / test_file.name, separator=SEPARATORS[test_file.suffix.lower()])
        yield staged
