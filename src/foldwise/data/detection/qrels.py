"""Detection of relevance judgements: in separate files, as in BEIR and TREC, or as the training table's rows."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations
from typing import Any

from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.data.corpus import find_key_column, find_text_columns
from foldwise.data.detection.directory import SAMPLE_PATTERN, DataDirectory, infer_split
from foldwise.data.detection.overrides import Overrides
from foldwise.data.detection.profile import ColumnProfile, compute_duplicate_fraction, compute_true_fraction
from foldwise.data.detection.retrieval import are_document_keys
from foldwise.data.detection.targets import detect_id_column, is_missing_from_test
from foldwise.data.joins import get_join_keys
from foldwise.data.qrels import parse_relevance, split_trec_rows
from foldwise.data.tables import Table
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.retrieval.task import Retrieval

LABEL_FILE_NAME = re.compile(
    "qrel|correlation|judg|relevan|label|pairs|matches|links|positives|truth|gold", re.IGNORECASE
)
QUERY_FILE_NAME = re.compile("quer|topic|question|train", re.IGNORECASE)
CORPUS_FILE_NAME = re.compile("corpus|collection|doc|passage|content|article", re.IGNORECASE)
RELEVANCE_NAME = re.compile("relevan|^rel$|label|score|grade|target|match|judg|positive|^column")
MAX_COLUMN_COUNT = 6
MAX_GRADE_COUNT = 6
MIN_MATCH_FRACTION = 0.8
MIN_REPEATED_TEXT_FRACTION = 0.2


@dataclass(frozen=True)
class QrelsLayout:
    roles: dict[str, Any]  # the adapter's `train`, `test` and `sample`
    qrels: dict[str, Any]
    corpus: str


def detect_qrels_layout(data: DataDirectory, overrides: Overrides) -> QrelsLayout | None:
    """Return the layout if `data` has tables of queries, documents and judgements, and otherwise None."""
    metric = overrides.metric and resolve_metric(overrides.metric)
    if overrides.task not in (None, Retrieval.name) or (metric and not Retrieval.supports_metric(metric)):
        return None
    declared = [name for name, path in data.files.items() if "qrel" in name.lower() or path.parent.name == "qrels"]
    label_names = declared or [name for name in data.table_names.values() if LABEL_FILE_NAME.search(name)]
    names = [name for name in data.table_names.values() if name not in label_names]
    sample = next((name for name in names if re.search(SAMPLE_PATTERN, name.lower())), None)
    names = [name for name in names if name != sample and (".txt" not in name or declared)]
    by_split = {infer_split(name): name for name in reversed(label_names)}
    file = by_split.get("train") or by_split.get(None) or by_split.get("validation", "")
    if declared and not file:
        raise UsageError(f"{data.directory} has test judgements, and lacks any for training, such as qrels/train.tsv.")
    for train, corpus, columns in _iter_matches(data, file, names, bool(declared or overrides.corpus)) if file else ():
        others, queries = [name for name in names if name not in (train, corpus)], data.read_table(train)
        test, judgements = _find_test_queries(data, others, train), _read_judgements(data, file)
        if test and not declared and not is_missing_from_test(judgements, data.read_table(test), columns["document"]):
            return None  # the test rows are pairs to classify
        files: str | list[str] = file
        # Validation queries in a separate file may reuse the ids of the training queries.
        has_validation_queries = "validation" in map(infer_split, others)
        extra = by_split.get("validation", file)
        if (sample or test or "test" in by_split) and extra != file and not has_validation_queries:
            files = [file, extra] if _read_judgements(data, extra).frame.columns == judgements.frame.columns else file
        is_judged = get_join_keys(queries, columns["query_key"]).is_in(
            get_join_keys(judgements, columns["query"]).implode()
        )
        test = test or (train if sample or not is_judged.all() else None)
        return QrelsLayout({"train": train, "test": test, "sample": sample}, {"file": files} | columns, corpus)
    if declared:
        raise UsageError(f"{data.directory} lacks a table of the queries or of the documents that {file} refers to.")
    return None


def _read_judgements(data: DataDirectory, name: str) -> Table:
    return split_trec_rows(data.read_table(name))


def _iter_matches(
    data: DataDirectory, file: str, names: list[str], is_declared: bool
) -> Iterator[tuple[str, str, dict[str, str]]]:
    """Yield the query table, corpus and columns of `file`, ranked by file name since integer keys match by chance."""
    names = [name for name in names if infer_split(name) in (None, "train", infer_split(file))]
    pairs = sorted(
        permutations(names, 2),
        key=lambda pair: -bool(QUERY_FILE_NAME.search(pair[0])) - bool(CORPUS_FILE_NAME.search(pair[1])),
    )
    for train, corpus in pairs:
        with suppress(UsageError):  # an unreadable file is later reported as unused
            tables = _read_judgements(data, file), data.read_table(train), data.read_table(corpus)
            if columns := match_qrels_columns(*tables, is_declared):
                yield train, corpus, columns


def match_qrels_columns(judgements: Table, queries: Table, corpus: Table, is_declared: bool) -> dict[str, str] | None:
    """Return the column fields of `Qrels`, or None if `judgements` does not refer to `queries` and `corpus`."""
    names = [column.name for column in judgements.frame if column.n_unique() > 1]
    for query, document in permutations(names if judgements.frame.width <= MAX_COLUMN_COUNT else [], 2):
        if not (query_key := _find_query_key(judgements, query, queries)):
            continue
        corpus_key, fraction = find_key_column(corpus, judgements[document])
        if not corpus_key or fraction < MIN_MATCH_FRACTION or not find_text_columns(corpus, corpus_key):
            continue
        if is_declared or are_document_keys(judgements[document], corpus[corpus_key], False, False):
            others = [name for name in reversed(judgements.frame.columns) if name not in (query, document)]
            # Without a header, only the last column can hold relevance; TREC's second column is a constant 0.
            others = others if judgements.has_header else [n for n in others if n == judgements.frame.columns[-1]]
            relevance = _find_relevance_column(judgements, others, len(judgements))
            columns = {"query": query, "document": document, "relevance": relevance, "query_key": query_key}
            return {field: name for field, name in columns.items() if name}
    return None


def _find_query_key(judgements: Table, query: str, queries: Table) -> str | None:
    """Return the unique column of `queries` that the column `query` refers to."""
    keys = get_join_keys(judgements, query).unique()
    if len(keys) <= MAX_GRADE_COUNT:
        return None
    for name in sorted(queries.frame.columns, key=lambda name: not ColumnProfile(queries[name]).has_id_name):
        column = get_join_keys(queries, name)
        if compute_true_fraction(keys.is_in(column.implode())) >= MIN_MATCH_FRACTION and column.is_unique().all():
            return name
    return None


def _find_relevance_column(table: Table, names: list[str], max_grade_count: int) -> str | None:
    names = [name for name in names if RELEVANCE_NAME.search(normalize_name(name))]
    return next(
        (name for name in names if table[name].n_unique() <= max_grade_count and _has_grades(table, name)), None
    )


def _has_grades(table: Table, name: str) -> bool:
    """Return whether the column `name` holds relevance. A matching `name` suffices, so invalid cells raise later."""
    return "relevan" in name.lower() or not parse_relevance(table[name]).has_nulls()


def _find_test_queries(data: DataDirectory, names: list[str], train: str) -> str | None:
    """Return the test table, or else a separate file of validation queries."""
    names = sorted(names, key=lambda name: not QUERY_FILE_NAME.search(name))
    names = [name for name in names if not CORPUS_FILE_NAME.search(name)]
    splits = ("test", "validation") if infer_split(train) == "train" else ("test",)
    return next((name for split in splits for name in names if infer_split(name) == split), None)


def detect_pair_rows(tables: Mapping[str, Table], target: str) -> dict[str, str] | None:
    """Return the adapter's `qrels` if the training table repeats each query for each of its judged documents."""
    train, test = tables["train"], tables.get("test")
    names = [name for name in train.frame.columns if name != target]
    labels = [name for name in names if not test or is_missing_from_test(train, test, name)]
    relevance = _find_relevance_column(train, labels, MAX_GRADE_COUNT)
    texts = [name for name in find_text_columns(train, target) if not (test and name in labels)]
    id_column = detect_id_column(train, test, tables.get("sample"))
    keys = [id_column] if id_column and train.find_column(id_column) else []
    keys += [name for name in names if not id_column and ColumnProfile(train[name]).has_id_name]
    if relevance or not id_column:
        keys += [
            name for name in texts if relevance or compute_duplicate_fraction(train[name]) > MIN_REPEATED_TEXT_FRACTION
        ]
    for key in (train[name].name for name in keys):
        query_count = train[key].n_unique()
        if query_count < len(train) and train.frame.n_unique(list({key, *texts})) == query_count:
            return {"query": key, "document": target} | ({"relevance": relevance} if relevance else {})
    return None
