"""Rows that are phrases of a longer row, each as that passage's subword tokens with the phrase marked."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.state import State
from foldwise.features.base import TextFeature
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import SubwordFeature, tokenize_texts
from foldwise.pretrained.checkpoints import clip_to_context_length
from foldwise.pretrained.tokenization import load_tokenizer

# The number of recent passages searched for a phrase. It exceeds 1 so that an unmatched row keeps earlier passages.
RECENT_PASSAGE_COUNT = 4


@dataclass(frozen=True)
class SharedPassages(SubwordFeature):
    """Encodes each row as a passage in which the row's tokens are stored as `~id` and context tokens as `id`."""

    def count_input_tokens(self, rows: Sequences) -> int:
        return len(deduplicate_passages(rows)[0].ids)


@dataclass(frozen=True)
class PhrasesInPassages(SharedPassages, TextFeature):
    max_tokens: int

    def estimate_tokens_per_row(self, words_per_row: float) -> float:
        return 1.5  # a parse tree has about as many phrases as its sentence has tokens

    def transform(self, state: State, texts: pl.Series) -> Sequences:
        phrases = texts.to_list()
        locations = np.array(list(find_passages(phrases)))
        rows, passage_indices = np.unique(locations[:, 0], return_inverse=True)
        passages = [phrases[row] for row in rows]
        encoded = load_tokenizer(self.encoder).encode_batch(passages, add_special_tokens=False)
        characters = [np.array(passage.offsets or [(0, 1)]) for passage in encoded]
        phrase_ranges = zip(passage_indices, locations[:, 1], map(len, phrases), strict=True)
        first, stop = np.array(
            [_find_covering_tokens(characters[index], start, start + size) for index, start, size in phrase_ranges]
        ).T

        tokens = tokenize_texts(self.encoder, passages)
        tokens = tokens.fill_empty_rows(tokens.table[1])
        max_length = clip_to_context_length(self.encoder, self.max_tokens)
        # A passage is split into windows of `max_length` tokens. A phrase that crosses a boundary starts a new window.
        window_starts = first - first % max_length
        window_starts = np.where(stop - window_starts > max_length, first, window_starts)
        lengths = np.minimum(tokens.lengths[passage_indices] - window_starts, max_length)
        ids = tokens.ids[concatenate_ranges(tokens.offsets[passage_indices] + window_starts, lengths)]
        result = Sequences.from_lengths(ids, lengths, tokens.table)
        phrase_tokens = concatenate_ranges(
            result.offsets[:-1] + first - window_starts, np.minimum(stop - first, max_length)
        )
        result.ids[phrase_tokens] = ~result.ids[phrase_tokens]
        return result


def find_passages(texts: list[str]) -> Iterator[tuple[int, int]]:
    """For each text, yield the index of a recent row that contains the text, and the character offset in that row.

    A text that no recent row contains yields its own row index and the offset 0.
    """
    recent = deque[tuple[int, str]](maxlen=RECENT_PASSAGE_COUNT)
    for row, text in enumerate(texts):
        lower = text.lower() if len(text.lower()) == len(text) else text
        container = next(
            ((previous_row, passage) for previous_row, passage in recent if lower.strip() and lower in passage), None
        )
        if container is None:
            recent.appendleft((row, lower))
            yield row, 0
        else:
            word_offset = f" {container[1]} ".find(f" {lower} ")
            yield container[0], word_offset if word_offset >= 0 else container[1].find(lower)


def _find_covering_tokens(characters: Array, start: int, stop: int) -> tuple[int, int]:
    """Return the non-empty token range that covers the characters from `start` to `stop`."""
    first = min(int(np.searchsorted(characters[:, 1], start, side="right")), len(characters) - 1)
    return first, max(int(np.searchsorted(characters[:, 0], stop)), first + 1)


def deduplicate_passages(rows: Sequences) -> tuple[Sequences, Array]:
    """Return the unique passages, and each row's index into the unique passages."""
    return Sequences(np.where(rows.ids < 0, ~rows.ids, rows.ids), rows.offsets, rows.table).deduplicate_rows()
