"""Near-duplicate detection at linear cost: MinHash proposes pairs of rows, and cosine similarity confirms them."""

import zlib
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.data.validation.folds import hash_keys
from foldwise.data.validation.links import find_components

TOKEN_PATTERN = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]|\w+"
LINK_PATTERN = r"https?://\S+|www\.\S+|@\w+"
MAX_DOCUMENT_FREQUENCY = 0.3  # more frequent tokens are stop words or boilerplate
FULL_WEIGHT_DOCUMENT_FREQUENCY = 0.02  # IDF is capped at this frequency, so one typo cannot dominate a text's vector
MIN_STOP_WORD_COUNT = 20
MIN_SHARED_TOKEN_COUNT = 3
HASH_COUNT = 24
MIN_MATCHING_HASH_COUNT = 5
MIN_SIMILARITY = 0.6
CHUNK_SIZE = 100_000


@dataclass(frozen=True)
class SimilarPairs:
    """Pairs of rows whose texts have a cosine similarity of at least `MIN_SIMILARITY`.

    Each row is compared with a bounded number of candidates, so a large cluster is connected but not complete.
    """

    row_count: int
    first: Array  # row indices, shape (pair_count,)
    second: Array  # row indices, each greater than its entry in `first`
    similarities: Array

    @classmethod
    def from_texts(cls, texts: pl.Series, reference_row_count: int | None = None) -> Self:
        """Compare the texts as IDF-weighted sets of words, ignoring case, punctuation, links and mentions.

        Args:
            texts: One string per row.
            reference_row_count: The number of leading rows that IDF is fitted on; by default all rows.
        """
        matrix, token_keys = _vectorize_texts(texts, reference_row_count or len(texts))
        rows = np.flatnonzero(np.diff(matrix.indptr) >= MIN_SHARED_TOKEN_COUNT)
        if len(rows) < 2:
            return cls(len(texts), rows[:0], rows[:0], np.zeros(0))
        matrix = matrix[rows]
        first, second = _find_candidate_pairs(_compute_signatures(matrix, token_keys))
        similarities = _compute_similarities(matrix, first, second)
        is_similar = similarities >= MIN_SIMILARITY
        return cls(len(texts), rows[first[is_similar]], rows[second[is_similar]], similarities[is_similar])

    def find_clusters(self, min_similarity: float) -> Array:
        """Return each row's connected component among the pairs with at least `min_similarity`."""
        is_edge = self.similarities >= min_similarity
        return find_components(self.row_count, self.first[is_edge], self.second[is_edge])

    def find_nearest_references(self, reference_row_count: int) -> Array:
        """Return, for each row after the first `reference_row_count` rows, the most similar of those reference rows.

        A row without a paired reference row gets the first row index of its cluster, which may be its own index.
        """
        _, first_rows, clusters = np.unique(self.find_clusters(MIN_SIMILARITY), return_index=True, return_inverse=True)
        nearest = first_rows[clusters]
        order = np.argsort(self.similarities, kind="stable")  # the last assignment to an index takes effect
        order = order[(self.first[order] < reference_row_count) & (self.second[order] >= reference_row_count)]
        nearest[self.second[order]] = self.first[order]
        return np.asarray(nearest)


def vectorize_tokens(texts: pl.Series) -> tuple[Any, Array]:
    """Return a binary CSR matrix of shape (row_count, token_count), and a version-independent hash per token."""
    from scipy import sparse

    # Most `texts` are duplicates, so each distinct text is tokenized once.
    if 2 * len(unique := texts.unique(maintain_order=True)) < len(texts):
        matrix, token_keys = vectorize_tokens(unique)
        return matrix[texts.cast(pl.Enum(unique)).to_physical().to_numpy()], token_keys
    token_lists = texts.str.to_lowercase().str.replace_all(LINK_PATTERN, " ").str.extract_all(TOKEN_PATTERN)
    lengths = token_lists.list.len().to_numpy()
    tokens = token_lists.filter(lengths > 0).explode()
    vocabulary = tokens.unique(maintain_order=True)
    token_ids = tokens.cast(pl.Enum(vocabulary)).to_physical().to_numpy().astype(np.int32)
    offsets = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    matrix = sparse.csr_matrix((np.ones(len(token_ids), np.float32), token_ids, offsets), (len(texts), len(vocabulary)))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix, np.fromiter(map(zlib.crc32, map(str.encode, vocabulary.to_list())), np.int64, len(vocabulary))


