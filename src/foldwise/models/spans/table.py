"""The feature table of `SpanTrees`: one row per token, with features of the token, its neighbors and its position."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.spans.tokens import (
    IS_IN_PROMPT,
    NUMERIC_COLUMNS,
    get_token_positions,
    get_token_rows,
    shift_within_rows,
)
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.spans.target_encoding import ANSWER_WEIGHT, WITH_NEXT, WITH_PREVIOUS, WORD_ONLY

PADDING_VALUE = -1  # the value of a neighbor beyond the passage's ends
CONTEXT_RADII = (3, 10)  # the token counts on each side within which prompt words are counted


def build_token_table(passages: Sequences, rates: Array) -> Array:
    positions, lengths = get_token_positions(passages), np.repeat(passages.lengths, passages.lengths)
    attributes, word_weights = passages.ids[:, NUMERIC_COLUMNS], rates[:, WORD_ONLY, ANSWER_WEIGHT]
    token_features = np.column_stack([attributes, word_weights]).astype(np.float32)
    columns = [
        rates.reshape(len(rates), -1),
        attributes,
        *(shift_within_rows(passages, token_features, step, PADDING_VALUE) for step in (-1, 1)),
        *(shift_within_rows(passages, word_weights, step, PADDING_VALUE) for step in (-3, -2, 2, 3)),
        *(_count_nearby_prompt_words(passages, direction, radius) for direction in (-1, 1) for radius in CONTEXT_RADII),
        *_compute_peak_features(passages, rates[:, [WORD_ONLY, WITH_PREVIOUS, WITH_NEXT], ANSWER_WEIGHT].max(axis=1)),
        positions,
        lengths - positions,
        lengths,
    ]
    return np.column_stack(columns).astype(np.float32)


def _count_nearby_prompt_words(passages: Sequences, direction: int, radius: int) -> Array:
    is_in_prompt = passages.ids[:, IS_IN_PROMPT]
    return np.asarray(sum(shift_within_rows(passages, is_in_prompt, direction * step) for step in range(1, radius + 1)))


def _compute_peak_features(passages: Sequences, weights: Array) -> list[Array]:
    """Return five arrays with a value per token, which relate `weights` to the maximum in the token's row.

    The arrays are the row maximum, the weight minus that maximum, the maxima before and after the token, and the
    token's offset from the position of the row maximum.
    """
    row_indices, positions = get_token_rows(passages), get_token_positions(passages)
    # `weights` are below 1, so adding the row index restarts the running maximum in each row.
    prefix_maxima = np.maximum.accumulate(weights + row_indices) - row_indices
    suffix_maxima = np.maximum.accumulate((weights - row_indices)[::-1])[::-1] + row_indices
    row_maxima = np.maximum(prefix_maxima, suffix_maxima)
    is_peak = weights >= row_maxima - 1e-6
    peak_positions = np.zeros(len(passages), dtype=np.int64)
    peak_positions[row_indices[is_peak]] = positions[is_peak]
    maxima_before, maxima_after = (
        shift_within_rows(passages, prefix_maxima, -1),
        shift_within_rows(passages, suffix_maxima, 1),
    )
    return [row_maxima, weights - row_maxima, maxima_before, maxima_after, positions - peak_positions[row_indices]]
