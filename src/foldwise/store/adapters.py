"""Stores copies of adapter code, so that a run reads new files with the code that read its training data."""

from dataclasses import replace
from pathlib import Path

from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.files import remove_path, write_atomically
from foldwise.data.adapter_source import AdapterSource
from foldwise.data.adapters import load_adapter
from foldwise.data.competition import Competition
from foldwise.store.manifest import DataRecord
from foldwise.store.runs import Run
from foldwise.store.store import Store


def save_adapter(store: Store, source: AdapterSource) -> None:
    """Write `source` under its key, unless the store has an intact copy."""
    directory = store.get_adapter_directory(source.key)
    if _read_source(directory) != source:
        remove_path(directory)
        with write_atomically(directory) as temporary_directory:
            for name, content in source.files.items():
                (temporary_directory / name).parent.mkdir(parents=True, exist_ok=True)
                (temporary_directory / name).write_bytes(content)


def load_adapter_source(run: Run, key: str) -> AdapterSource:
    directory = Store(run.directory.parent).get_adapter_directory(key)
    if (source := _read_source(directory)).key != key:
        raise FoldwiseError(f"{directory}, the adapter code of run {run.id}, is missing or damaged. Train again.")
    return source


def load_stored_competition(run: Run, data: DataRecord) -> Competition:
    """Return the competition as it was defined when `data` was recorded, or the current one if no code was stored."""
    current = run.competition
    if data.adapter is None:
        return replace(current, read=None) if data.has_read is False and current.read else current
    if current.source and current.source.key == data.adapter:
        return current
    load_adapter_source(run, data.adapter)
    directory = Store(run.directory.parent).get_adapter_directory(data.adapter)
    try:
        competitions = load_adapter(directory, current.home)
    except UsageError as error:
        raise FoldwiseError(f"The adapter code that run {run.id} stored no longer loads. {error}") from error
    return next(competition for competition in competitions if competition.name == run.manifest.competition)


def _read_source(directory: Path) -> AdapterSource:
    return AdapterSource(
        {file.relative_to(directory).as_posix(): file.read_bytes() for file in directory.rglob("*.py")}
    )
