"""Converts the input of `predict` to the tables that a run's models read."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from foldwise.core.cells import normalize_name, to_cell
from foldwise.core.errors import MissingDataError, UsageError
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.data.grouping import group_rows
from foldwise.data.joins import join_side_tables
from foldwise.data.sources import read_side_tables
from foldwise.data.staging import stage_test_rows
from foldwise.data.tables import Table, find_table
from foldwise.data.unpivot import unpivot_table
from foldwise.store.adapters import load_stored_competition
from foldwise.store.runs import Run
from foldwise.workflows.steps.stored_readers import InputTables, read_input_tables, require_reproducible_inputs

log = logging.getLogger("foldwise")


def get_input_fields(run: Run) -> list[str]:
    """Return the fields that any of the run's models reads."""
    return list(dict.fromkeys(name for model in run.manifest.models.values() for name in model.fields.names))


def read_download_test(run: Run, file: Path) -> InputTables | None:
    """If the run's inputs come from adapter code and `file` is a data directory's test file, read the directory."""
    if not (_has_several_adapter_versions(run) or _uses_read_function(run)):
        return None
    competition = load_stored_competition(run, run.manifest.data)
    is_test_file = bool(competition.test) and find_table(file.parent, competition.test or "") == file
    if is_test_file and find_table(file.parent, competition.train):
        return read_input_tables(run, file.parent)
    return None


def build_table_from_rows(run: Run, rows: Sequence[Any]) -> Table:
    """Convert texts, or mappings from column names to values, to a table."""
    if not len(rows):
        raise UsageError("There is no text to predict.")
    required = _get_required_fields(run)
    mappings = [row if isinstance(row, Mapping) else {required[0]: row if isinstance(row, str) else ""} for row in rows]
    names = {normalize_name(str(name)): str(name) for row in mappings for name in row}
    cells = [{normalize_name(str(name)): to_cell(value) for name, value in row.items()} for row in mappings]
    for key in names.keys() & map(normalize_name, required):
        if any(key not in row for row in cells):
            raise _build_missing_fields_error(run, "A row of the input", [names[key]])
    columns = {name: pl.Series([row.get(key, "") for row in cells], dtype=pl.String) for key, name in names.items()}
    return Table(pl.DataFrame(columns), "The input")


def prepare_rows(run: Run, rows: Table, data: str | Path | None, file: Path | None, fill_optional: bool) -> InputTables:
    """Return the input tables for `rows`, which are not the test file of a data directory.

    Rows that have all of the run's fields count as the output of its `read`. Other rows, and all rows for a run with
    several versions of the adapter, are passed through `read` in place of the test file.

    Args:
        data: The requested data directory, which holds the side tables.
        file: The file that `rows` came from, if any. Without `data`, side tables in `file.parent` take precedence.
        fill_optional: Whether `rows` may omit the fields that are empty in some training rows.
    """
    require_reproducible_inputs(run)
    fields, directory = get_input_fields(run), resolve_data_directory(run.competition, data)
    table = rows
    if run.manifest.data.fields.is_pretokenized:
        table = rows = group_rows(load_stored_competition(run, run.manifest.data).group_rows_by, rows)
    if not all(map(table.find_column, fields)):
        table = _join_side_tables(run, table, [file.parent, directory] if file and data is None else [directory], data)
        table = unpivot_table(load_stored_competition(run, run.manifest.data).unpivot, table)
    if len(fields) == table.frame.width == 1 and not fill_optional:  # a single column is the text, whatever its name
        table = rows = replace(table, frame=pl.DataFrame({fields[0]: table.frame.to_series()}))
    if _has_several_adapter_versions(run):
        return _read_as_test_file(run, rows, directory)
    required = _get_required_fields(run) if fill_optional else fields
    missing = [name for name in required if not table.find_column(name)]
    if missing and _uses_read_function(run):
        with suppress(UsageError):
            return _read_as_test_file(run, rows, directory)
    if missing:
        raise _build_missing_fields_error(run, table.source, missing)
    if file and _uses_read_function(run):
        log.warning("%s is not the test file of a data directory, so it is taken as the output of `read`.", file)
    empty = [pl.repeat("", len(table), eager=True).alias(name) for name in fields if not table.find_column(name)]
    return InputTables(replace(table, frame=table.frame.hstack(empty)))


def _get_required_fields(run: Run) -> list[str]:
    """Return the fields that some model reads and that none of its training rows left empty."""
    required = [
        name
        for model in run.manifest.models.values()
        for name in model.fields.names
        if name not in (model.data or run.manifest.data).optional_fields
    ]
    return list(dict.fromkeys(required)) or get_input_fields(run)[:1] or ["text"]


def _build_missing_fields_error(run: Run, source: str, missing: list[str]) -> UsageError:
    return UsageError(
        f"{source} lacks {', '.join(missing)}. Run {run.id} needs the fields {', '.join(get_input_fields(run))}. "
        "Pass a table with these columns, or one row as --field NAME=VALUE (from Python, a dict)."
    )


def _has_several_adapter_versions(run: Run) -> bool:
    return any(record.input_source != "run" for record in run.manifest.models.values())


def _uses_read_function(run: Run) -> bool:
    """Return whether the run's inputs come from a `read` function that depends on the data directory."""
    data, competition = run.manifest.data, run.competition
    if data.adapter or data.has_read is False:
        return bool(data.has_read)
    if competition.read is None:
        return bool(data.has_read)
    return competition.home is not None or _depends_on_directory(competition)


def _depends_on_directory(competition: Competition) -> bool:
    """Return whether `read` needs the files in its directory.

    A `read` that succeeds on an empty directory, such as the one from `from_frames`, cannot read new files.
    """
    with tempfile.TemporaryDirectory() as directory, suppress(Exception):
        return competition.read is None or not competition.read(Path(directory))
    return True


def _join_side_tables(run: Run, table: Table, directories: list[Path], data: str | Path | None) -> Table:
    """Join the side tables to `table`, from the first of `directories` that contains every side table."""
    competition = load_stored_competition(run, run.manifest.data)
    for directory in directories if competition.joins else ():
        try:
            return join_side_tables(table, "test", read_side_tables(competition, directory))
        except MissingDataError:
            if data is not None:
                raise
    return table


def _read_as_test_file(run: Run, rows: Table, directory: Path) -> InputTables:
    competition, id_column = load_stored_competition(run, run.manifest.data), run.manifest.data.id
    optional = [name for name in get_input_fields(run) if name not in _get_required_fields(run)]
    with stage_test_rows(competition, directory, rows, optional) as staged:
        tables = read_input_tables(run, staged)
    if id_column and not rows.find_column(id_column) and (generated := tables.main.find_column(id_column)):
        return replace(tables, main=replace(tables.main, frame=tables.main.frame.drop(generated)))
    return tables
