"""Checks at build time which files and modules the `read` functions of a run require on Kaggle."""

import inspect
import tempfile
from contextlib import chdir
from pathlib import Path

from foldwise.core.errors import UsageError
from foldwise.core.user_code import describe_exception, is_user_file
from foldwise.data.adapter_source import execute_adapter
from foldwise.data.competition import Competition
from foldwise.data.sources import read_tables
from foldwise.data.staging import stage_without_training_rows
from foldwise.store.adapters import load_stored_competition
from foldwise.store.manifest import DataRecord
from foldwise.store.runs import Run
from foldwise.store.store import Store


def list_read_versions(run: Run) -> list[DataRecord]:
    """Return a record for each version of the adapter that the run predicts with and that has a `read` function."""
    models = run.manifest.models.values()
    records = [run.manifest.data, *(m.data for m in models if m.data and m.input_source == "stored_adapter")]
    return [
        data for data in {data.adapter: data for data in records}.values() if load_stored_competition(run, data).read
    ]


def require_self_contained_read(run: Run, data: DataRecord, directory: Path) -> None:
    """Raise UsageError if the stored adapter needs a file or a module that the kernel does not have."""
    if data.adapter is None:
        return
    code_directory = Store(run.directory.parent).get_adapter_directory(data.adapter)
    directory = directory.resolve()
    with tempfile.TemporaryDirectory() as name, chdir(name):
        try:
            namespace, _ = execute_adapter(code_directory, Path(name))
            competitions = (value for value in namespace.values() if isinstance(value, Competition))
            read_tables(next(c for c in competitions if c.name == run.manifest.competition), directory, False)
        except Exception as error:
            raise UsageError(
                f"The adapter of run {run.id} fails with only its Python files and {directory}, which is all that a "
                f"kernel has: {describe_exception(error)}. Move the values that it reads into a Python file beside it."
            ) from error
    for value in namespace.values():
        file = (
            value.__code__.co_filename
            if inspect.isfunction(value)
            else inspect.ismodule(value) and vars(value).get("__file__")
        )
        if file and is_user_file(file) and not any(Path(file).is_relative_to(root) for root in (code_directory, name)):
            raise UsageError(
                f"The adapter of run {run.id} imports {file}, which a kernel lacks. Move it beside the adapter."
            )


def needs_training_file(run: Run, data: DataRecord, directory: Path) -> bool:
    """Return whether `read` fails, or returns other test rows, once the test file replaces the training file."""
    competition = load_stored_competition(run, data)
    try:
        expected = read_tables(competition, directory, needs_test=True)["test"]
        with stage_without_training_rows(competition, directory) as staged:
            return not read_tables(competition, staged, needs_test=True)["test"].frame.equals(expected.frame)
    except Exception:  # the user's `read` can raise any exception
        return True
