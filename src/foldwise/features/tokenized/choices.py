"""A choice row's prompt and options as a cross-encoder's subword tokens. Inputs must be whole rows."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature
from foldwise.features.options import Layout, OptionLayout, count_turns
from foldwise.features.tokenized.phrases import SharedPassages
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import (
    TOKENS_PER_WORD,
    PromptTokens,
    compute_truncated_lengths,
    tokenize_texts,
)
from foldwise.pretrained.checkpoints import clip_to_context_length
from foldwise.tasks.choice.task import OPTION_FIELD, TURN_SEPARATOR

MAX_SEQUENCE_LENGTH = 510  # in tokens, of a prompt with several options, unless `max_tokens` is higher
MIN_TOKENS_PER_OPTION = 8


@dataclass(frozen=True)
class OptionsWithPrompt(SharedPassages):
    """The prompt and then several options as one sequence, in which each record marks its own option's tokens.

    The options are in the order of their hashes, so the sequence does not depend on their order in the row.
    """

    texts: tuple[str, ...]
    max_tokens: int  # the maximum length of the prompt plus one option
    options_per_sequence: int

    def get_field_names(self) -> tuple[str, ...]:
        return (*self.texts, *OptionLayout().get_field_names())

    def estimate_tokens_from_fields(self, word_counts: Mapping[str, float]) -> float:
        option_length = 1 + TOKENS_PER_WORD * word_counts[OPTION_FIELD]
        prompt_length = TOKENS_PER_WORD * (sum(word_counts.values()) - word_counts[OPTION_FIELD])
        lengths = np.rint([[prompt_length, option_length]]).astype(np.int64)
        prompt_length, option_length = compute_truncated_lengths(lengths, self.max_tokens)[0]
        length = prompt_length + self.options_per_sequence * option_length
        return float(min(length, max(self.max_tokens, MAX_SEQUENCE_LENGTH)) / self.options_per_sequence)

    def transform(self, state: State, records: Records) -> Sequences:
        layout = Layout.from_feature(OptionLayout().transform({}, records))
        max_length = clip_to_context_length(self.encoder, max(self.max_tokens, MAX_SEQUENCE_LENGTH))
        texts = build_cross_encoder_texts(records, self.texts)
        option_texts = texts.pop(OPTION_FIELD)
        order, sorted_indices = _sort_options(option_texts, layout)
        slots = layout.instances.positions % min(self.options_per_sequence, max_length // MIN_TOKENS_PER_OPTION)
        prompts = [tokenize_texts(self.encoder, text.gather(order[slots == 0]).to_list()) for text in texts.values()]
        options = tokenize_texts(self.encoder, option_texts.gather(order).to_list())
        options = options.fill_empty_rows(options.table[1])
        return self._join_segments(prompts, options, slots, max_length)[sorted_indices]

    def _join_segments(self, prompts: list[Sequences], options: Sequences, slots: Array, max_length: int) -> Sequences:
        """Return each option's sequence. `slots` are the options' indices in their sequences, one per prompt row."""
        sequence_indices, prompt_count = np.cumsum(slots == 0) - 1, len(prompts)
        option_lengths = np.zeros((sequence_indices[-1] + 1, slots.max() + 1), dtype=np.int64)
        option_lengths[sequence_indices, slots] = options.lengths
        lengths = np.column_stack([*(prompt.lengths for prompt in prompts), option_lengths.max(axis=1)])
        lengths = compute_truncated_lengths(lengths, max(self.max_tokens - prompt_count, prompt_count + 1))
        lengths = np.hstack([lengths[:, :-1], np.minimum(option_lengths, lengths[:, -1:])])
        separator_counts = prompt_count + np.bincount(sequence_indices) - 1
        lengths = compute_truncated_lengths(lengths, max_length - separator_counts)

        totals, starts = lengths.sum(axis=1) + separator_counts, np.cumsum(lengths + 1, axis=1) - lengths - 1
        shared = Sequences.from_lengths(np.full(totals.sum(), options.table[1], np.int32), totals, options.table)
        for prompt, prompt_starts, prompt_lengths in zip(prompts, starts.T, lengths.T, strict=False):
            tokens = concatenate_ranges(shared.offsets[:-1] + prompt_starts, prompt_lengths)
            shared.ids[tokens] = prompt.truncate_rows(prompt_lengths).ids
        starts, lengths = (matrix[sequence_indices, prompt_count + slots] for matrix in (starts, lengths))
        option_ids = options.truncate_rows(lengths).ids
        shared.ids[concatenate_ranges(shared.offsets[sequence_indices] + starts, lengths)] = option_ids
        marked = shared[sequence_indices]
        marked.ids[concatenate_ranges(marked.offsets[:-1] + starts, lengths)] = ~option_ids
        return marked


@dataclass(frozen=True)
class OptionPromptTokens(PromptTokens):
    """A decoder's prompt with one option."""

    def get_field_names(self) -> tuple[str, ...]:
        return (*super().get_field_names(), *OptionLayout().get_field_names())

    def get_inputs(self, records: Records, get_rows: Callable[[Feature], Any]) -> tuple[pl.Series, ...]:
        categories = super().get_inputs(records, get_rows)[len(self.texts) :]
        return (*build_cross_encoder_texts(records, self.texts).values(), *categories)


def build_cross_encoder_texts(records: Records, names: tuple[str, ...]) -> dict[str, pl.Series]:
    """Return the texts in `names`, with conversations in the order of their turns, and a word for each tie class.

    If a prompt has as many turns as each option, each prompt turn after the first is moved before its answer.
    """
    texts = {name: records.get_column(name) for name in names}
    layout = Layout.from_feature(OptionLayout().transform({}, records))
    for name in (name for name in reversed(names) if name != OPTION_FIELD):
        prompt_counts, option_counts = (count_turns(texts[field]) for field in (name, OPTION_FIELD))
        is_answered = (prompt_counts == option_counts) | layout.is_tie
        is_answered = layout.instances.broadcast_row_totals(np.minimum, is_answered)
        if not len(rows := np.flatnonzero(is_answered & (prompt_counts > 1))):
            continue
        prompts, options = (texts[field].gather(rows).str.split(TURN_SEPARATOR) for field in (name, OPTION_FIELD))
        conversations = [
            "\n\n".join([turn for pair in zip(*turns, strict=False) for turn in pair][1:])
            for turns in zip(prompts.to_list(), options.to_list(), strict=True)
        ]
        texts[name] = texts[name].clone().scatter(rows, prompts.list.first())
        texts[OPTION_FIELD] = texts[OPTION_FIELD].clone().scatter(rows, conversations)
    tie_texts = pl.Series([" ".join(["tie"] * index) for index in range(layout.tie_classes.max() + 1)])
    texts[OPTION_FIELD] = texts[OPTION_FIELD] + tie_texts.gather(layout.tie_classes)
    return {name: text.str.replace_all(TURN_SEPARATOR, "\n", literal=True) for name, text in texts.items()}


def _sort_options(texts: pl.Series, layout: Layout) -> tuple[Array, Array]:
    """Return the order of each row's instances by hash, with ties last, and each instance's index in that order.

    Equal options get the same index, and therefore the same score.
    """
    hashes = np.array([zlib.crc32(text.encode()) for text in texts])
    keys = layout.instances.row_indices << 40 | layout.tie_classes << 32 | hashes
    order = np.argsort(keys)
    return order, np.searchsorted(keys[order], keys)
