"""Searches by shared terms: BM25 on words, and the cosine similarity of character n-grams."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.retrieval.documents import (
    ABSENT_HASH,
    find_changed_documents,
    get_corpus,
    hash_documents,
    serialize_frame,
)
from foldwise.features.retrieval.matches import (
    MAX_FIELD_VIEW_COUNT,
    NEIGHBOR_COUNT,
    Matches,
    compute_list_length,
    deduplicate_texts,
)
from foldwise.features.retrieval.search import search_sparse
from foldwise.features.sparse.ngrams import CharNgrams, WordNgrams
from foldwise.features.sparse.term_matrix import CSR_ATTRIBUTES
from foldwise.features.tokenized.words import Tokens

TOKENS = Tokens()
ANALYZERS = {"words": WordNgrams(TOKENS, (1, 1), 1, "counts"), "chars": CharNgrams(TOKENS, (3, 5), 1, "counts")}
MAX_CHARACTER_NGRAM_BYTES = 20_000_000  # character n-grams need about 50 bytes of memory per byte of text
TOTAL_POSTING_BUDGET = 2.5e7  # the index entries that one search may read for all queries
MIN_POSTING_BUDGET = 5000  # the minimum index entries that one query may read
BM25_K1, BM25_B = 1.2, 0.75
QueryVectors = tuple[Any, Array]  # the TF-IDF vectors of the distinct queries, and each row's vector index


@dataclass(frozen=True)
class LexicalSearch(Feature):
    """Returns `Matches`. The fitted state holds the index, so a stored run needs no corpus file."""

    texts: tuple[str, ...]
    min_list_length: int

    def get_field_names(self) -> tuple[str, ...]:
        return self.texts

    def fit_transform(self, records: Records) -> tuple[State, Matches]:
        corpus = get_corpus(records)
        byte_count = sum(int(texts.str.len_bytes().sum()) for texts in (corpus, *records.frame))
        views = [
            (name, list(self.texts)) for name in ANALYZERS if byte_count <= MAX_CHARACTER_NGRAM_BYTES or name == "words"
        ]
        views += [("words", [name]) for name in self.texts[:MAX_FIELD_VIEW_COUNT] if len(self.texts) > 1]
        state: State = {
            "views": views,
            "list_length": compute_list_length(len(records), len(views), self.min_list_length),
            "posting_budget": max(MIN_POSTING_BUDGET, TOTAL_POSTING_BUDGET / len(records)),
            "queries": serialize_frame(records.frame),
            "train_row_count": records.train_row_count or len(records),
        }
        state, vectors = self._build_indexes(state, records, corpus)
        return state, self._search_views(state, vectors).with_training_rows(state["train_row_count"])

    def adapt_state(self, state: State, records: Records) -> State:
        """A replaced corpus has another vocabulary, so the indexes are built again, with the stored queries."""
        corpus = records.corpus
        if corpus is None or not find_changed_documents(state["document_hashes"], hash_documents(corpus)).any():
            return state
        queries = Records(Fields(texts=self.texts), pl.read_parquet(state["queries"]))
        return self._build_indexes(state, queries, get_corpus(records))[0]

    def transform(self, state: State, records: Records) -> Matches:
        return self._search_views(state, list(self._vectorize_queries(state, records)))

    def compute_signature(self) -> str:
        return TOKENS.compute_signature()

    def estimate_seconds(self, size: FeatureSize) -> float:
        word_count = size.word_count + size.corpus_word_count
        word_seconds = 4e-6 if 6 * word_count <= MAX_CHARACTER_NGRAM_BYTES else 1e-6
        return 0.5 + word_count * word_seconds + size.unique_row_count * 3e-4

    def get_max_cores(self) -> float:
        return 1

    def _build_indexes(self, state: State, queries: Records, corpus: pl.Series) -> tuple[State, list[QueryVectors]]:
        """Return `state` with an index of `corpus` and an index of the training queries, and each view's vectors."""
        state = state | {"document_hashes": hash_documents(corpus)}
        tokens = TOKENS.transform({}, pl.concat([corpus.fill_null(""), queries.join_texts().unique().sort()]))
        for analyzer in dict(state["views"]):
            vocabulary, term_matrix = ANALYZERS[analyzer].fit_transform(tokens)
            counts = term_matrix.to_csr()
            frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
            idf = np.log((1 + np.count_nonzero(tokens.lengths)) / (0.5 + frequencies)).astype(np.float32)
            documents = counts[: len(corpus)]
            documents = _apply_bm25(documents) if analyzer == "words" else _apply_tfidf(documents, idf)
            state |= {f"{analyzer}_{name}": value for name, value in vocabulary.items()}
            state |= {f"{analyzer}_weights": idf} | _serialize_matrix(f"{analyzer}_documents", documents.T.tocsr())
        vectors = list(self._vectorize_queries(state, queries))
        for view, (unique_vectors, inverse) in enumerate(vectors):
            neighbors = unique_vectors[inverse[: state["train_row_count"]]]
            state |= _serialize_matrix(f"view_{view}_neighbors", neighbors.T.tocsr())
        return state, vectors

    def _vectorize_queries(self, state: State, records: Records) -> Iterator[QueryVectors]:
        tokenized_fields = None
        for analyzer, fields in state["views"]:
            if fields != tokenized_fields:
                texts, inverse = deduplicate_texts(records.join_texts(fields))
                tokens, tokenized_fields = TOKENS.transform({}, texts), fields
            vocabulary = {name: state.get(f"{analyzer}_{name}") for name in ("words", "keys", "idf")}
            counts = ANALYZERS[analyzer].transform(vocabulary, tokens).to_csr()
            yield _apply_tfidf(counts, state[f"{analyzer}_weights"]), inverse

    def _search_views(self, state: State, vectors: list[QueryVectors]) -> Matches:
        results = []
        for view, ((analyzer, fields), (queries, inverse)) in enumerate(zip(state["views"], vectors, strict=True)):
            budget = state["posting_budget"] * (len(fields) / len(self.texts)) ** 0.5
            # Character n-grams are too numerous to rescore.
            index, rescore = _load_matrix(state, f"{analyzer}_documents"), analyzer == "words"
            ids, scores = search_sparse(queries, index, state["list_length"], budget, rescore)
            neighbors = search_sparse(queries, _load_matrix(state, f"view_{view}_neighbors"), NEIGHBOR_COUNT, budget)
            results.append(((ids[inverse], scores[inverse]), (neighbors[0][inverse], neighbors[1][inverse])))
        weights = [len(fields) / len(self.texts) for _, fields in state["views"]]
        return replace(Matches.from_views(results, weights), is_in_corpus=state["document_hashes"] != ABSENT_HASH)


