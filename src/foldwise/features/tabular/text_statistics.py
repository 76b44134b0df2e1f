"""Inexpensive statistics of a text's length, vocabulary and punctuation."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.machine import map_in_threads
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.sparse.ngrams import hash_ngrams
from foldwise.features.tabular.count_tables import build_count_table, hash_tokens, look_up_counts
from foldwise.features.tabular.recounting import build_sample_state, recount_shifted_table
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.words import Tokens

# Each pattern yields its match count and its count per word.
PATTERNS = {
    "sentences": r"[.!?]+(\s|$)",
    "paragraphs": r"\n\s*",
    "commas": ",",
    "questions and exclamations": "[?!]",
    "quotes": '["\u201c\u201d]',
    "capitals": r"\p{Lu}",
    "digits": r"\d",
    "long words": r"\p{L}{8,}",
    "sentences in lower case": r"[.!?]\s+\p{Ll}",
    "misplaced spaces": r"\s[,.]|[,.]\p{L}",
}
NGRAM_RANGE = (1, 3)
RARE_COUNT_THRESHOLDS = (1, 5, 50)
COMMON_COUNT_THRESHOLD = 100
MAX_COUNTED_WORDS = 3_000_000


@dataclass(frozen=True)
class TextStatistics(Feature):
    tokens: Tokens

    def get_field_names(self) -> tuple[str, ...]:
        return self.tokens.texts

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.tokens,)

    def fit_transform(self, records: Records, tokens: Sequences) -> tuple[State, Array]:
        sample_row_count = max(1, len(tokens) * MAX_COUNTED_WORDS // max(len(tokens.ids), 1))
        state = _count_ngrams(tokens[sample_row_indices(len(tokens), sample_row_count)])
        return state | build_sample_state(len(tokens), sample_row_count), self.transform(state, records, tokens)

    def adapt_state(self, state: State, records: Records) -> State:
        def count_ngrams(sample: Records) -> dict[str, Array]:
            return _count_ngrams(self.tokens.transform({}, sample.join_texts(self.tokens.texts)))

        return recount_shifted_table(state, records, count_ngrams, "counts_1")

    def transform(self, state: State, records: Records, tokens: Sequences) -> Array:
        texts, word_counts = records.join_texts(self.tokens.texts), np.maximum(tokens.lengths, 1)
        distinct_counts = np.diff(tokens.to_count_matrix().indptr)
        patterns = texts.to_frame().select(
            pl.first().str.count_matches(pattern).alias(name) for name, pattern in PATTERNS.items()
        )
        counts = np.column_stack([patterns.to_numpy(), texts.str.len_chars().to_numpy(), distinct_counts])
        rarity = np.vstack(
            map_in_threads(
                lambda block: _compute_rarity_features(state, hash_tokens(block)), tokens.split_into_blocks()
            )
        )
        variety = distinct_counts / word_counts**0.5  # Guiraud's index, which depends little on the length
        numbers = texts.str.extract_all(r"[0-9]{1,9}").cast(pl.List(pl.Float32)).list  # numbers, such as years
        number_columns = np.column_stack(
            [numbers.first().to_numpy(), numbers.last().to_numpy(), numbers.max().to_numpy()]
        )
        columns = [
            tokens.lengths,
            variety,
            number_columns,
            counts,
            counts / word_counts[:, None],
            rarity / word_counts[:, None],
        ]
        return np.column_stack(columns).astype(np.float32)

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.word_count * 1e-6


def _count_ngrams(tokens: Sequences) -> dict[str, Array]:
    ngrams = enumerate(hash_ngrams(hash_tokens(tokens), NGRAM_RANGE), 1)
    return {f"counts_{size}": build_count_table(keys[is_valid]) for size, (keys, is_valid) in ngrams}


def _compute_rarity_features(state: State, tokens: Sequences) -> Array:
    """Return each text's count of rare n-grams and its sum of log frequencies, for each n-gram size.

    A rare word is usually misspelt or technical, and a rare bigram of common words is usually ungrammatical.
    """
    row_indices = np.repeat(np.arange(len(tokens)), tokens.lengths)
    columns, are_common = [], None
    for size, (keys, is_valid) in enumerate(hash_ngrams(tokens, NGRAM_RANGE), 1):
        counts = look_up_counts(state[f"counts_{size}"], keys)
        are_common = counts > COMMON_COUNT_THRESHOLD if are_common is None else are_common[:-1] & are_common[1:]
        measures = [
            np.log(counts),
            *(counts <= threshold for threshold in RARE_COUNT_THRESHOLDS),
            are_common & (counts <= 2),
        ]
        rows = row_indices[: len(keys)][is_valid]
        columns += [np.bincount(rows, measure[is_valid], minlength=len(tokens)) for measure in measures]
    return np.column_stack(columns)
