"""Detection of the table transformations that precede column classification: joins, unpivoting and a corpus."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.data.corpus import attach_corpus, parse_corpus
from foldwise.data.detection.directory import DataDirectory, infer_split
from foldwise.data.detection.overrides import Overrides
from foldwise.data.detection.qrels import CORPUS_FILE_NAME, LABEL_FILE_NAME, detect_pair_rows
from foldwise.data.detection.retrieval import match_corpus
from foldwise.data.detection.side_tables import format_joins, read_other_tables
from foldwise.data.detection.tokens import detect_grouping_column
from foldwise.data.detection.unpivot import detect_unpivot
from foldwise.data.formats.nested import has_object_cells
from foldwise.data.grouping import group_tables
from foldwise.data.joins import SideTable
from foldwise.data.qrels import Qrels, apply_qrels, split_trec_rows
from foldwise.data.sources import join_main_tables
from foldwise.data.table_files import list_file_names
from foldwise.data.tables import Table, find_table
from foldwise.data.unpivot import unpivot_tables
from foldwise.tasks.retrieval.task import Retrieval

DEFAULT_TARGET = "documents"


@dataclass(frozen=True)
class Structure:
    fields: dict[str, Any]  # the adapter fields that declare the structure
    tables: dict[str, Table]  # by role, with `fields` applied
    overrides: Overrides  # with the columns that the structure determines


def read_declared_corpus(directory: DataDirectory, file: str) -> dict[str, Table]:
    """Return the `--corpus` table, keyed by its name in `directory`. `file` is that name, or a path."""
    path, root = Path(file).expanduser().resolve(), directory.directory.resolve()
    name = path.relative_to(root).as_posix() if path.is_file() and path.is_relative_to(root) else file
    if Path(name).is_absolute() or find_table(directory.directory, name) is None:
        raise UsageError(f"{directory.directory} has no table {file!r}. The corpus must be in the data directory.")
    return {name: directory.read_table(name)}


def require_single_corpus(directory: DataDirectory, file_fields: Mapping[str, Any], train: Table) -> None:
    """Raise `UsageError` if the training and test queries have separate corpora, and `train.corpus` lacks one."""
    if train.corpus is None:
        return
    file, (key, *texts) = file_fields["corpus"], train.corpus_columns
    is_test = infer_split(file) == "test"
    skipped = [name for name in directory.files if (infer_split(name) == "test") == is_test]
    skipped += [name for name in directory.files if LABEL_FILE_NAME.search(name)]
    skipped += [name for role in ("train", "test") for name in list_file_names(file_fields.get(role) or [])]
    for name, table in read_other_tables(directory, skipped, train).items():
        is_corpus = (table.has_header or CORPUS_FILE_NAME.search(name)) and all(map(table.find_column, (key, *texts)))
        if is_corpus and len(parse_corpus(table, key, texts).join(train.corpus, on=["key", "text"], how="anti")):
            train_file, test_file = (name, file) if is_test else (file, name)
            raise UsageError(
                f"{test_file} is a separate corpus for the test queries, and a run ranks only one corpus. Move "
                f"{test_file} to another directory as {train_file}, and copy the test file there. Train with "
                "`foldwise cv`, and run `foldwise predict` on that copy. Alternatively, merge both corpora into one "
                "file with unique keys, and set --corpus."
            )


def detect_structure(
    tables: dict[str, Table], side_tables: list[SideTable], other_tables: Mapping[str, Table], overrides: Overrides
) -> Structure:
    """`other_tables` holds the candidates for a corpus by file name, and `side_tables` the detected joins."""
    test = tables.get("test")
    for name, corpus in other_tables.items():
        # Joined on the target, the corpus would leak each query's document. Row ids match corpus keys by chance.
        joins = [
            side
            for side in side_tables
            if side.name != name or (test and test.find_column(side.key) and side.key != side.id_column)
        ]
        structure = _reshape_tables(tables, joins, overrides)
        if columns := match_corpus(corpus, structure.tables, structure.overrides):
            fields = structure.fields | {"corpus": name, "corpus_key": columns.key, "corpus_text": columns.texts}
            reshaped, target = structure.tables, columns.targets[0]
            if len(columns.targets) == 1 and (qrels := detect_pair_rows(reshaped, target)):
                fields["qrels"], reshaped = qrels, apply_qrels(Qrels.from_adapter(qrels), [], reshaped, target, False)
            train = attach_corpus(reshaped["train"], corpus, target, columns.key, columns.texts)
            return Structure(
                fields,
                reshaped | {"train": train},
                replace(structure.overrides, task=Retrieval.name, target=columns.targets),
            )
    return _reshape_tables(tables, side_tables, overrides)


def add_judged_documents(
    qrels: Qrels, judgements: list[Table], tables: dict[str, Table], has_shared_queries: bool, overrides: Overrides
) -> tuple[dict[str, Table], Overrides]:
    """Return the tables with a target column from `judgements`, and `overrides` updated for retrieval."""
    train = tables["train"]
    has_free_name = split_trec_rows(judgements[0]).has_header and not train.find_column(qrels.document)
    target = qrels.document if has_free_name else DEFAULT_TARGET
    ignore = overrides.resolve_ignored_columns(train)
    if (metadata := train.find_column("metadata")) and has_object_cells(train[metadata]):
        ignore[metadata] = "it may list the relevant documents"
    overrides = replace(overrides, task=Retrieval.name, target=[target], id=overrides.id or qrels.key, ignore=ignore)
    return apply_qrels(qrels, judgements, tables, target, has_shared_queries), overrides


def _reshape_tables(tables: dict[str, Table], side_tables: list[SideTable], overrides: Overrides) -> Structure:
    tables = join_main_tables(tables, side_tables)
    fields: dict[str, Any] = {"joins": format_joins(side_tables)} if side_tables else {}
    if key := detect_grouping_column(tables["train"], tables.get("test"), overrides.task):
        overrides = replace(overrides, id=overrides.id or key)
        fields["group_rows_by"], tables = key, group_tables(key, tables)
    elif unpivot := detect_unpivot(tables):
        # The rows that are made from one wide row share most inputs, so `group` keeps them in one fold.
        group = tables["train"].find_column(unpivot["row_id"]) if overrides.group is None else overrides.group
        overrides = replace(overrides, id=unpivot["id"], group=group)
        fields["unpivot"], tables = unpivot, unpivot_tables(unpivot, tables)
    return Structure(fields, tables, overrides)
