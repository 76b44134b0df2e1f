"""Soft token alignment of two texts, which detects the word substitutions that a mean embedding cannot."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldwise.core.arrays import Array, normalize_vectors
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.embeddings.static import StaticEmbeddings, tokenize_texts
from foldwise.features.tokenized.sequences import Sequences

MAX_TOKEN_COUNT = 64  # per text, as a row's time is quadratic in the length
BLOCK_ROW_COUNT = 256


@dataclass(frozen=True)
class TokenAlignment(Feature):
    """Statistics of the cosine similarities between the static token embeddings of two texts."""

    embeddings: StaticEmbeddings  # provides the checkpoint, and the two `texts`

    def get_field_names(self) -> tuple[str, ...]:
        return self.embeddings.texts

    def get_libraries(self) -> tuple[str, ...]:
        return self.embeddings.get_libraries()

    def get_external_files(self) -> list[Path]:
        return self.embeddings.get_external_files()

    def compute_signature(self) -> str:
        return self.embeddings.compute_signature()

    def transform(self, state: State, records: Records) -> Array:
        first, second = (
            tokenize_texts(self.embeddings.name, records.join_texts([text])).truncate_rows(MAX_TOKEN_COUNT)
            for text in self.embeddings.texts
        )
        order = np.lexsort((first.lengths, second.lengths))  # blocks of similar lengths need little padding
        blocks = np.split(order, range(BLOCK_ROW_COUNT, len(order), BLOCK_ROW_COUNT))
        return np.vstack([_align_tokens(first[rows], second[rows]) for rows in blocks])[np.argsort(order)]

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 0.2 + min(size.word_count, 2 * MAX_TOKEN_COUNT * size.unique_row_count) * 3e-6


def _align_tokens(first: Sequences, second: Sequences) -> Array:
    """Return float32 statistics of shape (row_count, 12). A token's weight is the norm of its embedding."""
    first_vectors, second_vectors = _gather_vectors(first), _gather_vectors(second)
    first_weights, second_weights = (np.linalg.norm(vectors, axis=2) for vectors in (first_vectors, second_vectors))
    pair_weights = first_weights[:, :, None] * second_weights[:, None, :]
    is_pair = pair_weights > 0  # false for padding and for unknown tokens
    cosines = first_vectors @ second_vectors.transpose(0, 2, 1) / np.where(is_pair, pair_weights, 1)
    columns, unmatched_sums = [], []
    for vectors, weights, axis in ((first_vectors, first_weights, 2), (second_vectors, second_weights, 1)):
        best_cosines, total_weights = cosines.max(axis=axis, initial=0), weights.sum(axis=1)
        is_unmatched = best_cosines < 0.999  # the other text lacks the token
        columns += [
            (best_cosines * weights).sum(axis=1) / np.maximum(total_weights, 1e-6),
            best_cosines.min(axis=1, where=weights > 0, initial=1),
            np.log1p(total_weights),
            np.log1p((weights * is_unmatched).sum(axis=1)),
        ]
        unmatched_sums.append(normalize_vectors(np.einsum("ij,ijk->ik", is_unmatched.astype(np.float32), vectors)))
    columns += [
        cosines.max(axis=(1, 2), initial=0),
        cosines.sum(axis=(1, 2)) / np.maximum(is_pair.sum(axis=(1, 2)), 1),
        cosines[np.arange(len(first)), first.lengths - 1, second.lengths - 1],  # last tokens often head a phrase
        np.einsum("ij,ij->i", *unmatched_sums),
    ]
    return np.column_stack(columns).astype(np.float32)


def _gather_vectors(tokens: Sequences) -> Array:
    """Return the token embeddings, zero-padded to shape (row_count, max_length, width)."""
    length = int(tokens.lengths.max(initial=1))
    vectors = tokens.table[tokens.pad_rows(length)]
    vectors[np.arange(length) >= tokens.lengths[:, None]] = 0
    return np.asarray(vectors)
