"""Loading of a competition's train, test, sample and side tables."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from foldwise.core.cells import normalize_name
from foldwise.core.errors import MissingDataError, UsageError
from foldwise.core.files import write_atomically
from foldwise.data.competition import Competition
from foldwise.data.corpus import attach_corpus
from foldwise.data.formats.fasttext import read_fasttext
from foldwise.data.formats.text import read_utf8
from foldwise.data.grouping import add_unlisted_documents, group_tables
from foldwise.data.joins import SideTable, infer_role, join_side_tables, list_key_pairs
from foldwise.data.qrels import Qrels, apply_qrels
from foldwise.data.table_files import TableLocation, TableName, find_table, format_table_name
from foldwise.data.tables import Table, read_table, to_table
from foldwise.data.unpivot import unpivot_tables


def read_tables(competition: Competition, directory: Path, needs_test: bool) -> dict[str, Table]:
    """Return the tables under "train", "test" and "sample", with the side tables joined.

    A missing test or sample file is an error only if `needs_test` is set.
    """
    if competition.generate and not directory.exists():
        with write_atomically(directory) as temporary_directory:
            temporary_directory.mkdir()
            competition.generate(temporary_directory)
    if competition.read:
        frames = competition.read(directory)
        tables = {role: to_table(frame, f"The {role} table") for role, frame in frames.items() if frame is not None}
        return _add_corpus(competition, directory, tables)
    sample = competition.sample if competition.test else None
    declared: dict[str, TableName | None] = {"train": competition.train, "test": competition.test, "sample": sample}
    names = {role: name for role, name in declared.items() if name}
    paths = {role: find_table(directory, name) for role, name in names.items()}
    if missing := [role for role, path in paths.items() if path is None and (needs_test or role == "train")]:
        raise build_missing_data_error(competition, directory, [format_table_name(names[role]) for role in missing])
    expected, encoding = competition.known_columns, competition.encoding
    tables = {}
    for role, path in paths.items():
        if path and role == "test":
            tables[role] = read_test_table(path, tables["train"], competition.target_columns, expected, encoding)
        elif path:
            tables[role] = read_table(path, expected, encoding)
    if "sample" in tables:
        require_header(tables["sample"])
    side_tables = read_side_tables(competition, directory, for_test="test" in tables)
    # Without the test table, a shared side table's unlisted documents may be test documents, so they are not added.
    lacks_test = "test" in names and "test" not in tables
    document_tables = [side for side in side_tables if infer_role(side.name) or not lacks_test]
    tables = add_unlisted_documents(competition.group_rows_by, tables, document_tables)
    tables = group_tables(competition.group_rows_by, join_main_tables(tables, side_tables))
    tables = unpivot_tables(competition.unpivot, tables)
    if competition.qrels:
        qrels, has_shared_queries = Qrels.from_adapter(competition.qrels), competition.test == competition.train
        judgements = [_read_required_table(competition, directory, name, [qrels.query]) for name in qrels.file_names]
        tables = apply_qrels(qrels, judgements, tables, competition.target_columns[0], has_shared_queries)
    return _add_corpus(competition, directory, tables)


def _read_required_table(competition: Competition, directory: Path, name: TableName, expected: Sequence[str]) -> Table:
    if (path := find_table(directory, name)) is None:
        raise build_missing_data_error(competition, directory, [format_table_name(name)])
    return read_table(path, expected, competition.encoding)


def _add_corpus(competition: Competition, directory: Path, tables: dict[str, Table]) -> dict[str, Table]:
    """Attach the corpus to the training table: the one that `read` returned as "corpus", or else the adapter's file."""
    key_column, text_columns = competition.corpus_key, competition.corpus_text_columns
    if (corpus := tables.pop("corpus", None)) is None and competition.corpus:
        expected = [*filter(None, (key_column, *text_columns))]
        corpus = _read_required_table(competition, directory, competition.corpus, expected)
    if corpus is not None:
        tables["train"] = attach_corpus(
            tables["train"], corpus, competition.target_columns[0], key_column, text_columns
        )
    return tables


