"""Word and character n-gram matrices, counted by 64-bit hash instead of by string, and their truncated SVD."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.key_index import HASH_MULTIPLIER, KeyIndex, sum_by_key
from foldwise.core.machine import map_in_threads
from foldwise.core.state import State
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.words import Tokens, build_vocabulary, count_words, find_word_indices

Weighting = Literal["tfidf", "counts", "binary"]
MAX_NGRAM_COUNT = 2_000_000


def hash_ngrams(rows: Sequences, sizes: tuple[int, int]) -> Iterator[tuple[Array, Array]]:
    """For each n from `sizes[0]` to `sizes[1]`, yield two arrays of shape (token_count - n + 1,).

    The arrays hold the hash of the n-gram that starts at each token, and whether that n-gram ends within its row.
    """
    symbols = np.add(rows.ids, 2, dtype=np.int64).view(np.uint64)
    continues_row = np.ones(len(symbols) + 1, dtype=bool)
    continues_row[rows.offsets] = False
    keys, is_valid = symbols, np.ones(len(symbols), dtype=bool)
    for size in range(1, sizes[1] + 1):
        if size > 1:
            keys = keys[:-1] * HASH_MULTIPLIER + symbols[size - 1 :]
            is_valid = is_valid[:-1] & continues_row[size - 1 : -1]
        if size >= sizes[0]:
            yield keys, is_valid


def find_frequent_ngrams(rows: Sequences, sizes: tuple[int, int], min_count: int) -> Array:
    """Return the hashes of n-grams that occur at least `min_count` times, most frequent first for cache locality."""

    def count_block(block: Sequences) -> tuple[Array, Array]:
        valid_keys = [keys[is_valid] for keys, is_valid in hash_ngrams(block, sizes)]
        return np.unique(np.concatenate(valid_keys), return_counts=True)

    keys, counts = map(np.concatenate, zip(*map_in_threads(count_block, rows.split_into_blocks()), strict=True))
    unique_keys, totals = sum_by_key(keys, counts)
    frequent = np.flatnonzero(totals >= min_count)
    return np.asarray(unique_keys[frequent[np.argsort(-totals[frequent], kind="stable")[:MAX_NGRAM_COUNT]]])


def count_ngrams(rows: Sequences, sizes: tuple[int, int], vocabulary: Array) -> Any:
    """Return a CSR matrix of shape (row_count, len(vocabulary) + 1) that counts the n-gram hashes in `vocabulary`.

    The last column is empty; it keeps the matrix valid when `vocabulary` is empty.
    """
    from scipy import sparse

    index = KeyIndex(vocabulary)

    def count_block(block: Sequences) -> Any:
        columns = np.full((len(block.ids), sizes[1] - sizes[0] + 1), -1, dtype=np.int32)
        for size_index, (keys, is_valid) in enumerate(hash_ngrams(block, sizes)):
            columns[: len(keys), size_index] = np.where(is_valid, index.find_indices(keys), -1)
        found = np.flatnonzero(columns >= 0)
        offsets = np.searchsorted(found, block.offsets * columns.shape[1]).astype(np.int32)
        entries = (np.ones(len(found), dtype=np.float32), columns.ravel()[found], offsets)
        counts = sparse.csr_matrix(entries, shape=(len(block), len(vocabulary) + 1))
        counts.sum_duplicates()
        return counts

    return sparse.vstack(map_in_threads(count_block, rows.split_into_blocks()), format="csr")


def to_code_points(strings: list[str]) -> Sequences:
    """Return each string's code points, padded with one space at each end."""
    padded = [f" {string} " for string in strings]
    code_points = np.frombuffer("".join(padded).encode("utf-32-le"), dtype=np.int32)
    return Sequences.from_lengths(code_points, np.array([len(string) for string in padded]))


def _get_word_characters(tokens: Sequences) -> Sequences:
    return to_code_points([word[:40] for word in tokens.table or [""]])


def _normalize_rows(counts: Any, right_factor: Any) -> None:
    """Scale `counts` in place so that each row of `counts @ right_factor` has unit L2 norm."""
    block_row_count = max(1, counts.shape[0] * 500_000 // max(counts.nnz, 1))

    def scale_block(start: int) -> None:
        product = counts[start : start + block_row_count] @ right_factor
        product.data **= 2
        norms = np.sqrt(product @ np.ones(product.shape[1], dtype=np.float32))
        offsets = counts.indptr[start : start + block_row_count + 1]
        counts.data[offsets[0] : offsets[-1]] /= np.repeat(np.maximum(norms, 1e-6), np.diff(offsets))

    map_in_threads(scale_block, range(0, counts.shape[0], block_row_count))


def _compute_document_frequencies(counts: Any) -> Array:
    frequencies = np.zeros(counts.shape[1], dtype=np.int64)
    np.add.at(frequencies, counts.indices, 1)  # np.bincount would first copy the indices to int64
    return frequencies


def _build_diagonal(values: Array) -> Any:
    from scipy import sparse

    return sparse.diags(values.astype(np.float32), format="csr")


@dataclass(frozen=True)
class Ngrams(Feature):
    """The settings and term weighting that word and character n-grams share."""

    tokens: Tokens
    sizes: tuple[int, int]
    min_count: int = 2
    weighting: Weighting = "tfidf"

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.tokens,)

    def _apply_weighting(self, counts: Any, right_factor: Any) -> TermMatrix:
        if self.weighting == "binary":
            counts.data[:] = 1
        elif self.weighting == "tfidf":
            np.log(counts.data, out=counts.data)
            counts.data += 1
            _normalize_rows(counts, right_factor)
        return TermMatrix.from_factors(counts, right_factor)

    def _compute_idf(self, document_frequencies: Array, document_count: int) -> Array:
        idf = 1 + np.log((1 + document_count) / (1 + np.minimum(document_frequencies, document_count)))
        return (idf if self.weighting == "tfidf" else np.ones_like(idf)).astype(np.float32)


