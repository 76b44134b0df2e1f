"""Corpus access for features, and detection of documents that have changed since a feature was fitted.

A replaced corpus keeps each document's index: new documents are appended, and a removed document is null.
"""

import io
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature
from foldwise.pretrained.checkpoints import compute_checkpoint_checksum

ABSENT_HASH = -1


def get_corpus(records: Records) -> pl.Series:
    if records.corpus is None:
        raise UsageError("A retrieval task needs the adapter's `corpus`.")
    return records.corpus.alias("text")


def hash_documents(corpus: pl.Series) -> Array:
    """Return a checksum of each text, which is the same on every platform."""
    hashes = (ABSENT_HASH if text is None else zlib.crc32(text.encode()) for text in corpus)
    return np.fromiter(hashes, dtype=np.int64, count=len(corpus))


def find_changed_documents(stored_hashes: Array, hashes: Array) -> Array:
    """Return a mask of the documents in `hashes` that have been added, edited or removed."""
    padding = np.full(max(len(hashes) - len(stored_hashes), 0), ABSENT_HASH)
    return np.asarray(hashes != np.concatenate([stored_hashes[: len(hashes)], padding]))


def update_document_vectors(
    state: State, corpus: pl.Series, hashes: Array, embed: Callable[[pl.Series], Array]
) -> State:
    """Return the `documents` and `document_hashes` of `state` for `corpus`. `embed` receives only the changed texts.

    A removed document gets a zero vector, which no search returns.
    """
    vectors = state["documents"][: len(hashes)]
    is_changed = find_changed_documents(state["document_hashes"], hashes)
    if is_changed.any():
        vectors = np.pad(vectors, ((0, len(hashes) - len(vectors)), (0, 0)))
        vectors[is_changed] = 0
        if len(indices := np.flatnonzero(is_changed & (hashes != ABSENT_HASH))):
            vectors[indices] = embed(corpus.gather(indices))
    return {"documents": vectors, "document_hashes": hashes[: len(vectors)]}


def serialize_frame(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@dataclass(frozen=True)
class Texts:
    """Indexing selects queries, and keeps all documents."""

    queries: pl.DataFrame
    documents: pl.Series
    document_hashes: Array

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, queries=self.queries[rows])

    def to_state(self) -> State:
        frames = {"queries": self.queries, "corpus": self.documents.to_frame()}
        return {name: serialize_frame(frame) for name, frame in frames.items()} | {"hashes": self.document_hashes}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(pl.read_parquet(state["queries"]), pl.read_parquet(state["corpus"]).to_series(), state["hashes"])


@dataclass(frozen=True)
class QueryAndDocumentTexts(Feature):
    """Raw texts for a fine-tuned model, which tokenizes them per fold because its pairs depend on the labels."""

    texts: tuple[str, ...]
    encoder: str

    def get_field_names(self) -> tuple[str, ...]:
        return self.texts

    def get_libraries(self) -> tuple[str, ...]:
        return ("tokenizers",)

    def compute_signature(self) -> str:
        return compute_checkpoint_checksum(self.encoder)

    def fit_transform(self, records: Records) -> tuple[State, Texts]:
        state = self.adapt_state({}, records)
        return state, self.transform(state, records)

    def adapt_state(self, state: State, records: Records) -> State:
        if state and records.corpus is None:
            return state
        corpus = get_corpus(records)
        return state | {"corpus": serialize_frame(corpus.to_frame()), "hashes": hash_documents(corpus)}

    def transform(self, state: State, records: Records) -> Texts:
        return Texts(records.frame, pl.read_parquet(state["corpus"]).to_series(), state["hashes"])