def read_corpus(competition: Competition, directory: Path, expected: Sequence[str]) -> Table | None:
    """Return the corpus table alone, or None if the adapter has none. `expected` identifies its header."""
    if competition.read and (frame := competition.read(directory).get("corpus")) is not None:
        return to_table(frame, "The corpus table")
    return _read_required_table(competition, directory, competition.corpus, expected) if competition.corpus else None


def exclude_corpus(competition: Competition) -> Competition:
    """Return `competition` without its corpus, because the corpus for prediction may lack the labelled documents."""
    read = competition.read
    return replace(competition, corpus=None, read=read and (lambda directory: {**read(directory), "corpus": None}))


def join_main_tables(tables: dict[str, Table], side_tables: list[SideTable]) -> dict[str, Table]:
    return {
        role: table if role == "sample" else join_side_tables(table, role, side_tables)
        for role, table in tables.items()
    }


def read_test_table(
    path: TableLocation, train: Table, targets: Sequence[str], expected: Sequence[str], encoding: str | None
) -> Table:
    """Read the test table. If `train` has no header, the columns match by position, with or without `targets`."""
    if train.has_header:
        return read_table(path, expected, encoding)
    inputs = [name for name in train.frame.columns if name not in targets]
    if (
        len(inputs) == 1
        and isinstance(path, Path)
        and ".txt" in path.suffixes
        and b"\t" not in (content := read_utf8(path, encoding))
    ):
        return Table(pl.DataFrame({inputs[0]: read_fasttext(content)["text"]}), str(path), has_header=False)
    test = read_table(path, expected, encoding, headerless=True)
    if test.has_header or test.frame.width == train.frame.width:
        return test
    if test.frame.width != len(inputs):
        raise UsageError(
            f"{test.source} has {test.frame.width} columns and {train.source} has {train.frame.width}, and neither "
            "has a header to match them by. Add a header line to both files."
        )
    return replace(test, frame=test.frame.rename(dict(zip(test.frame.columns, inputs, strict=True))))


def require_header(sample: Table) -> None:
    if not sample.has_header:
        raise UsageError(
            f"{sample.source} has no header, and a submission needs one. Add a line that names the columns."
        )


def read_side_tables(competition: Competition, directory: Path, for_test: bool = True) -> list[SideTable]:
    """Read the adapter's `joins`. Without `for_test`, side tables named after the test role may be missing."""
    declared = [*competition.known_columns, *competition.ignore, competition.group, competition.weight]
    declared_names = {normalize_name(name) for name in declared if name}
    target_names = frozenset(map(normalize_name, competition.target_columns))
    side_tables = []
    for name, keys in competition.joins.items():
        if (path := find_table(directory, name)) is None:
            if for_test or infer_role(name) != "test":
                raise build_missing_data_error(competition, directory, [name])
            continue
        pairs = list_key_pairs(keys)
        table = read_table(path, [side_key for _, side_key in pairs], competition.encoding)
        for key, side_key in pairs:
            side = SideTable(name, key, side_key, table, competition.id, frozenset(), target_names, len(pairs) > 1)
            # A qualified name in the adapter must resolve even in an input that lacks the colliding column.
            qualified = (c for c in side.value_columns if normalize_name(side.qualify_name(c)) in declared_names)
            side_tables.append(replace(side, reserved_names=frozenset(map(normalize_name, qualified))))
    return side_tables


def build_missing_data_error(competition: Competition, directory: Path, names: list[str]) -> MissingDataError:
    message = (
        f"{directory} lacks {', '.join(names)}. Put the files there, zipped or not, "
        "or pass their directory with --data (DATA= for make)."
    )
    if competition.slug:
        message += (
            f" They are at https://www.kaggle.com/c/{competition.slug}/data; "
            f"`foldwise download {competition.name}` fetches them."
        )
    return MissingDataError(message)
