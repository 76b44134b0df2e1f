"""Frozen embeddings of the queries' fields and of the documents, and a search by their cosine similarity."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, normalize_vectors
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.embeddings.static import StaticEmbeddings
from foldwise.features.retrieval.documents import get_corpus, hash_documents, update_document_vectors
from foldwise.features.retrieval.matches import (
    MAX_FIELD_VIEW_COUNT,
    NEIGHBOR_COUNT,
    Matches,
    compute_list_length,
    deduplicate_texts,
)
from foldwise.features.retrieval.search import search_dense
from foldwise.features.tokenized.subwords import TOKENS_PER_WORD, SubwordTokens
from foldwise.models.transformer.costs import CostModel
from foldwise.models.transformer.encodings import LENGTH_COLUMN_COUNT, Encodings
from foldwise.pretrained.checkpoints import compute_checkpoint_checksum, list_checkpoint_files

DENSE_PAIR_SECONDS = 1.5e-8  # the search time per (query, document) pair
MAX_FIELD_VIEW_PAIR_COUNT = 1e9  # the maximum of queries * (documents + neighbors) for per-field searches


@dataclass(frozen=True)
class Embeddings:
    """Unit vectors minus their field's mean, in float16. Indexing selects queries, and keeps all documents."""

    queries: Array  # shape (row_count, field_count, width)
    documents: Array  # shape (document_count, width)
    train_row_count: int = 0  # the first `train_row_count` queries are training rows

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, queries=self.queries[rows], train_row_count=0)

    def to_state(self) -> State:
        return dict(vars(self))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(state["queries"], state["documents"], state["train_row_count"])


@dataclass(frozen=True)
class FieldEmbeddings(Feature):
    """Encodes each distinct text once. The state holds the document vectors, so a stored run needs no corpus file."""

    texts: tuple[str, ...]
    name: str
    max_tokens: int | None = None  # None uses only the checkpoint's token embeddings

    @property
    def is_static(self) -> bool:
        return self.max_tokens is None

    def get_field_names(self) -> tuple[str, ...]:
        return self.texts

    def get_libraries(self) -> tuple[str, ...]:
        return ("tokenizers", *([] if self.is_static else self._build_encodings_feature().get_libraries()))

    def get_external_files(self) -> list[Path]:
        return list_checkpoint_files(self.name)

    def compute_signature(self) -> str:
        return compute_checkpoint_checksum(self.name)

    def estimate_seconds(self, size: FeatureSize) -> float:
        if self.max_tokens is None:
            return 1 + (size.word_count + size.corpus_word_count) * 1e-6
        document_token_count = min(TOKENS_PER_WORD * size.corpus_word_count, self.max_tokens * size.document_count)
        token_count = TOKENS_PER_WORD * size.word_count + document_token_count + 2 * size.document_count
        return 8 + CostModel(self.name, None, "auto", size.hardware).estimate_inference_seconds(token_count)

    def fit_transform(self, records: Records) -> tuple[State, Embeddings]:
        state: State = {}
        corpus = get_corpus(records)
        vectors = self._embed_texts(state, pl.concat([corpus, self._concatenate_fields(records)]))
        documents, queries = np.split(vectors, [len(corpus)])
        state["document_mean"] = documents.mean(axis=0, dtype=np.float32).astype(np.float16)
        state |= {"documents": documents - state["document_mean"], "document_hashes": hash_documents(corpus)}
        state["means"] = queries.reshape(len(self.texts), len(records), -1).mean(axis=1, dtype=np.float32)
        return state, self._build_rows(state, queries, records.train_row_count or len(records))

    def adapt_state(self, state: State, records: Records) -> State:
        def embed_documents(texts: pl.Series) -> Array:
            return np.asarray(self._embed_texts(state, texts) - state["document_mean"])

        if (corpus := records.corpus) is None:
            return state
        return state | update_document_vectors(state, corpus, hash_documents(corpus), embed_documents)

    def transform(self, state: State, records: Records) -> Embeddings:
        return self._build_rows(state, self._embed_texts(state, self._concatenate_fields(records)), 0)

    def _concatenate_fields(self, records: Records) -> pl.Series:
        return pl.concat([records.get_column(name).alias("text") for name in self.texts])

    def _build_rows(self, state: State, queries: Array, train_row_count: int) -> Embeddings:
        queries = queries.reshape(len(self.texts), -1, queries.shape[1]).swapaxes(0, 1)
        centered = np.ascontiguousarray(queries - state["means"].astype(np.float16))
        return Embeddings(centered, state["documents"], train_row_count)

    def _build_encodings_feature(self) -> Encodings:
        return Encodings(SubwordTokens(self.name, self.max_tokens or 0))

    def _embed_texts(self, state: State, texts: pl.Series) -> Array:
        """The call that fits the feature adds the encoder's settings to `state`."""
        unique_texts, inverse = deduplicate_texts(texts)
        if self.is_static:
            return np.asarray(StaticEmbeddings(self.name).transform({}, unique_texts)[inverse])
        feature = self._build_encodings_feature()
        _, tokens = feature.tokens.fit_transform(unique_texts)
        if "encoder" in state:
            encodings = feature.transform(state["encoder"], tokens)
        else:
            state["encoder"], encodings = feature.fit_transform(tokens)
        return normalize_vectors(encodings[:, :-LENGTH_COLUMN_COUNT]).astype(np.float16)[inverse]


@dataclass(frozen=True)
class EmbeddingSearch(Feature):
    """The views are the sum of the fields' embeddings and, up to MAX_FIELD_VIEW_PAIR_COUNT, each field alone."""

    embeddings: FieldEmbeddings
    min_list_length: int

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.embeddings,)

    def estimate_seconds(self, size: FeatureSize) -> float:
        pair_count = size.unique_row_count * (size.unique_row_count + size.document_count)
        return 0.2 + pair_count * DENSE_PAIR_SECONDS * len(self._list_views(pair_count))

    def fit_transform(self, embeddings: Embeddings) -> tuple[State, Matches]:
        views = self._list_views(len(embeddings) * (len(embeddings) + len(embeddings.documents)))
        state: State = {"views": views, "neighbors": embeddings.queries[: embeddings.train_row_count]}
        state["list_length"] = compute_list_length(len(embeddings), len(views), self.min_list_length)
        return state, self.transform(state, embeddings).with_training_rows(embeddings.train_row_count)

    def transform(self, state: State, embeddings: Embeddings) -> Matches:
        results, index = [], normalize_vectors(embeddings.documents)
        for fields in state["views"]:
            queries, neighbors = (sum_fields(rows[:, fields]) for rows in (embeddings.queries, state["neighbors"]))
            documents = search_dense(queries, index, state["list_length"])
            results.append((documents, search_dense(queries, neighbors, NEIGHBOR_COUNT)))
        weights = [len(fields) / len(self.embeddings.texts) for fields in state["views"]]
        return Matches.from_views(results, weights)

    def _list_views(self, pair_count: int) -> list[list[int]]:
        fields = list(range(len(self.embeddings.texts)))
        has_field_views = len(fields) > 1 and pair_count <= MAX_FIELD_VIEW_PAIR_COUNT
        return [fields, *([field] for field in fields[:MAX_FIELD_VIEW_COUNT] if has_field_views)]


def sum_fields(queries: Array) -> Array:
    return normalize_vectors(queries.sum(axis=1, dtype=np.float32))
