"""Feature crosses of n-grams with a context such as the prompt, so that an n-gram has a weight per context."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tabular.count_tables import build_count_table, find_key_indices, hash_strings


@dataclass(frozen=True)
class CrossedNgrams(Feature):
    ngrams: Feature
    context: tuple[str, ...]  # the fields whose combined values form the context

    def get_field_names(self) -> tuple[str, ...]:
        return self.context

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.ngrams,)

    def fit_transform(self, records: Records, terms: TermMatrix) -> tuple[State, TermMatrix]:
        state = {"pairs": build_count_table(self._compute_entry_keys(records, terms.to_csr()))}
        return state, self.transform(state, records, terms)

    def transform(self, state: State, records: Records, terms: TermMatrix) -> TermMatrix:
        from scipy import sparse

        matrix = terms.to_csr()
        column_indices = find_key_indices(state["pairs"], self._compute_entry_keys(records, matrix))
        # An unknown (context, n-gram) pair is stored as a zero in column 0, which `eliminate_zeros` drops.
        entries = (np.where(column_indices >= 0, matrix.data, 0), np.maximum(column_indices, 0), matrix.indptr)
        crossed = sparse.csr_matrix(entries, shape=(len(records), state["pairs"].shape[1] + 1))
        crossed.eliminate_zeros()
        return TermMatrix.from_csr(crossed)

    def _compute_entry_keys(self, records: Records, matrix: Any) -> Array:
        contexts = np.repeat(hash_strings(records.join_texts(self.context)), np.diff(matrix.indptr))
        return contexts + matrix.indices.astype(np.uint64)
