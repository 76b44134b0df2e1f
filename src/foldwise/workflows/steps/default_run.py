"""Selects the run that a command uses when none is named."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from foldwise.core.errors import UsageError
from foldwise.core.options import Options
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.data.dataset import load_dataset
from foldwise.data.sources import exclude_corpus
from foldwise.store.history import find_last_submitted, require_runs, sort_by_last_use
from foldwise.store.runs import Run
from foldwise.workflows.steps.input_versions import load_run_dataset


@dataclass(frozen=True)
class SelectedRun:
    run: Run
    reason: str


def select_default_run(competition: Competition, options: Options) -> SelectedRun:
    """Return the last submitted run on the current data, or the latest such run if no run was submitted."""
    runs = _filter_by_dataset(competition, options, require_runs(competition, options.runs))
    if not runs:
        raise UsageError(
            f"No run of {competition.name} was made from this data and these labels. Train one, or name one with --run."
        )
    if submitted := find_last_submitted(runs):
        return SelectedRun(submitted, "the last one submitted")
    return SelectedRun(sort_by_last_use(runs)[-1], "the latest, as none was submitted")


def _filter_by_dataset(competition: Competition, options: Options, runs: list[Run]) -> list[Run]:
    """Return the `runs` that were trained on the current data.

    The dataset is loaded only if necessary, because loading is slow and the files may have moved.
    """
    runs = [run for run in runs if run.manifest.data.targets in (None, competition.target_columns)]
    runs_by_key = {run.manifest.data.train_key: run for run in runs}
    directory = resolve_data_directory(competition, options.data)
    is_edited = bool(runs) and _is_modified_since(directory, runs[-1])
    is_default_data = competition.home is not None and options.data is None and not is_edited
    if is_default_data and len(runs_by_key) <= 1:
        return runs
    try:
        dataset = load_dataset(exclude_corpus(competition), directory)
    except UsageError:
        if options.data is not None:
            raise
        return runs
    keys = {key for key, run in runs_by_key.items() if run.match_dataset(dataset, with_test=False)}
    keys = keys or {key for key, run in runs_by_key.items() if load_run_dataset(run, dataset)}
    matching = [run for run in runs if run.manifest.data.train_key in keys]
    # If the default directory is unmodified and matches no run, all runs were made with --data.
    return runs if is_default_data and not matching else matching


def _is_modified_since(directory: Path, run: Run) -> bool:
    created_time = datetime.fromisoformat(run.manifest.created).timestamp()
    return any(file.stat().st_mtime > created_time for file in (directory, *directory.glob("*")) if file.is_file())
