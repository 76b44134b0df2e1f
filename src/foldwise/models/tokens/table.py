"""The feature table of `TokenTrees`: one row per candidate, which is a pair of a token and a span type."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.tokens.attributes import FREQUENCY, IS_CAPITALIZED, IS_IN_PROMPT, SHAPE, WORD
from foldwise.models.tokens.context import TokenContexts

PADDING_MARGIN = -3
NEIGHBOR_DISCOUNT = 0.7
OFFSETS = (-1, 1, -2, 2, -3, 3)
WINDOW_RADII = (4, 15)


def compute_candidate_priorities(contexts: TokenContexts, margins: Array) -> Array:
    """Return priorities of shape (token_count, type_count), by which candidates are selected.

    A priority is the maximum of the token's margin and its neighbors' margins minus `NEIGHBOR_DISCOUNT`.
    """
    is_adjacent = (np.diff(contexts.indices) == 1) & (np.diff(contexts.rows) == 0)
    priorities, discounts = margins[:, :-1].copy(), np.where(is_adjacent, NEIGHBOR_DISCOUNT, np.inf)[:, None]
    priorities[1:] = np.maximum(priorities[1:], margins[:-1, :-1] - discounts)
    priorities[:-1] = np.maximum(priorities[:-1], margins[1:, :-1] - discounts)
    return priorities


def build_candidate_table(
    contexts: TokenContexts, margins: Array, rates: Array, selected: Array, types: Array
) -> Array:
    """Return a feature row for each pair of `contexts[selected]` and `types`. Column 0 is the pair's margin.

    `margins` has a row for each of `contexts`, and `rates` a label rate for each of `contexts.tokens`.
    """
    candidates, attributes = contexts[selected], contexts.tokens.table
    indices, row_starts, row_ends = candidates.indices, candidates.row_starts, candidates.row_ends
    starts, ends, type_margins = candidates.sentence_starts, candidates.sentence_ends, margins[:, :-1]
    ranks = np.repeat(
        np.arange(len(margins) + 1, dtype=np.int32), np.diff(contexts.indices, prepend=-1, append=len(rates))
    )
    sums = np.vstack([np.zeros(type_margins.shape[1]), np.cumsum(np.maximum(type_margins + 1, 0), 0, dtype=float)])

    def read_margins(outputs: Array | int, offset: int) -> Array:
        neighbors = (selected + offset).clip(0, len(margins) - 1)
        exists = (contexts.indices[neighbors] == indices + offset) & (contexts.rows[neighbors] == candidates.rows)
        return np.where(exists, margins[neighbors, outputs], PADDING_MARGIN)

    def sum_margins(first: Array, stop: Array) -> Array:
        first, stop = ranks[np.maximum(first, row_starts)], ranks[np.minimum(stop, row_ends)]
        return np.asarray(sums[stop, types] - sums[first, types])

    own, near = margins[selected, types], [read_margins(types, offset) for offset in OFFSETS]
    other_types = type_margins[selected]
    other_types[np.arange(len(types)), types] = PADDING_MARGIN
    is_first = np.diff(contexts.rows, prepend=-1) > 0
    row_maxima = np.maximum.reduceat(type_margins, np.flatnonzero(is_first))[np.cumsum(is_first)[selected] - 1, types]
    columns = [own, *near, np.minimum(*near[:2]), np.maximum(*near[:2]), other_types.max(axis=1), rates[indices]]
    columns += [row_maxima, own - row_maxima, types, indices - row_starts, row_ends - indices]
    columns += [indices - starts, ends - indices, sum_margins(starts, ends) / (ends - starts), *candidates.layouts.T]
    for radius in WINDOW_RADII:
        columns += [sum_margins(indices - radius, indices), sum_margins(indices + 1, indices + radius + 1)]
    for offset in (-1, 1, 0):
        terms = candidates.read_terms(indices + offset)
        columns += [read_margins(-1, offset), attributes[SHAPE][terms], attributes[FREQUENCY][terms]]
    columns += [attributes[SHAPE][terms] & IS_CAPITALIZED, candidates.read_column(IS_IN_PROMPT)]
    # A word tends to have one label throughout a passage.
    keys = (candidates.rows * margins.shape[1] + types) << 31 | attributes[WORD][terms]
    words = np.unique(keys, return_inverse=True)[1]
    word_maxima = np.full(len(words), PADDING_MARGIN, dtype=own.dtype)
    np.maximum.at(word_maxima, words, own)
    return np.array([*columns, word_maxima[words], np.bincount(words)[words]], dtype=np.float32).round(4).T
