"""Which texts the presets' encoders read, and how those texts relate to each other."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.features.tokenized.subwords import TOKENS_PER_WORD
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.settings import Settings

CONTEXT_TOKEN_COUNT = 5  # the tokens kept from a repeated text, enough to distinguish its values
MAX_MEMORIZED_GROUP_COUNT = 20  # up to this `group_count`, a model memorizes prompts instead of generalizing
PROSE_TOKEN_COUNT = 50
MAX_TOKEN_COUNT = 2048
MIN_TARGETS_PER_ANCHOR = 8
MAX_ANCHOR_PAIR_TOKEN_COUNT = 24
BYTES_PER_TOKEN = 4.6


@dataclass(frozen=True)
class InputProfile:
    """The text fields that encoders read. Categories are left to the booster, as they are often opaque codes."""

    data: DataProfile
    token_counts: dict[str, float]  # the mean token count of each text field that encoders read

    @classmethod
    def from_profile(cls, data: DataProfile) -> Self:
        """Truncate each repeated text to `CONTEXT_TOKEN_COUNT` tokens.

        A repeated text that is not in `data.known_prompts` is excluded if `data.group_count` is at most
        `MAX_MEMORIZED_GROUP_COUNT`.
        """
        tokens_per_word = _estimate_tokens_per_word(data)
        token_counts = {name: tokens_per_word * word_count for name, word_count in data.word_counts.items()}
        for name in data.fields.repeated:
            if data.group_count and data.group_count <= MAX_MEMORIZED_GROUP_COUNT and name not in data.known_prompts:
                del token_counts[name]
            else:
                token_counts[name] = min(token_counts[name], CONTEXT_TOKEN_COUNT)
        return cls(data, token_counts)

    @property
    def settings(self) -> Settings:
        """The encoder settings `fields` and `context_tokens` that select the texts in `token_counts`."""
        readable_fields = {*self.data.fields.texts, *self.data.fields.categories}
        settings: Settings = {"fields": tuple(self.token_counts)} if readable_fields > self.token_counts.keys() else {}
        return settings | ({"context_tokens": CONTEXT_TOKEN_COUNT} if self._has_contexts else {})

    @property
    def _has_contexts(self) -> bool:
        return any(name in self.token_counts for name in self.data.fields.repeated)

    @property
    def is_pair(self) -> bool:
        """Whether there are two texts, neither repeated, whose mean token counts have a ratio below 3."""
        token_counts = sorted(self.token_counts.values())
        return len(token_counts) == 2 and token_counts[1] < 3 * token_counts[0] and not self._has_contexts

    @property
    def relates_texts(self) -> bool:
        """Whether the label depends mainly on the relation between texts.

        Multiple choice is excluded, because an option's style alone also predicts the label.
        """
        return (self.is_pair or self._has_contexts) and self.data.task.portfolio != "choice"

    @property
    def has_anchors(self) -> bool:
        """Whether rows are grouped text pairs that share their first text, the anchor.

        This requires at least `MIN_TARGETS_PER_ANCHOR` rows per anchor, and at most `MAX_ANCHOR_PAIR_TOKEN_COUNT`
        tokens per row, on average.
        """
        is_shared = self.data.rows_per_first_text >= MIN_TARGETS_PER_ANCHOR and self.data.group_count is not None
        return self.is_pair and is_shared and self.count_tokens() <= MAX_ANCHOR_PAIR_TOKEN_COUNT

    @property
    def is_graded_prose(self) -> bool:
        """Whether the task is regression on one text above `PROSE_TOKEN_COUNT` tokens.

        Such targets depend on style more than on meaning.
        """
        return self.data.is_regression and self.count_tokens() > PROSE_TOKEN_COUNT and len(self.token_counts) == 1

    def count_tokens(self, max_tokens: int = MAX_TOKEN_COUNT) -> float:
        """Return the mean tokens per row, with separators, after truncation to `max_tokens`."""
        return min(sum(self.token_counts.values()) + len(self.token_counts) - 1, max_tokens)


def _estimate_tokens_per_word(data: DataProfile) -> float:
    """Return the estimated subword tokens per word, which increases with the mean word length in `data.sample`."""
    if data.sample is None:
        return TOKENS_PER_WORD
    token_count = data.sample.str.len_bytes().to_numpy().mean() / BYTES_PER_TOKEN
    return float(np.clip(token_count / data.words_per_row, 1, 1.3))
