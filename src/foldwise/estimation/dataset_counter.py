"""Counts a data set's unique rows and subword tokens, and caches the results."""

from contextlib import suppress

import numpy as np

from foldwise.data.dataset import Dataset
from foldwise.features.tokenized.subwords import SubwordFeature
from foldwise.pretrained.checkpoints import is_cached

SAMPLE_WORD_COUNT = 15_000
SAMPLE_BLOCK_COUNT = 10


class DatasetCounter:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._token_counts: dict[SubwordFeature, float | None] = {}
        self._unique_row_counts: dict[tuple[str, ...], int] = {}

    def count_unique_rows(self, field_names: tuple[str, ...]) -> int:
        if field_names not in self._unique_row_counts:
            self._unique_row_counts[field_names] = self.dataset.records.select(field_names).frame.n_unique()
        return self._unique_row_counts[field_names]

    def count_tokens_per_row(self, feature: SubwordFeature) -> float | None:
        """Return the mean token count per sampled row, or None if the tokenizer is not cached or fails to load."""
        if feature not in self._token_counts and is_cached(feature.encoder):
            self._token_counts[feature] = None
            with suppress(Exception):  # a tokenizer error during estimation must not abort the run
                self._token_counts[feature] = self._count_sample_tokens(feature)
        return self._token_counts.get(feature)

    def _count_sample_tokens(self, feature: SubwordFeature) -> float:
        """Return the mean token count per row. The sample is blocks of adjacent rows, which can share a passage."""
        records = self.dataset.records
        block_size = max(2, int(SAMPLE_WORD_COUNT / SAMPLE_BLOCK_COUNT / max(self.dataset.words_per_row, 1)))
        parts = np.array_split(feature.get_row_order(records), SAMPLE_BLOCK_COUNT)
        sample = records[np.concatenate([part[max(len(part) - block_size, 0) // 2 :][:block_size] for part in parts])]
        _, rows = feature.fit_transform(*feature.get_inputs(sample, lambda _: None))
        return feature.count_input_tokens(rows) / len(sample)
