"""Validates every `--out` path, and copies a run's submission to the output path."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from foldwise.core.checksums import StoredFile
from foldwise.core.errors import UsageError
from foldwise.core.files import copy_file, remove_path, write_atomically, write_text
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.options import Options
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.data.table_files import matches_table_name
from foldwise.store.history import get_store_root, list_runs, mark_submitted
from foldwise.store.runs import Run


@dataclass(frozen=True)
class OutputFile:
    """A validated output path."""

    path: Path
    checksum_path: Path | None = None  # a file with the checksum of `path`, if `path` could be mistaken for input data

    @contextmanager
    def replace_atomically(self) -> Iterator[Path]:
        """Yield a temporary path that replaces the output on success."""
        with write_atomically(self.path) as temporary_path:
            yield temporary_path
        if self.checksum_path:
            write_text(self.checksum_path, str(StoredFile.from_path(self.path)))

    def write_text(self, text: str) -> None:
        with self.replace_atomically() as temporary_path:
            temporary_path.write_bytes(text.encode())


def resolve_output_file(
    competition: Competition, options: Options, default: Path, inputs: Sequence[Path] = ()
) -> OutputFile:
    """Return `options.out`, or else `default`. Reject a path that is unwritable or would overwrite an input."""
    path = Path(options.out or default).expanduser()
    if path.is_dir() or str(options.out).endswith("/"):
        path /= default.name
    _require_writable(path)
    if any(_is_within_path(path, file) for file in competition.files):
        raise UsageError(f"{path} is the competition's own data. Choose another --out.")
    if options.out is None:
        return OutputFile(path)
    for directory in filter(None, (get_store_root(competition, options.runs), competition.home)):
        if _is_within_path(path, directory):
            raise UsageError(f"--out {path} would overwrite or add to foldwise's own files in {directory}.")
    inputs = [*inputs, *options.vector_paths, *options.extra_paths, *_list_run_input_files(competition, options)]
    if any(_is_within_path(path, file) for file in inputs):
        raise UsageError(f"--out {path} would overwrite the input. Choose another name.")

    is_in_data = _is_within_path(path, resolve_data_directory(competition, options.data))
    tables = filter(
        None, (competition.train, competition.test, competition.sample, competition.corpus, *competition.joins)
    )
    names = [*tables, (competition.qrels or {}).get("file") or []]
    is_named_as_data = any(matches_table_name(path, name) for name in names)
    if not (is_in_data or is_named_as_data):
        return OutputFile(path)
    checksum_path = get_store_root(competition, options.runs) / "outputs" / compute_fingerprint(str(path.resolve()))
    is_previous_output = (
        path.is_file()
        and checksum_path.is_file()
        and checksum_path.read_bytes() == str(StoredFile.from_path(path)).encode()
    )
    # Even a new train.csv would shadow the train.csv.zip in the same directory.
    if (is_in_data and is_named_as_data) or (path.exists() and not is_previous_output):
        raise UsageError(f"--out {path} would overwrite the competition's own data. Choose another name.")
    return OutputFile(path, checksum_path)


def _list_run_input_files(competition: Competition, options: Options) -> list[Path]:
    choices = (run.manifest.choices or {} for run in list_runs(competition, options.runs))
    return [Path(file) for entry in choices for file in (*entry.get("extra", ()), *entry.get("vectors", ()))]


def _is_within_path(path: Path, parent: Path) -> bool:
    """Return whether `path`, with or without following a final symbolic link, equals or is inside `parent`."""
    return any(item.is_relative_to(parent.resolve()) for item in (path.resolve(), path.parent.resolve() / path.name))


def _require_writable(path: Path) -> None:
    nearest = next(parent for parent in path.absolute().parents if parent.exists())
    if not nearest.is_dir():
        raise UsageError(f"Cannot write {path}: {nearest} is a file. Choose another --out.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error


def resolve_submission_file(competition: Competition, options: Options) -> OutputFile:
    return resolve_output_file(competition, options, Path("submissions", competition.name, "submission.csv"))


def publish_submission(run: Run, options: Options) -> Run:
    """Copy the run's submission to the output path and, without `options.out`, each model's submission too."""
    output = resolve_submission_file(run.competition, options)
    if options.out is None:
        directory = output.path.parent
        model_files = [f"models/{name}.csv" for name in run.manifest.models]
        for name in model_files:
            copy_file(run.get_file(name), directory / name)
        for stale in set(directory.glob("models/*.csv")) - {directory / name for name in model_files}:
            remove_path(stale)
    with output.replace_atomically() as temporary_path:
        temporary_path.write_bytes(run.get_file("submission.csv").read_bytes())
    mark_submitted(run)
    return replace(run, submission=output.path)
