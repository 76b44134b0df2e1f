"""Lexical similarity between two texts of a row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.machine import map_in_threads
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.sparse.ngrams import count_ngrams, find_frequent_ngrams, to_code_points
from foldwise.features.tabular.count_tables import build_count_table, hash_tokens, look_up_counts
from foldwise.features.tabular.recounting import build_sample_state, recount_shifted_table
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.words import Tokens

TOKENS = Tokens(remove=("punctuation",))
STEM_LENGTH = 4
# Character trigrams use only this many leading words, because a longer text contains most trigrams.
MAX_CHARACTER_WORD_COUNT = 30
BLOCK_ROW_COUNT = 20_000


@dataclass(frozen=True)
class Similarities(Feature):
    """For each pair of texts, the overlap in both directions and the cosine similarity.

    The measures use words, stems, word bigrams, word trigrams and character trigrams. Only the IDF weights are
    fitted, so an out-of-vocabulary word still matches itself.
    """

    pairs: tuple[tuple[str, str], ...]

    def get_field_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for pair in self.pairs for name in pair))

    def compute_signature(self) -> str:
        return TOKENS.compute_signature()

    def fit_transform(self, records: Records) -> tuple[State, Array]:
        sampled_records = records[sample_row_indices(len(records), BLOCK_ROW_COUNT)]
        sample = _UniqueTexts.from_records(sampled_records, self.get_field_names())
        state = (
            build_sample_state(len(records), BLOCK_ROW_COUNT) | sample.count_ngrams() | {"texts": len(sample.tokens)}
        )
        is_complete = len(records) <= BLOCK_ROW_COUNT
        return state, self._compare_texts(state, sample) if is_complete else self.transform(state, records)

    def adapt_state(self, state: State, records: Records) -> State:
        def count_ngrams(sample: Records) -> dict[str, Array]:
            return _UniqueTexts.from_records(sample, self.get_field_names()).count_ngrams()

        return recount_shifted_table(state, records, count_ngrams, "words")

    def transform(self, state: State, records: Records) -> Array:
        def compare_block(start: int) -> Array:
            texts = _UniqueTexts.from_records(records[start : start + BLOCK_ROW_COUNT], self.get_field_names())
            return self._compare_texts(state, texts)

        return np.vstack(map_in_threads(compare_block, range(0, len(records), BLOCK_ROW_COUNT)))

    def _compare_texts(self, state: State, texts: "_UniqueTexts") -> Array:
        columns = []
        pairs = [(texts.indices[first], texts.indices[second]) for first, second in self.pairs]
        for unit, (keys, presence) in texts.units.items():
            idf = np.append(np.log((1 + state["texts"]) / look_up_counts(state[unit], keys)), 0)
            for first, second in pairs:
                columns += _compute_overlaps(presence, idf, first, second)
        stems = _hash_stems(texts.tokens).fill_empty_rows(0)
        end_words = [stems.ids[stems.offsets[:-1]], stems.ids[stems.offsets[1:] - 1]]  # first and last stem ids
        for first, second in pairs:
            columns += [left[first] == right[second] for left in end_words for right in end_words]
            columns.append(texts.tokens.lengths[first] - texts.tokens.lengths[second])
        return np.column_stack(columns).astype(np.float32)

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 0.2 + size.word_count * 1e-6


@dataclass(frozen=True)
class _UniqueTexts:
    """The deduplicated texts of a block of rows, so that a shared prompt is tokenized once."""

    tokens: Sequences
    indices: dict[str, Array]  # by field name: each row's index into `tokens`
    units: dict[str, tuple[Array, Any]]  # by n-gram type: hashes, and a binary (text_count, ngram_count) matrix

    @classmethod
    def from_records(cls, records: Records, names: tuple[str, ...]) -> "_UniqueTexts":
        texts = pl.concat([records.join_texts([name]) for name in names])
        indices = np.split(texts.rank("dense").to_numpy().astype(np.int64) - 1, len(names))
        tokens = TOKENS.transform({}, texts.unique().sort())
        words, stems = hash_tokens(tokens), _hash_stems(tokens)
        rows = np.split(np.array(tokens.table, dtype=object)[tokens.ids], tokens.offsets[1:-1])
        characters = to_code_points([" ".join(row[:MAX_CHARACTER_WORD_COUNT]) for row in rows])
        ngrams = {
            "words": (words, 1),
            "stems": (stems, 1),
            "pairs": (words, 2),
            "triples": (words, 3),
            "letters": (characters, 3),
        }
        units = {unit: _build_presence_matrix(sequences, size) for unit, (sequences, size) in ngrams.items()}
        return cls(tokens, dict(zip(names, indices, strict=True)), units)

    def count_ngrams(self) -> dict[str, Array]:
        """Return a table of document frequencies for each n-gram type in `units`."""
        return {
            unit: build_count_table(keys, np.bincount(presence.indices, minlength=len(keys)))
            for unit, (keys, presence) in self.units.items()
        }


def _hash_stems(tokens: Sequences) -> Sequences:
    return hash_tokens(replace(tokens, table=[word[:STEM_LENGTH] for word in tokens.table]))


def _build_presence_matrix(sequences: Sequences, size: int) -> tuple[Array, Any]:
    keys = find_frequent_ngrams(sequences, (size, size), min_count=1)
    return keys, count_ngrams(sequences, (size, size), keys).sign()


def _compute_overlaps(presence: Any, idf: Array, first: Array, second: Array) -> list[Array]:
    intersection, columns = _intersect_rows(presence, first, second), []
    for weights in (np.ones_like(idf), idf**2):
        shared_weight, total_weight = intersection @ weights, presence @ weights
        overlaps = [shared_weight / np.maximum(total_weight[side], 1e-9) for side in (first, second)]
        columns += [*overlaps, np.sqrt(overlaps[0] * overlaps[1])]
    unshared_counts = (np.diff(presence.indptr)[side] - np.diff(intersection.indptr) for side in (first, second))
    return [*columns, *unshared_counts]


def _intersect_rows(presence: Any, first: Array, second: Array) -> Any:
    """Return the elementwise product of `presence[first]` and `presence[second]`, copying only the sparser one."""
    ngram_counts = np.diff(presence.indptr)
    shorter, longer = sorted((first, second), key=lambda side: ngram_counts[side].sum())
    intersection = presence[shorter]
    if intersection.nnz:
        rows = np.repeat(longer, ngram_counts[shorter])
        intersection.data = np.asarray(presence[rows, intersection.indices]).ravel()
    intersection.eliminate_zeros()
    return intersection
