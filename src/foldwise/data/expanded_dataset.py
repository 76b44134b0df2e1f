"""Expands a dataset to one row per record.

This module is separate from `data.instances`, because the imports of that module are part of every fit's cache key.
"""

from dataclasses import replace

import numpy as np

from foldwise.data.dataset import Dataset
from foldwise.data.instances import CandidateMapping, RowMapping, expand_records


def expand_dataset(dataset: Dataset) -> tuple[Dataset, RowMapping]:
    """Return `dataset` with one row per record, and the mapping from the original rows to the records."""
    records, mapping = expand_records(dataset.task, dataset.records)
    if not isinstance(mapping, CandidateMapping):
        return dataset, mapping
    rows = mapping.instances.row_indices
    target = mapping.expand_target(dataset.target, np.arange(dataset.train_row_count))
    groups = None if dataset.groups is None else dataset.groups[rows]
    return replace(dataset, records=records, target=target, text_ids=dataset.text_ids[rows], groups=groups), mapping
