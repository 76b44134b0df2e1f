"""Relevance judgements (qrels): a table with a row per (query, document), which becomes a list of keys per query."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import polars as pl

from foldwise.core.cells import normalize_codes, to_numbers
from foldwise.core.errors import UsageError
from foldwise.data.formats.header import generate_column_names
from foldwise.data.joins import find_key_rows, get_join_keys
from foldwise.data.table_files import TableName, list_file_names
from foldwise.data.tables import Table

RELEVANCE_WORDS = {"true": "1", "yes": "1", "relevant": "1", "false": "0", "no": "0", "irrelevant": "0", "": "0"}


@dataclass(frozen=True, kw_only=True)
class Qrels:
    """The adapter's `qrels`. See docs/retrieval.md for each field."""

    file: TableName | None = None
    query: str
    document: str
    relevance: str | None = None
    min_relevance: float | None = None
    query_key: str | None = None

    @classmethod
    def from_adapter(cls, fields: Mapping[str, Any]) -> Self:
        try:
            return cls(**fields)
        except TypeError as error:
            raise UsageError(f"The adapter's `qrels` is invalid: {error}. See docs/retrieval.md.") from error

    @property
    def file_names(self) -> list[str]:
        return list_file_names(self.file or [])

    @property
    def key(self) -> str:
        """The column of the query table that `query` refers to."""
        return self.query_key or self.query

    def list_documents(self, tables: Sequence[Table]) -> pl.DataFrame:
        """Return each judged `query` with its relevant `documents` in one cell, which may be empty."""
        pairs = pl.concat(map(self._read_pairs, map(split_trec_rows, tables)))
        separator = "\n" if pairs["document"].str.contains("[ ,;|]").any() else " "
        documents = pl.col("document").filter("is_relevant").str.join(separator).alias("documents")
        return pairs.group_by("query", maintain_order=True).agg(documents)

    def _read_pairs(self, table: Table) -> pl.DataFrame:
        pairs = {"query": get_join_keys(table, self.query), "document": table[self.document].str.strip_chars()}
        if self.relevance is None:
            return pl.DataFrame(pairs).with_columns(is_relevant=True)
        if (grades := parse_relevance(table[self.relevance])).has_nulls():
            raise UsageError(
                f"{table.source}: the {self.relevance} {table[self.relevance].filter(grades.is_null())[0]!r} is "
                "neither a number nor true or false. Convert the grades to numbers."
            )
        is_relevant = grades > 0 if self.min_relevance is None else grades >= self.min_relevance
        return pl.DataFrame(pairs | {"is_relevant": is_relevant})


def parse_relevance(cells: pl.Series) -> pl.Series:
    """Return the grades as numbers, with null for a cell that is neither a number nor in RELEVANCE_WORDS."""
    return to_numbers(cells.str.strip_chars().str.to_lowercase().replace(RELEVANCE_WORDS))


def split_trec_rows(table: Table) -> Table:
    """Split a single-column `table` at whitespace. TREC files are space-delimited and have no header."""
    if table.frame.width > 1:
        return table
    lines = table.frame.to_series()
    lines = pl.concat([pl.Series([lines.name] * table.has_header, dtype=pl.String), lines.alias("")])
    fields = lines.str.extract_all(r"\S+")
    fields = fields.filter(fields.list.len() > 0)
    names = generate_column_names(len(fields[0]))
    columns = {name: fields.list.get(index, null_on_oob=True).fill_null("") for index, name in enumerate(names)}
    return Table(pl.DataFrame(columns), table.source, has_header=False)


def apply_qrels(
    qrels: Qrels, judgements: Sequence[Table], tables: Mapping[str, Table], target: str, has_shared_queries: bool
) -> dict[str, Table]:
    """Return `tables` with a training row per judged query, whose `target` column lists its relevant documents.

    Args:
        judgements: The tables of `qrels.file`. If `judgements` is empty, the training table has a row per judgement.
        has_shared_queries: Whether the test table is the training table's file. The test rows are then the queries
            that the sample lists or, without a sample, the unjudged queries.
    """
    queries, result = tables["train"], dict(tables)
    labels = qrels.list_documents(judgements or [queries])
    if not judgements:
        pair_columns = [queries[name].name for name in (qrels.document, qrels.relevance) if name]
        is_first = get_join_keys(queries, qrels.key).is_first_distinct()
        queries = replace(queries, frame=queries.frame.filter(is_first).drop(pair_columns))
    rows = find_key_rows(get_join_keys(queries, qrels.key), labels["query"])
    if rows.is_null().all():
        raise UsageError(f"{queries.source}: no {qrels.key} occurs in the column {qrels.query!r} of the `qrels`.")
    frame = queries.frame.with_columns(labels["documents"].gather(rows).alias(target))
    result["train"] = replace(queries, frame=frame.filter(rows.is_not_null()))
    test, sample = tables.get("test"), tables.get("sample")
    if test and has_shared_queries:
        unjudged = replace(queries, frame=queries.frame.filter(rows.is_null()))
        result["test"] = _select_queries(queries, qrels.key, sample) if sample else unjudged
    elif test and judgements and test.frame.width == 1:  # `test` holds only query ids
        result["test"] = _select_queries(queries, qrels.key, test)
    return {role: table for role, table in result.items() if len(table)}


def group_judged_solution(fields: Mapping[str, Any] | None, solution: Table, target: str) -> Table:
    """Return a row per query if `solution` has the columns of the adapter's `qrels`, and otherwise `solution`."""
    if not fields:
        return solution
    qrels, judgements = Qrels.from_adapter(fields), split_trec_rows(solution)
    if not all(map(judgements.find_column, (qrels.query, qrels.document))):
        return solution
    labels = replace(qrels, relevance=qrels.relevance and judgements.find_column(qrels.relevance)).list_documents(
        [judgements]
    )
    return Table(labels.rename({"query": qrels.key, "documents": target}), solution.source)


def _select_queries(queries: Table, key: str, listing: Table) -> Table:
    """Return the queries whose keys are in the first column of `listing`."""
    keys = normalize_codes(listing.frame.to_series()).unique(maintain_order=True)
    rows = find_key_rows(keys, normalize_codes(queries.get_unique_ids(key)))
    if rows.has_nulls():
        raise UsageError(f"{queries.source} lacks the {key} {keys.filter(rows.is_null())[0]!r} of {listing.source}.")
    return replace(queries, frame=queries.frame[rows])
