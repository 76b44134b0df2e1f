"""Reads a data directory with the adapter code that a run's models were trained with."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from foldwise.core.errors import FoldwiseError, MissingDataError, UsageError
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.data.dataset import build_dataset
from foldwise.data.grouping import group_rows
from foldwise.data.identity import get_row_ids
from foldwise.data.joins import infer_role, join_side_tables
from foldwise.data.sources import exclude_corpus, read_side_tables, read_tables
from foldwise.data.tables import Table, find_table, read_table
from foldwise.data.unpivot import unpivot_table, unpivot_tables
from foldwise.store.adapters import load_stored_competition
from foldwise.store.manifest import DataRecord
from foldwise.store.matching import InputMatch, match_inputs
from foldwise.store.runs import Run


@dataclass(frozen=True)
class InputTables:
    """The rows to predict, as each version of the adapter in a run reads them."""

    main: Table  # read by the run's adapter version
    by_model: Mapping[str, Table] = field(default_factory=dict)  # for models with another adapter version
    sample: Table | None = None
    corpus: pl.Series | None = None  # from `load_current_corpus`


def require_reproducible_inputs(run: Run) -> None:
    for name, record in run.manifest.models.items():
        if record.input_source == "unavailable" and record.fits:
            raise UsageError(
                f"{name} was trained on DataFrames, files or adapter code that have since changed, so run {run.id} "
                f"cannot reproduce its inputs for new rows. Blend again with --drop {name}, or train {name} again."
            )


def read_input_tables(run: Run, directory: Path, role: str = "test", verify: bool = True) -> InputTables:
    """Read the `role` table in `directory` with each version of the adapter.

    With `verify`, raise UsageError if a `read` function no longer returns the run's inputs for the run's files.
    """
    require_reproducible_inputs(run)
    main = _read_with_adapter_version(run, run.manifest.data, directory, role, verify)
    tables_by_adapter: dict[str | None, Table] = {}
    by_model = {}
    for name, record in run.manifest.models.items():
        if record.data and record.input_source == "stored_adapter":
            if record.data.adapter not in tables_by_adapter:
                tables_by_adapter[record.data.adapter] = _read_with_adapter_version(
                    run, record.data, directory, role, verify
                )[role]
            by_model[name] = tables_by_adapter[record.data.adapter]
            if role == "test":
                require_same_rows(name, by_model[name], main[role], run.manifest.data.id)
    return InputTables(main[role], by_model, main.get("sample"))


def require_same_rows(model_name: str, table: Table, main: Table, id_column: str | None) -> None:
    has_ids = id_column and table.find_column(id_column) and main.find_column(id_column)
    if len(table) != len(main) or (has_ids and (get_row_ids(table, id_column) != get_row_ids(main, id_column)).any()):
        raise UsageError(
            f"The adapter that {model_name} was trained with reads other test rows than the run's adapter, or reads "
            "them in another order. A blend needs the same rows from both."
        )


def _read_with_adapter_version(
    run: Run, data: DataRecord, directory: Path, role: str, verify: bool
) -> Mapping[str, Table]:
    competition = exclude_corpus(load_stored_competition(run, data))
    needs_check = verify and bool(competition.read or data.has_read)
    has_shared_queries = competition.qrels and competition.test == competition.train
    if role == "test" and not (competition.read or needs_check or has_shared_queries):
        return _read_test_files(competition, data, directory)
    # Formats 1 and 2 stored no adapter code, so the run may have been trained without `read`.
    is_read_unknown = data.has_read is None and competition.read is not None
    for candidate in [competition, *([replace(competition, read=None)] if is_read_unknown else [])]:
        try:
            tables = read_tables(candidate, directory, needs_test=False)
        except MissingDataError:
            if candidate is competition:
                raise
            break
        if role not in tables:
            raise UsageError(f"{directory} has no {role} table for {competition.name}.")
        if not needs_check or _matches_stored_inputs(run, data, candidate, tables, role):
            return tables
    raise UsageError(
        f"The adapter's `read` no longer returns the inputs of run {run.id}, so the run would not predict as it did. "
        "Restore the data and the code and files that `read` uses, or train again."
    )


def _matches_stored_inputs(
    run: Run, data: DataRecord, competition: Competition, tables: Mapping[str, Table], role: str
) -> bool:
    """Return whether `tables` match the keys in `data`.

    Stored adapter code can still depend on files and modules that have changed.
    """
    match = _match_tables(run, data, competition, tables)
    if match is None and data.adapter is None:  # `tables` has other rows, so it cannot verify `read`
        default_directory = resolve_data_directory(competition, None)
        try:
            match = _match_tables(run, data, competition, read_tables(competition, default_directory, False))
        except MissingDataError:
            return False
    if match is None:
        return data.adapter is not None
    return match.is_same_train or (match.is_same_test and role == "test")


def _match_tables(
    run: Run, data: DataRecord, competition: Competition, tables: Mapping[str, Table]
) -> InputMatch | None:
    """Compare `tables` with the keys in `data`, or return None if the ids or labels differ from those of `run`."""
    try:
        dataset = build_dataset(competition, {role: tables[role] for role in ("train", "test") if role in tables})
    except (UsageError, KeyError):
        return None
    labelled = run.match_labels(dataset)
    return None if labelled is None else match_inputs(data, labelled)


def _read_test_files(competition: Competition, data: DataRecord, directory: Path) -> Mapping[str, Table]:
    """Read the test and sample tables, and the training file only if the test table lacks a header or a field."""
    if (path := find_table(directory, competition.test or "test")) is None:
        raise FoldwiseError(f"{directory} contains no table named {competition.test}.")
    expected = [*competition.known_columns, *data.fields.names, *(data.header or ())]
    test = read_table(path, expected, competition.encoding)
    joins = {
        name: key
        for name, key in competition.joins.items()
        if infer_role(name) != "train" or find_table(directory, name)
    }
    test = join_side_tables(test, "test", read_side_tables(replace(competition, joins=joins), directory))
    test = group_rows(competition.group_rows_by, test)
    is_complete = test.has_header and all(map(unpivot_table(competition.unpivot, test).find_column, data.fields.names))
    if not is_complete and find_table(directory, competition.train):  # the training header names the test columns
        return read_tables(competition, directory, needs_test=True)
    sample_path = find_table(directory, competition.sample) if competition.sample else None
    sample = {"sample": read_table(sample_path, expected, competition.encoding)} if sample_path else {}
    return unpivot_tables(competition.unpivot, {"test": test} | sample)
