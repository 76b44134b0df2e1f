"""A row's fields as the subword tokens of a pretrained model."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize, TextFeature
from foldwise.features.tokenized.sequences import Sequences
from foldwise.pretrained.checkpoints import clip_to_context_length, compute_checkpoint_checksum, read_weights
from foldwise.pretrained.tokenization import NO_TOKEN, get_special_tokens, load_tokenizer

TOKENS_PER_WORD = 1.25
TOKENIZER_BATCH_SIZE = 20_000
PROMPT_SUFFIX = "\n\nAnswer:"


def tokenize_texts(name: str, texts: list[str]) -> Sequences:
    """Return subword token ids without special tokens.

    The result's `table` holds the start token id, the end token id and the second segment id.
    """
    tokenizer = load_tokenizer(name)
    id_blocks, lengths = [], list[int]()
    for start in range(0, len(texts), TOKENIZER_BATCH_SIZE):
        encodings = tokenizer.encode_batch_fast(texts[start : start + TOKENIZER_BATCH_SIZE], add_special_tokens=False)
        rows = [encoding.ids for encoding in encodings]
        id_blocks.append(np.array([token_id for row in rows for token_id in row], dtype=np.int32))
        lengths += map(len, rows)
    return Sequences.from_lengths(np.concatenate(id_blocks), np.array(lengths), list(get_special_tokens(name)[:3]))


def compute_word_vectors(name: str, words: list[str]) -> Array:
    """Return each word's mean subword embedding, of shape (word_count, hidden_size)."""
    tables = list(read_weights(name, "word_embeddings.weight").values())
    if not tables:
        raise UsageError(f"{name} has no word_embeddings in a model.safetensors, so it cannot be a network's table.")
    tokens = tokenize_texts(name, words)
    tokens = tokens.fill_empty_rows(tokens.table[1])
    sums = np.add.reduceat((tables[0] - tables[0].mean(axis=0))[tokens.ids], tokens.offsets[:-1])
    return np.asarray(sums / tokens.lengths[:, None], dtype=np.float32)


def get_default_prefix(encoder: str) -> str:
    """Return the text prefix that `encoder` was trained with, which checkpoint files do not record."""
    return "query: " if re.search(r"\be5-(small|base|large)", encoder) else ""


@dataclass(frozen=True)
class SubwordFeature(Feature):
    """A feature that the tokenizer of the checkpoint `encoder` produces."""

    encoder: str

    def get_libraries(self) -> tuple[str, ...]:
        return ("tokenizers",)

    def compute_signature(self) -> str:
        return compute_checkpoint_checksum(self.encoder)

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.word_count * 3e-6

    def get_row_order(self, records: Records) -> Array:
        """Return a permutation of the row indices that makes rows with a shared encoder input adjacent."""
        return np.arange(len(records))

    def count_input_tokens(self, rows: Sequences) -> int:
        """Return the number of tokens that the model processes for `rows`."""
        return len(rows.ids)

    def estimate_tokens_per_row(self, words_per_row: float) -> float:
        """Estimate `count_input_tokens` per row, without loading the tokenizer."""
        return words_per_row * TOKENS_PER_WORD

    def estimate_tokens_from_fields(self, word_counts: Mapping[str, float]) -> float:
        """Estimate the tokens per row from each field's mean word count.

        Subclasses whose rows share fields override this method.
        """
        return self.estimate_tokens_per_row(sum(word_counts.values()))


