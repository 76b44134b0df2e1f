"""Checks at build time that a kernel can reproduce a competition's inputs from the files on Kaggle."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from foldwise.core.cells import normalize_codes, normalize_name, to_numbers
from foldwise.core.errors import UsageError
from foldwise.core.options import Options
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.data.dataset import build_dataset
from foldwise.data.fields import Fields
from foldwise.data.formats.header import is_unnamed
from foldwise.data.records import Records, infer_formats
from foldwise.data.sources import read_tables
from foldwise.data.tables import Table, find_table
from foldwise.kaggle.mounts import list_mount_candidates
from foldwise.store.runs import Run

PANDAS_MISSING_MARKERS = ["#N/A", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"]
REMEDY = (
    "Move the preprocessing into the `read` function of an adapter, which the kernel runs (`foldwise new` writes an "
    "adapter), or declare side tables with joins={FILE: KEY}; then train again."
)


def resolve_kernel_competition(competition: Competition, options: Options, run: Run | None = None) -> Competition:
    """Return `competition` as the kernel will read it: without `read`, if `read` returns in-memory DataFrames.

    Raise UsageError unless such DataFrames equal the downloaded files. For the inference kernel of `run`, the
    DataFrames may have other rows than the files; for a training kernel, rows and labels must be the same.
    """
    frames = _read_in_memory_tables(competition)
    if frames is None:
        return competition
    if competition.home:
        raise UsageError(
            f"The `read` function of {competition.name} does not use its directory argument, so a kernel would not "
            "read Kaggle's files. Read every table from that directory."
        )
    if run and run.match_dataset(build_dataset(competition, frames), with_test=False) is None:
        raise UsageError(f"Run {run.id} was trained on other DataFrames than those of {competition.name}. {REMEDY}")
    from_files = replace(competition, read=None)
    directory = _find_download_directory(from_files, options)
    files = read_tables(from_files, directory, needs_test=False)
    try:
        if "test" not in files:
            raise UsageError(f"{directory} has no table named {competition.test!r}. Pass its name as test=.")
        _require_matching_tables(competition, frames, files, run)
    except UsageError as error:
        raise UsageError(f"A kernel cannot reproduce the inputs of {competition.name}: {error} {REMEDY}") from error
    return from_files


def _read_in_memory_tables(competition: Competition) -> dict[str, Table] | None:
    """Return the tables that `read` returns for an empty directory, or None if `read` is unset or needs files."""
    if competition.read:
        with tempfile.TemporaryDirectory() as empty_directory, suppress(Exception):
            tables = read_tables(competition, Path(empty_directory), needs_test=False)
            return tables if "train" in tables else None
    return None


def _find_download_directory(competition: Competition, options: Options) -> Path:
    candidates = [resolve_data_directory(competition, options.data)]
    if options.data is None:
        candidates = [*(file.parent for file in competition.files), *candidates, Path("data", competition.slug or "")]
        candidates += list_mount_candidates(competition)
    for directory in candidates:
        if directory.is_dir() and find_table(directory, competition.train):
            return directory
    raise UsageError(
        f"A kernel reads Kaggle's files instead of the DataFrames of {competition.name}, so the builder must compare "
        f"the two, and it found no table named {competition.train!r} in {', '.join(map(str, candidates))}. "
        "Pass the directory of the unmodified download as data=; `foldwise.download` fetches it."
    )


def _require_matching_tables(
    competition: Competition, frames: dict[str, Table], files: dict[str, Table], run: Run | None
) -> None:
    field_sets = {record.fields for record in run.manifest.models.values()} if run else set()
    field_sets = field_sets or {infer_formats(competition.fields, frames["train"])}
    for role in (role for role in ("train", "test") if role in frames or run):
        other_columns = [competition.id, competition.group]
        if run is None and role == "train":
            other_columns += [*competition.target_columns, competition.weight, competition.fold_column]
        frame = frames.get(role, files[role])  # without a test frame, the file's columns are still checked
        names = [name for name in other_columns if name and frame.find_column(name)]
        for fields in field_sets:
            expected, actual = (_parse_columns(table, fields, names) for table in (frame, files[role]))
            if run is None and role == "train" and len(expected) != len(actual):
                raise UsageError(f"the DataFrame has {len(expected):,} rows, and {files[role].source} {len(actual):,}.")
            _require_matching_rows(
                expected, actual, competition.id if competition.id in names else None, files[role].source
            )
    header = run.manifest.data.header if run else None
    if header and "sample" in files:
        columns = [name for name in files["sample"].frame.columns if not is_unnamed(name)]
        if not set(map(normalize_name, columns)) <= set(map(normalize_name, header)):
            raise UsageError(f"{files['sample'].source} has the columns {columns}, not {header}. Pass it as sample=.")


def _parse_columns(table: Table, fields: Fields, other_names: list[str]) -> pl.DataFrame:
    """Return the columns in `fields` and `other_names`, normalized so that loading with pandas changes no value."""
    columns = {column.name: column for column in Records.from_tables([table], fields, {}).frame}
    for name, column in columns.items():
        if name in fields.texts:
            columns[name] = column.replace(PANDAS_MISSING_MARKERS, "")
        elif name in fields.numbers:
            columns[name] = column.cast(pl.Float32)
    for name in other_names:
        cells = normalize_codes(table[name]).str.to_lowercase()
        numbers = to_numbers(cells).round_sig_figs(15).cast(pl.String)
        columns.setdefault(name, numbers.zip_with(numbers.is_not_null() & cells.str.contains(r"[.e]"), cells))
    return pl.DataFrame(columns)


def _require_matching_rows(expected: pl.DataFrame, actual: pl.DataFrame, id_column: str | None, source: str) -> None:
    """Raise UsageError if a row of `expected` is not in `actual`.

    If the tables share any id, rows whose id is absent from `actual` count as external data and are ignored.
    """
    keys = [id_column] if id_column else []
    if id_column and (is_shared := expected[id_column].is_in(actual[id_column].implode())).any():
        expected = expected.filter(is_shared)
    else:
        keys = []
    for name in (name for name in expected.columns if name != id_column):
        keys.append(name)
        if different_count := len(expected.join(actual.select(keys), on=keys, how="anti", nulls_equal=True)):
            raise UsageError(f"the column {name!r} differs from that of {source} in {different_count:,} rows.")
