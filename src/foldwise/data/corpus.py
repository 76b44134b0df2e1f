"""The corpus of a retrieval task: a table of documents, whose keys are the labels."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.data.detection.columns import infer_column_kind
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.fields import parse_texts
from foldwise.data.formats.header import is_unnamed
from foldwise.data.formats.nested import has_object_cells
from foldwise.data.tables import Table
from foldwise.tasks.retrieval.keys import split_keys

SAMPLE_ROW_COUNT = 2000
MAX_MEAN_KEY_LENGTH = 300


def attach_corpus(
    train: Table, corpus: Table, target: str, key_column: str | None, text_columns: Sequence[str]
) -> Table:
    """Return `train` with `Table.corpus` set. An empty `key_column` or `text_columns` is detected."""
    labels = train[target]
    key_column = key_column or find_key_column(corpus, labels)[0]
    if key_column is None:
        raise UsageError(
            f"{corpus.source} has no column of unique keys that {labels.name!r} refers to. Set `corpus_key`."
        )
    if not (text_columns := text_columns or find_text_columns(corpus, key_column)):
        raise UsageError(f"{corpus.source} has no text column. Set `corpus_text`.")
    documents = parse_corpus(corpus, key_column, text_columns)
    return replace(train, corpus=documents, corpus_columns=(key_column, *text_columns))


def parse_corpus(corpus: Table, key_column: str, text_columns: Sequence[str]) -> pl.DataFrame:
    """Return the `key` and `text` of each document."""
    texts = [parse_texts(corpus[name].alias("")).alias(str(index)) for index, name in enumerate(text_columns)]
    joined = pl.DataFrame(texts).select(pl.concat_str(pl.all(), separator="\n").str.strip_chars()).to_series()
    documents = pl.DataFrame({"key": corpus[key_column].str.strip_chars(), "text": joined})
    documents = documents.filter(pl.col("key") != "").unique(maintain_order=True)
    if len(duplicates := documents["key"].filter(documents["key"].is_duplicated())):
        raise UsageError(
            f"{corpus.source}: the {key_column} {duplicates[0]!r} has several texts. Keep one row per key."
        )
    return documents


def find_key_column(corpus: Table, labels: pl.Series) -> tuple[str | None, float]:
    """Return the mostly unique column of `corpus` that holds the most `labels`, and the matched fraction."""
    cells = labels.filter(labels != "").head(SAMPLE_ROW_COUNT)
    best_name, best_fraction, distinct_row_count = None, 0.0, corpus.frame.hash_rows().n_unique()
    # On equal fractions the first of `names` wins: a column named like `labels` is first, an unnamed index last.
    names = sorted(
        corpus.frame.columns,
        key=lambda name: (normalize_name(name) not in normalize_name(labels.name), is_unnamed(name)),
    )
    for name in names:
        if corpus[name].str.len_bytes().sum() > MAX_MEAN_KEY_LENGTH * len(corpus):
            continue
        corpus_keys = corpus[name].str.strip_chars().unique()
        if len(corpus_keys) > 0.9 * distinct_row_count:
            keys = split_keys(cells, corpus_keys)[1]
            if (fraction := int(keys.is_in(corpus_keys.implode()).sum()) / max(len(keys), 1)) > best_fraction:
                best_name, best_fraction = name, fraction
    return best_name, best_fraction


def find_text_columns(corpus: Table, key_column: str) -> list[str]:
    """Return the names of the text columns, including `key_column` if the keys are phrases, such as titles."""
    sample = corpus.frame.gather_every(max(1, len(corpus) // SAMPLE_ROW_COUNT))
    profiles = [ColumnProfile(column) for column in sample if (column != "").any() and not has_object_cells(column)]
    texts = [profile for profile in profiles if infer_column_kind(profile) == "text"]
    return [text.column.name for text in texts if text.column.name != key_column or text.mean_word_count >= 1.5]
