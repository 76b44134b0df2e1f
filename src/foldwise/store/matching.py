"""Compares a dataset with the rows, labels and inputs that a run was made from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from foldwise.core.errors import UsageError
from foldwise.data.dataset import Dataset
from foldwise.store.manifest import DataRecord
from foldwise.store.migrations import compute_format_1_keys
from foldwise.store.padded_spans import compute_stored_train_key


@dataclass(frozen=True)
class InputMatch:
    dataset: Dataset  # parsed with the run's fields, if `is_same_train`
    is_same_train: bool = False  # whether the training rows' inputs and labels match the run's
    is_same_test: bool = False


def match_inputs(data: DataRecord, dataset: Dataset) -> InputMatch:
    """Parse `dataset` with `data.fields` and `data.replacements`, and compare the result with the keys in `data`.

    `dataset` must have the run's task.
    """
    if data.train_rows != dataset.train_row_count:
        return InputMatch(dataset)
    if data.test_key is None:
        is_same = data.train_key in compute_format_1_keys(dataset, data)
        return InputMatch(dataset, is_same, is_same)
    is_same_test = False
    for parsed in _iter_parsed_datasets(data, dataset):
        is_same_test |= parsed.test_key == data.test_key
        if compute_stored_train_key(parsed, data.task) == data.train_key:
            return InputMatch(parsed, True, parsed.test_key == data.test_key)
    return InputMatch(dataset, False, is_same_test)


def _iter_parsed_datasets(data: DataRecord, dataset: Dataset) -> Iterator[Dataset]:
    """Yield `dataset` parsed with `data.fields`, and for a `parser_version` below 3 also with the adapter's fields.

    Run format 2 stored only the fields that its models read.
    """
    candidates = [data.fields]
    if data.fields.parser_version < 3:
        names = dataset.competition.fields
        declared = replace(data.fields, texts=names.texts, numbers=names.numbers, categories=names.categories)
        candidates.append(replace(declared, dates=names.dates, passage=dataset.records.fields.passage))
    for fields in candidates:
        try:
            if fields.texts:
                yield dataset.with_fields(fields, data.replacements)
        except UsageError:  # a column is missing
            continue
