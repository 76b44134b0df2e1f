"""Selected tokens, with their positions among the lines and sentences of their rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokens.attributes import ENDS_SENTENCE, SHAPE, STARTS_LINE, TERM


@dataclass(frozen=True)
class TokenContexts:
    """The arrays have an entry per selected token. Starts and exclusive ends index `tokens.ids`, as `indices` does."""

    tokens: Sequences
    indices: Array
    rows: Array
    row_starts: Array
    row_ends: Array
    sentence_starts: Array
    sentence_ends: Array
    layouts: Array  # three counts: the earlier lines, the later lines, and the earlier sentences of the same line

    @classmethod
    def from_indices(cls, tokens: Sequences, indices: Array) -> Self:
        """Return the contexts of the tokens at `indices`, which must be ascending."""
        shapes = tokens.table[SHAPE].astype(np.uint8).take(tokens.ids[:, TERM])
        offsets, starts_line = tokens.offsets, np.append(shapes & STARTS_LINE > 0, True)
        starts_line[offsets] = True
        lines = np.flatnonzero(starts_line)
        sentences = np.flatnonzero(starts_line | np.append(True, shapes & ENDS_SENTENCE > 0))
        row, line, sentence = (np.searchsorted(edges, indices, "right") - 1 for edges in (offsets, lines, sentences))
        first_lines, first_sentences = np.searchsorted(lines, offsets), np.searchsorted(sentences, lines)
        layouts = [line - first_lines[row], first_lines[row + 1] - line - 1, sentence - first_sentences[line]]
        bounds = (offsets[row], offsets[row + 1], sentences[sentence], sentences[sentence + 1])
        return cls(tokens, indices, row, *bounds, np.column_stack(layouts))

    def __getitem__(self, selection: Array) -> Self:
        arrays = {name: value[selection] for name, value in vars(self).items() if name != "tokens"}
        return replace(self, **arrays)

    def read_terms(self, indices: Array) -> Array:
        """Return the term at each of `indices`, one per selected token, or -1 for an index outside the token's row."""
        terms = self.tokens.ids.ravel().take(indices * self.tokens.ids.shape[1] + TERM, mode="clip")
        return np.where((indices >= self.row_starts) & (indices < self.row_ends), terms, np.intp(-1))

    def read_column(self, column: int) -> Array:
        return np.asarray(self.tokens.ids[self.indices, column])
