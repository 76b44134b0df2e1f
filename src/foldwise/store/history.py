"""Lists and finds a store's runs, and records which run was used or submitted last."""

import json
import logging
from pathlib import Path

from foldwise.core.errors import UsageError, build_unknown_name_error
from foldwise.core.files import write_json
from foldwise.data.competition import Competition
from foldwise.store.names import load_run_ids_by_name
from foldwise.store.runs import DamagedRunError, Run
from foldwise.store.timestamps import read_timestamp, write_timestamp

log = logging.getLogger("foldwise")


def get_store_root(competition: Competition, runs: str | Path) -> Path:
    return Path(runs).expanduser().resolve() / competition.name


def list_run_directories(competition: Competition, runs: str | Path) -> list[Path]:
    return sorted(filter(Path.is_dir, get_store_root(competition, runs).glob("[0-9]*")))


def list_runs(competition: Competition, runs: str | Path) -> list[Run]:
    """Return the readable runs, oldest first."""
    opened = []
    for directory in list_run_directories(competition, runs):
        try:
            opened.append(Run.open(directory, competition))
        except DamagedRunError as error:
            log.warning("Skipping a run: %s", error)
    return sorted(opened, key=lambda run: run.manifest.created)


def require_runs(competition: Competition, runs: str | Path) -> list[Run]:
    if opened := list_runs(competition, runs):
        return opened
    raise UsageError(
        f"{get_store_root(competition, runs)} holds no run yet. Run `foldwise cv {competition.name}` first."
    )


def find_run(competition: Competition, runs: str | Path, name: str | Run = "latest") -> Run:
    """Find a run by name, id, id prefix or id suffix. `latest` is the run that the last command returned."""
    if isinstance(name, Run):
        return name
    known_runs = require_runs(competition, runs)
    if name == "latest":
        return sort_by_last_use(known_runs)[-1]
    by_id = {run.id: run for run in known_runs}
    return by_id[resolve_run_id(name, list(by_id), get_store_root(competition, runs))]


def resolve_run_id(name: str, ids: list[str], root: Path) -> str:
    ids_by_name = load_run_ids_by_name(root)
    name = name if name in ids else ids_by_name.get(name, name)
    matches = [name] if name in ids else [run_id for run_id in ids if run_id.startswith(name) or run_id.endswith(name)]
    if len(matches) != 1:
        raise build_unknown_name_error("run", name, matches or [*ids_by_name, *ids])
    return matches[0]


def mark_latest(run: Run) -> None:
    write_json(run.directory.parent / "latest.json", run.id)


def sort_by_last_use(runs: list[Run]) -> list[Run]:
    """Return `runs` with the run in latest.json, which the last command returned, moved to the end."""
    latest_id = _read_optional_file(runs[0].directory.parent / "latest.json").decode(errors="replace") if runs else ""
    return sorted(runs, key=lambda run: json.dumps(run.id) in latest_id)  # the sort is stable


def mark_submitted(run: Run) -> None:
    write_timestamp(run.directory.parent / "submitted" / run.id)


def get_last_submit_time(root: Path) -> int:
    return max(map(read_timestamp, root.glob("submitted/[0-9]*")), default=0)


def find_last_submitted(runs: list[Run]) -> Run | None:
    times = {run.id: read_timestamp(run.directory.parent / "submitted" / run.id) for run in runs}
    if any(times.values()):
        return max(runs, key=lambda run: times[run.id])
    # Format 1 wrote no timestamp, but the published submission is a copy of the run's.
    for run in reversed(runs):
        published = _read_optional_file(Path("submissions", run.competition.name, "submission.csv"))
        if (
            run.manifest.format == 1
            and published
            and published == _read_optional_file(run.directory / "submission.csv")
        ):
            return run
    return None


def _read_optional_file(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