@dataclass(frozen=True)
class WordNgrams(Ngrams):
    max_words: int | None = None

    def fit_transform(self, tokens: Sequences) -> tuple[State, TermMatrix]:
        words = build_vocabulary(tokens, self.min_count, self.max_words)
        rows = self._encode_words(tokens, words)
        sizes = range(self.sizes[0], self.sizes[1] + 1)
        keys = np.concatenate([find_frequent_ngrams(rows, (size, size), self.min_count) for size in sizes])
        counts = count_ngrams(rows, self.sizes, keys)
        idf = self._compute_idf(_compute_document_frequencies(counts), len(rows))
        return {"words": words, "keys": keys, "idf": idf}, self._apply_weighting(counts, _build_diagonal(idf))

    def transform(self, state: State, tokens: Sequences) -> TermMatrix:
        counts = count_ngrams(self._encode_words(tokens, state["words"]), self.sizes, state["keys"])
        return self._apply_weighting(counts, _build_diagonal(state["idf"]))

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.word_count * 2e-7 * self.sizes[1]

    @staticmethod
    def _encode_words(tokens: Sequences, words: list[str]) -> Sequences:
        """Map tokens to indices into `words`. Out-of-vocabulary tokens share the index -1."""
        return replace(tokens, ids=find_word_indices(tokens.table, words)[tokens.ids])


@dataclass(frozen=True)
class CharNgrams(Ngrams):
    """Character n-grams within word boundaries, counted once per unique word."""

    def fit_transform(self, tokens: Sequences) -> tuple[State, TermMatrix]:
        characters, word_counts = _get_word_characters(tokens), count_words(tokens)
        # A word that occurs `min_count` times is enough to keep all of its n-grams.
        repeats = np.minimum(word_counts, self.min_count) if len(word_counts) else 1
        repeated_words = characters[np.repeat(np.arange(len(characters)), repeats)]
        keys = find_frequent_ngrams(repeated_words, self.sizes, self.min_count)
        word_ngrams, counts = count_ngrams(characters, self.sizes, keys), tokens.to_count_matrix()
        idf = self._compute_idf(word_ngrams.T @ _compute_document_frequencies(counts), len(tokens))
        return {"keys": keys, "idf": idf}, self._apply_weighting(counts, word_ngrams @ _build_diagonal(idf))

    def transform(self, state: State, tokens: Sequences) -> TermMatrix:
        word_ngrams = count_ngrams(_get_word_characters(tokens), self.sizes, state["keys"])
        return self._apply_weighting(tokens.to_count_matrix(), word_ngrams @ _build_diagonal(state["idf"]))

    def estimate_seconds(self, size: FeatureSize) -> float:
        # The second term is the time for unique words, whose count grows as the square root of `word_count`.
        return size.word_count * 4e-7 + math.sqrt(size.word_count) * 8e-4


@dataclass(frozen=True)
class SvdComponents(Feature):
    """The leading SVD components of n-gram matrices, for models that need dense input."""

    ngrams: tuple[Feature, ...]
    component_count: int

    def get_sources(self) -> tuple[Feature, ...]:
        return self.ngrams

    def get_libraries(self) -> tuple[str, ...]:
        return ("scikit-learn",)

    def fit_transform(self, *blocks: TermMatrix) -> tuple[State, Array]:
        from sklearn.utils.extmath import randomized_svd

        sample = TermMatrix.concatenate_columns(blocks)[sample_row_indices(len(blocks[0]), 30_000)]
        columns = np.sort(np.argsort(-sample.multiply_transposed(np.ones(len(sample))), kind="stable")[:20_000])
        matrix = sample.select_columns(columns).to_csr()
        axes = randomized_svd(matrix, min(self.component_count, *matrix.shape), n_iter=2, random_state=0)[2]
        state = {"columns": columns, "axes": np.ascontiguousarray(axes.T, dtype=np.float32)}
        return state, self.transform(state, *blocks)

    def transform(self, state: State, *blocks: TermMatrix) -> Array:
        matrix = TermMatrix.concatenate_columns(blocks).select_columns(state["columns"]).to_csr()
        return np.asarray(matrix @ state["axes"])

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 1 + (min(size.word_count, 500_000) * 2e-8 + size.word_count * 2e-9) * self.component_count
