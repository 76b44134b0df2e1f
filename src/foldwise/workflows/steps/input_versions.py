"""For a blend: finds the inputs that an earlier run's model was trained on, after the adapter has been edited."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.data.competition import READER_FIELDS, Competition
from foldwise.data.dataset import Dataset, load_dataset
from foldwise.store.adapters import load_stored_competition
from foldwise.store.manifest import DataRecord, InputSource
from foldwise.store.matching import match_inputs
from foldwise.store.runs import Run
from foldwise.tasks.catalogue import serialize_task


@dataclass(frozen=True)
class InputVersion:
    source: InputSource
    data: DataRecord  # the stored record, with `train_key` and `test_key` updated for the current files
    dataset: Dataset | None  # the current files as the model reads them; None if the inputs cannot be reproduced
    is_same_test: bool  # whether the model's stored test predictions still apply


def resolve_input_version(run: Run, data: DataRecord, dataset: Dataset, directory: Path) -> InputVersion:
    """Return how to reproduce the inputs in `data`, which belongs to `run` or to one of its models.

    `dataset` is `directory` as the current adapter reads it, with the run's task.
    """
    for source, candidate in _iter_candidate_datasets(run, data, dataset, directory):
        if (match := match_inputs(data, candidate)).is_same_train:
            parsed = match.dataset if data.test_key else match.dataset.with_fields(data.fields, data.replacements)
            updated = replace(
                data,
                task=serialize_task(parsed.task),
                train_key=parsed.train_key,
                test_key=parsed.test_key,
                test_rows=parsed.test_row_count,
                fields=parsed.records.fields,
                has_read=candidate.competition.read is not None if data.has_read is None else data.has_read,
            )
            return InputVersion(source, updated, parsed, match.is_same_test)
    return InputVersion("unavailable", data, None, run.has_test_ids(dataset.test_ids))


def load_run_dataset(run: Run, dataset: Dataset) -> Dataset | None:
    """Return the files of `dataset` as the run's stored adapter reads them, or None if the inputs differ."""
    labelled = run.match_labels(dataset) if run.manifest.data.adapter else None
    if labelled is None or labelled.directory is None:
        return None
    return resolve_input_version(run, run.manifest.data, labelled, labelled.directory).dataset


def _iter_candidate_datasets(
    run: Run, data: DataRecord, dataset: Dataset, directory: Path
) -> Iterator[tuple[InputSource, Dataset]]:
    """Yield (source, dataset) in order of precedence.

    A stored adapter whose `READER_FIELDS` differ from the current adapter's comes first, even if both adapters return
    the same dataset.
    """
    current, stored = dataset.competition, None
    with suppress(FoldwiseError):
        stored = load_stored_competition(run, data) if data.adapter else None
    is_edited = stored is not None and _compute_reader_key(stored) != _compute_reader_key(current)
    if stored and is_edited:
        yield from _iter_stored_adapter_dataset(run, stored, directory)
    yield "run", dataset
    if stored and not is_edited and stored is not current:  # the reader key excludes imported modules' code
        yield from _iter_stored_adapter_dataset(run, stored, directory)
    if data.adapter is None and not data.has_read and current.read:
        yield from _iter_stored_adapter_dataset(run, replace(current, read=None), directory)


def _iter_stored_adapter_dataset(
    run: Run, competition: Competition, directory: Path
) -> Iterator[tuple[InputSource, Dataset]]:
    try:
        dataset = run.match_labels(load_dataset(competition, directory))
    except (UsageError, OSError):
        return
    if dataset:
        yield "stored_adapter", dataset


def _compute_reader_key(competition: Competition) -> str:
    return compute_fingerprint([getattr(competition, name) for name in READER_FIELDS])
