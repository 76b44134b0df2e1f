"""Target encoding of tokens: how often a word starts, ends or is inside an answer, given the prompt."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.key_index import HASH_MULTIPLIER
from foldwise.core.state import State
from foldwise.features.spans.tokens import PROMPT, WORD, shift_within_rows
from foldwise.features.tabular.count_tables import find_key_indices
from foldwise.features.tokenized.sequences import Sequences

INNER_FOLD_COUNT = 4
SMOOTHING = 4  # the pseudo-count of the global mean in each rate
# Rates have shape (token_count, key type, outcome), with these indices.
PROMPT_ONLY, WORD_ONLY, WITH_PREVIOUS, WITH_NEXT = range(4)
STARTS, ENDS, ANSWER_WEIGHT = range(3)


def build_rate_keys(passages: Sequences) -> Array:
    """Return hashes of shape (token_count, key_type_count). Every key includes the prompt."""
    word, prompt = passages.ids[:, WORD].view(np.uint64), passages.ids[:, PROMPT].view(np.uint64)
    word_key = prompt * HASH_MULTIPLIER + word
    previous, following = shift_within_rows(passages, word, -1), shift_within_rows(passages, word, 1)
    return np.column_stack(
        [prompt, word_key, word_key * HASH_MULTIPLIER + previous, word_key * HASH_MULTIPLIER - following]
    )


def fit_rates(keys: Array, outcomes: Array) -> State:
    """Return, per key type, the repeated `keys` and their smoothed rates. The last rate row is the global mean."""
    state: State = {}
    mean = outcomes.mean(axis=0)
    for key_type, type_keys in enumerate(keys.T):
        unique_keys, key_indices, counts = np.unique(type_keys, return_inverse=True, return_counts=True)
        sums = np.column_stack([np.bincount(key_indices, outcome) for outcome in outcomes.T])
        rates = (sums + SMOOTHING * mean) / (counts[:, None] + SMOOTHING)
        is_repeated = counts > 1
        state[f"keys_{key_type}"] = unique_keys[None, is_repeated]
        state[f"rates_{key_type}"] = np.vstack([rates[is_repeated], mean], dtype=np.float32)
    return state


def look_up_rates(state: State, keys: Array) -> Array:
    """Return rates of shape (token_count, key_type_count, outcome_count). An unknown key gets the global mean."""
    by_type = [
        state[f"rates_{key_type}"][find_key_indices(state[f"keys_{key_type}"], type_keys)]
        for key_type, type_keys in enumerate(keys.T)
    ]
    return np.stack(by_type, axis=1)


def compute_out_of_fold_rates(keys: Array, outcomes: Array, row_indices: Array) -> Array:
    """Return each token's rates from the other inner folds, so that its own row's label does not leak."""
    rates = np.empty((*keys.shape, outcomes.shape[1]), dtype=np.float32)
    for fold in range(INNER_FOLD_COUNT):
        is_validation = row_indices % INNER_FOLD_COUNT == fold
        rates[is_validation] = look_up_rates(
            fit_rates(keys[~is_validation], outcomes[~is_validation]), keys[is_validation]
        )
    return rates