def _apply_tfidf(counts: Any, idf: Array) -> Any:
    """Weight the CSR matrix `counts` in place, and scale its rows to unit norm."""
    counts.data = (1 + np.log(counts.data)) * idf[counts.indices]
    norms = np.sqrt(counts.power(2) @ np.ones(counts.shape[1], dtype=np.float32))
    counts.data /= np.repeat(norms, np.diff(counts.indptr))
    return counts


def _apply_bm25(counts: Any) -> Any:
    """Replace `counts` in place by BM25's saturated term frequencies. The query vectors supply the IDF."""
    lengths = counts @ np.ones(counts.shape[1], dtype=np.float32)
    mean_length = max(lengths.sum() / max(np.count_nonzero(lengths), 1), 1)
    saturation = BM25_K1 * (1 - BM25_B + BM25_B * lengths / mean_length)
    counts.data /= counts.data + np.repeat(saturation, np.diff(counts.indptr))
    return counts


def _serialize_matrix(name: str, matrix: Any) -> State:
    return {f"{name}_{attribute}": getattr(matrix, attribute) for attribute in CSR_ATTRIBUTES}


def _load_matrix(state: State, name: str) -> Any:
    from scipy.sparse import csr_matrix

    *arrays, shape = (state[f"{name}_{attribute}"] for attribute in CSR_ATTRIBUTES)
    return csr_matrix(tuple(arrays), shape=tuple(shape))
