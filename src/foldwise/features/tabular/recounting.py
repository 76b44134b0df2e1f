"""Updates fitted n-gram counts for a table whose vocabulary differs, such as a hidden test set with new prompts.

Fitting counts n-grams over the training and test rows, so the words of their topics have high counts. Without
recounting, the words of a new topic would have counts as low as those of misspellings.
"""

from collections.abc import Callable

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.tabular.count_tables import look_up_counts

MIN_SHIFTED_FRACTION = 0.01  # a table is recounted if over this fraction of its word occurrences is shifted
COUNT_MARGIN = 5  # a word is shifted if its count exceeds 2 * fitted count + COUNT_MARGIN


def build_sample_state(row_count: int, sample_row_count: int) -> State:
    """Return the state entries that `recount_shifted_table` needs."""
    return {"row_count": row_count, "sample_row_count": min(row_count, sample_row_count)}


def recount_shifted_table(
    state: State, records: Records, count_ngrams: Callable[[Records], dict[str, Array]], word_table: str
) -> State:
    """Return `state` with each count raised to the count in `records`, if the vocabulary of `records` is shifted.

    Args:
        count_ngrams: Returns count tables by their names in `state`.
        word_table: The name of the table of single words.
    """
    if "sample_row_count" not in state:  # runs of format 2 do not store this key
        return state
    sample_row_count = state["sample_row_count"] * min(len(records), state["row_count"]) // state["row_count"]
    if sample_row_count <= COUNT_MARGIN:
        return state
    tables = count_ngrams(records[sample_row_indices(len(records), sample_row_count)])
    keys, counts = tables[word_table]
    is_shifted = counts > 2 * look_up_counts(state[word_table], keys) + COUNT_MARGIN
    if counts[is_shifted].sum() <= MIN_SHIFTED_FRACTION * counts.sum():
        return state
    return state | {name: _merge_by_maximum(state[name], table) for name, table in tables.items()}


def _merge_by_maximum(first: Array, second: Array) -> Array:
    keys = np.union1d(first[0], second[0])
    counts = np.maximum(look_up_counts(first, keys, 0), look_up_counts(second, keys, 0))
    return np.stack([keys, counts.astype(np.uint64)])
