"""A passage's tokens, with the hashes and attributes that `SpanTrees` reads."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.tabular.count_tables import hash_strings
from foldwise.features.tokenized.sequences import Sequences
from foldwise.tasks.spans.offsets import TOKEN, find_token_ranges

SHAPE_PATTERNS = (r"^\p{Lu}", r"^\p{Lu}{2}", r"^\d", r"^\W", "^[.!?]", "^[,;:]")
PROMPT_KEY_WORD_COUNT = 2  # a question's first words indicate the type of its answer
# The column indices of `ids`. `WORD` and `PROMPT` hold hashes, and the other columns hold numeric features.
WORD, PROMPT, SHAPE, CHARACTER_COUNT, IS_ATTACHED, IS_IN_PROMPT = range(6)
NUMERIC_COLUMNS = [SHAPE, CHARACTER_COUNT, IS_ATTACHED, IS_IN_PROMPT]


def build_prompts(records: Records) -> pl.Series:
    """Join the categories and all texts except the passage into one string per row."""
    fields = records.fields
    names = [name for name in (*fields.categories, *fields.texts) if name != fields.passage]
    return records.join_texts(names) if names else pl.Series([""] * len(records), dtype=pl.String)


@dataclass(frozen=True)
class PassageTokens(Feature):
    """Returns `Sequences` whose `ids` have shape (token_count, 6)."""

    fields: Fields

    def get_field_names(self) -> tuple[str, ...]:
        return self.fields.names

    def compute_signature(self) -> str:
        return TOKEN.pattern

    def transform(self, state: State, records: Records) -> Sequences:
        passages = records.get_column(str(self.fields.passage)).to_list()
        prompts = build_prompts(records).str.to_lowercase()
        tokens, is_attached, is_in_prompt, lengths = [], [], [], []
        for passage, prompt in zip(passages, prompts.to_list(), strict=True):
            ranges, prompt_words = find_token_ranges(passage), set(TOKEN.findall(prompt))
            passage_tokens = [passage[start:end] for start, end in ranges]
            tokens += passage_tokens
            is_attached += [not passage[start - 1 : start].isspace() for start, _ in ranges]
            is_in_prompt += [token.lower() in prompt_words for token in passage_tokens]
            lengths.append(len(passage_tokens))
        words = pl.Series(tokens, dtype=pl.String)
        # `shape` is a bit mask of the `SHAPE_PATTERNS` that each token matches.
        shape = sum(words.str.contains(pattern).to_numpy() << bit for bit, pattern in enumerate(SHAPE_PATTERNS))
        prefixes = prompts.str.split(" ").list.head(PROMPT_KEY_WORD_COUNT).list.join(" ")
        keys = (
            hash_strings(words.str.to_lowercase()).view(np.int64),
            np.repeat(hash_strings(prefixes).view(np.int64), lengths),
        )
        columns = [*keys, shape, words.str.len_chars().to_numpy(), is_attached, is_in_prompt]
        return Sequences.from_lengths(np.column_stack(columns).astype(np.int64), np.array(lengths))

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.word_count * 2e-6


def get_token_positions(rows: Sequences) -> Array:
    """Return each token's position within its row, from 0."""
    return concatenate_ranges(np.zeros(len(rows), dtype=np.int64), rows.lengths)


def get_token_rows(rows: Sequences) -> Array:
    """Return each token's row index."""
    return np.repeat(np.arange(len(rows)), rows.lengths)


def shift_within_rows(rows: Sequences, values: Array, step: int, fill: float = 0) -> Array:
    """Return for each token the value `step` positions later in the same row, or `fill` past the row's ends."""
    positions = get_token_positions(rows) + step
    exists = (positions >= 0) & (positions < np.repeat(rows.lengths, rows.lengths))
    shifted = np.roll(values, -step, axis=0)
    shifted[~exists] = fill
    return shifted