def _vectorize_texts(texts: pl.Series, reference_row_count: int) -> tuple[Any, Array]:
    """Return `vectorize_tokens`'s result with capped IDF weights, and without stop words."""
    matrix, token_keys = vectorize_tokens(texts)
    counts = np.bincount(matrix.indices[: matrix.indptr[reference_row_count]], minlength=matrix.shape[1])
    frequencies = np.maximum(counts, 1) / max(reference_row_count, MIN_STOP_WORD_COUNT / MAX_DOCUMENT_FREQUENCY)
    weights = np.minimum(np.log(frequencies) / np.log(FULL_WEIGHT_DOCUMENT_FREQUENCY), 1)
    matrix.data[:] = np.where(frequencies > MAX_DOCUMENT_FREQUENCY, 0, weights)[matrix.indices]
    matrix.eliminate_zeros()
    return matrix, token_keys


def _compute_signatures(matrix: Any, token_keys: Array) -> Array:
    """Return 16-bit MinHash values of shape (HASH_COUNT, row_count). No row of `matrix` may be empty."""
    signatures = np.empty((HASH_COUNT, matrix.shape[0]), dtype=np.uint16)
    token_ids, row_starts = matrix.indices.astype(np.intp), matrix.indptr[:-1]
    for seed in range(HASH_COUNT):
        token_hashes = hash_keys(token_keys, seed).astype(np.uint32)
        signatures[seed] = np.minimum.reduceat(token_hashes[token_ids], row_starts).astype(np.uint16)
    return signatures


def _find_candidate_pairs(signatures: Array) -> tuple[Array, Array]:
    """Pair the rows that are adjacent when sorted by four consecutive hashes, as in an LSH forest."""
    row_count, pair_keys = signatures.shape[1], []
    for start in range(HASH_COUNT):
        keys = np.zeros(row_count, dtype=np.uint64)
        for offset in range(4):
            keys = keys << np.uint64(16) | signatures[(start + offset) % HASH_COUNT]
        order = np.argsort(keys, kind="stable")
        adjacent = np.flatnonzero(np.diff(keys[order] >> np.uint64(32)) == 0)  # the first two hashes must match
        left, right = order[adjacent], order[adjacent + 1]
        pair_keys.append(np.minimum(left, right) * row_count + np.maximum(left, right))
    first, second = np.divmod(pl.Series(np.concatenate(pair_keys)).unique().sort().to_numpy(), row_count)
    match_counts = sum((hashes[first] == hashes[second]).astype(np.int8) for hashes in signatures)
    is_candidate = match_counts >= MIN_MATCHING_HASH_COUNT
    return first[is_candidate], second[is_candidate]


def _compute_similarities(matrix: Any, first: Array, second: Array) -> Array:
    """Return each row pair's cosine similarity, or 0 if it shares fewer than `MIN_SHARED_TOKEN_COUNT` tokens."""
    norms = np.sqrt(np.add.reduceat(matrix.data**2, matrix.indptr[:-1]))
    dot_products = np.zeros(len(first))
    for start in range(0, len(first), CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        products = matrix[first[chunk]].multiply(matrix[second[chunk]])
        dot_products[chunk] = products.sum(axis=1).A1 * (np.diff(products.indptr) >= MIN_SHARED_TOKEN_COUNT)
    return np.asarray(dot_products / (norms[first] * norms[second]))
