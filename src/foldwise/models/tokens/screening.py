"""A stem lookup that excludes tokens with a low label rate, before the SVMs and trees run."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokens.attributes import FREQUENCY, PROMPT, SHAPE, STEM, TERM

HASH_BIT_COUNT = 22
SHAPE_BIT_COUNT, MAX_FREQUENCY = 8, 7
MIN_TOKEN_COUNT = 25_000
NEIGHBOR_DISCOUNT = 0.2
NEIGHBOR_DISTANCE = 2


def fit_screen(tokens: Sequences, is_labelled: Array, folds: Array, tokens_per_label: float) -> tuple[State, Array]:
    """Return the state, and each token's out-of-fold label rate. `folds` holds each token's fold.

    A token's rate is the maximum of the label rates of its (stem, prompt) pair and of its shape.
    The screen keeps `tokens_per_label` tokens for each labelled one.
    """
    keys, shapes = _hash_stems(tokens), _classify_shapes(tokens)
    known, fold_count = np.unique(keys[is_labelled]), int(folds.max(initial=0)) + 1
    cells, size = find_hash_indices(keys, known) * fold_count + folds, (len(known) + 1) * fold_count
    counts = np.array([np.bincount(part, minlength=size) for part in (cells[is_labelled], cells)], dtype=np.float32)
    totals = counts.reshape(2, -1, fold_count).sum(axis=2)
    others = np.repeat(totals, fold_count, axis=1) - counts
    rates = (others[0] / (others[1] + 1))[cells]
    is_new, size = rates == 0, (MAX_FREQUENCY + 1) << SHAPE_BIT_COUNT
    labelled_counts, shape_counts = (
        np.bincount(shapes[mask], minlength=size) for mask in (is_new & is_labelled, is_new)
    )
    shape_rates = ((labelled_counts + 0.1) / (shape_counts + 10)).astype(np.float32)
    rates = np.maximum(rates, shape_rates[shapes])
    excluded_count = len(rates) - max(MIN_TOKEN_COUNT, int(tokens_per_label * is_labelled.sum()))
    cutoff = np.sort(_propagate_rates_to_neighbors(tokens, rates))[excluded_count] if excluded_count > 0 else 0
    state = {"stems": known, "stem_rates": totals[0] / (totals[1] + 1), "shape_rates": shape_rates}
    return state | {"min_rate": float(cutoff)}, rates


def look_up_rates(state: State, tokens: Sequences) -> Array:
    stem_rates = state["stem_rates"][find_hash_indices(_hash_stems(tokens), state["stems"])]
    return np.asarray(np.maximum(stem_rates, state["shape_rates"][_classify_shapes(tokens)]))


def screen_tokens(state: State, tokens: Sequences, rates: Array) -> Array:
    """Return the indices of the tokens whose rate, after propagation to neighbors, is at least `state["min_rate"]`."""
    return np.flatnonzero(_propagate_rates_to_neighbors(tokens, rates) >= state["min_rate"])


def find_hash_indices(hashes: Array, known_hashes: Array) -> Array:
    """Return each hash's index in `known_hashes`, or `len(known_hashes)` if it is absent."""
    indices = np.full(1 << HASH_BIT_COUNT, len(known_hashes), dtype=np.int32)
    indices[known_hashes] = np.arange(len(known_hashes))
    return np.asarray(indices.take(hashes))


def _hash_stems(tokens: Sequences) -> Array:
    keys = tokens.table[STEM].take(tokens.ids[:, TERM]) + tokens.ids[:, PROMPT].clip(0)
    return np.asarray(keys & (1 << HASH_BIT_COUNT) - 1)


def _classify_shapes(tokens: Sequences) -> Array:
    classes = tokens.table[FREQUENCY].clip(max=MAX_FREQUENCY) << SHAPE_BIT_COUNT | tokens.table[SHAPE]
    return np.asarray(classes.take(tokens.ids[:, TERM]))


def _propagate_rates_to_neighbors(tokens: Sequences, rates: Array) -> Array:
    """Raise each token's rate to the discounted rates of neighbors in its row, up to `NEIGHBOR_DISTANCE` away."""
    discounts = np.full(len(rates) + 1, NEIGHBOR_DISCOUNT, dtype=np.float32)
    discounts[tokens.offsets] = 0
    for _ in range(NEIGHBOR_DISTANCE):
        left, right, rates = rates[:-1] * discounts[1:-1], rates[1:] * discounts[1:-1], rates.copy()
        np.maximum(rates[1:], left, out=rates[1:])
        np.maximum(rates[:-1], right, out=rates[:-1])
    return rates