@dataclass(frozen=True)
class SubwordTokens(SubwordFeature, TextFeature):
    """The `texts` and then the `categories` as one token sequence, with the model's separator between fields."""

    max_tokens: int
    categories: tuple[str, ...] = ()
    prefix: str | None = None
    context_tokens: int | None = None
    contexts: tuple[str, ...] = ()  # the texts that `context_tokens` truncates

    def get_field_names(self) -> tuple[str, ...]:
        return (*self.texts, *self.categories)

    def estimate_tokens_per_row(self, words_per_row: float) -> float:
        return min(super().estimate_tokens_per_row(words_per_row), self.max_tokens)

    def get_inputs(self, records: Records, get_rows: Callable[[Feature], Any]) -> tuple[pl.Series, ...]:
        texts = [records.join_texts(self.texts)] if records.fields.joined else map(records.get_column, self.texts)
        return (*texts, *(records.get_column(name).str.replace_all("_", " ") for name in self.categories))

    def fit_transform(self, *fields: pl.Series) -> tuple[State, Sequences]:
        state: State = {"prefix": get_default_prefix(self.encoder) if self.prefix is None else self.prefix}
        for index in map(self.texts.index, self.contexts):
            vocabulary_size = load_tokenizer(self.encoder).get_vocab_size()
            tokens = self._tokenize_unique_texts(fields[index].unique())
            state[f"context_{index}"] = np.bincount(tokens.ids, minlength=vocabulary_size)
        return state, self.transform(state, *fields)

    def transform(self, state: State, *fields: pl.Series) -> Sequences:
        prefix = state.get("prefix", "")  # runs of format 1 do not store a prefix
        tokens_by_field = [
            self._tokenize_unique_texts(fields[0], prefix),
            *map(self._tokenize_unique_texts, fields[1:]),
        ]
        special_tokens = get_special_tokens(self.encoder)
        delimiters = [[], *[special_tokens.separator_ids] * (len(fields) - 1), []]
        rows = self._join_fields(state, tokens_by_field, delimiters, self.max_tokens, self._encode_text(prefix))
        has_end_token = special_tokens.end_id != NO_TOKEN
        return rows.fill_empty_rows(special_tokens.end_id if has_end_token else [*special_tokens.separator_ids, 0][0])

    def _join_fields(
        self, state: State, fields: list[Sequences], delimiters: list[list[int]], max_length: int, prefix: list[int]
    ) -> Sequences:
        """Truncate the fields and interleave them with `delimiters`, which has one more entry than `fields`."""
        for index, field in enumerate(fields):
            if self.context_tokens and f"context_{index}" in state:
                kept_count = self.context_tokens + (0 if index else len(prefix))
                fields[index] = keep_rarest_tokens(field, state[f"context_{index}"], kept_count)
        delimiter_length = sum(map(len, delimiters))
        token_counts = np.column_stack([field.lengths for field in fields])
        lengths = compute_truncated_lengths(token_counts, max(max_length - delimiter_length, len(fields)))
        row_lengths = lengths.sum(axis=1) + delimiter_length
        rows = Sequences.from_lengths(np.empty(row_lengths.sum(), dtype=np.int32), row_lengths, fields[0].table)
        starts = rows.offsets[:-1]
        for index, delimiter in enumerate(delimiters):
            for token_id in delimiter:
                rows.ids[starts], starts = token_id, starts + 1
            if index < len(fields):
                rows.ids[concatenate_ranges(starts, lengths[:, index])] = (
                    fields[index].truncate_rows(lengths[:, index]).ids
                )
                starts = starts + lengths[:, index]
        return rows

    def _encode_text(self, text: str) -> list[int]:
        return list(tokenize_texts(self.encoder, [text]).ids)

    def _tokenize_unique_texts(self, texts: pl.Series, prefix: str = "") -> Sequences:
        """Tokenize each distinct text once."""
        unique_indices = texts.rank("dense").to_numpy().astype(np.int64) - 1
        return tokenize_texts(self.encoder, [prefix + text for text in texts.unique().sort()])[unique_indices]


@dataclass(frozen=True)
class PromptTokens(SubwordTokens):
    """A decoder's prompt: `prefix`, a `name: value` paragraph per field, and PROMPT_SUFFIX."""

    def estimate_tokens_per_row(self, words_per_row: float) -> float:
        return min(words_per_row * TOKENS_PER_WORD + 4 * (len(self.get_field_names()) + 1), self.max_tokens)

    def transform(self, state: State, *fields: pl.Series) -> Sequences:
        are_texts_joined = len(fields) < len(self.texts) + len(self.categories)
        names = (*(("text",) if are_texts_joined else self.texts), *self.categories)
        headings = [f"\n\n{name.replace('_', ' ')}:" for name in names]
        headings[0] = (state["prefix"] + headings[0]).lstrip()
        delimiters = [self._encode_text(text) for text in (*headings, PROMPT_SUFFIX)]
        max_length = clip_to_context_length(self.encoder, self.max_tokens)
        if (template_length := sum(map(len, delimiters))) + len(fields) > max_length:
            raise UsageError(
                f"The prefix and the field names take {template_length} of the prompt's {max_length} tokens. "
                "Raise max_tokens, or shorten prefix."
            )
        return self._join_fields(
            state, [self._tokenize_unique_texts(field, " ") for field in fields], delimiters, max_length, []
        )


def keep_rarest_tokens(rows: Sequences, token_frequencies: Array, max_length: int) -> Sequences:
    """Reduce each row to its `max_length` least frequent tokens, in their original order."""
    row_indices = np.repeat(np.arange(len(rows)), rows.lengths)
    rarity_order, lengths = np.lexsort((token_frequencies[rows.ids], row_indices)), np.minimum(rows.lengths, max_length)
    kept_indices = np.sort(rarity_order[concatenate_ranges(rows.offsets[:-1], lengths)])
    return Sequences.from_lengths(rows.ids[kept_indices], lengths, rows.table)


def compute_truncated_lengths(token_counts: Array, max_length: int | Array) -> Array:
    """Return token counts of shape (row_count, field_count) that sum to at most `max_length` per row.

    The longest fields are truncated first.
    """
    row_indices, field_count = np.arange(len(token_counts)), token_counts.shape[1]
    lengths, remaining = np.empty_like(token_counts), np.full(len(token_counts), max_length)
    for rank, field_indices in enumerate(np.argsort(token_counts, axis=1, kind="stable").T):
        cells = row_indices, field_indices
        lengths[cells] = np.minimum(token_counts[cells], remaining // (field_count - rank))
        remaining -= lengths[cells]
    return lengths
