"""Submits a file or a kernel version to Kaggle, and records its public score."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.data.competition import Competition
from foldwise.kaggle.client import KaggleClient
from foldwise.kaggle.client_errors import OutageError
from foldwise.kaggle.push import collect_output
from foldwise.kaggle.script import require_slug
from foldwise.store.history import find_last_submitted, find_run, get_last_submit_time, get_store_root, list_runs
from foldwise.store.runs import Run
from foldwise.store.uploads import (
    PushedKernel,
    Upload,
    get_kernel_build_time,
    list_uploads,
    load_last_push,
    record_upload,
)

log = logging.getLogger("foldwise")


def upload_latest(competition: Competition, runs: str | Path, message: str | None) -> Upload:
    """Submit the last submission file or the last kernel, whichever is newer."""
    store_root = get_store_root(competition, runs)
    pushed, file_time = load_last_push(store_root), get_last_submit_time(store_root)
    kernel_time = max(get_kernel_build_time(store_root), pushed.time if pushed else 0)
    is_kernel_latest = competition.rules.kernel_only or kernel_time > file_time
    if is_kernel_latest and (pushed is None or pushed.time < kernel_time):
        alternative = "" if competition.rules.kernel_only else ", or name the file to upload"
        raise UsageError(f"The latest kernel has not been pushed. Run `foldwise kernel` with --push{alternative}.")
    if pushed is None or not is_kernel_latest:
        return upload_file(competition, runs, None, None, message)
    client = _create_client(competition, pushed)
    if not pushed.is_fetched:
        pushed = collect_output(client, competition, pushed, store_root)
    file = pushed.output / "submission.csv"
    sends_file = file.is_file() and not competition.rules.kernel_only and client.is_kernel_only() is False
    return _submit_and_record(client, store_root, _build_kernel_upload(pushed), file if sends_file else None, message)


def upload_kernel(
    competition: Competition, runs: str | Path, kernel: str | None, version: int | None, message: str | None
) -> Upload:
    store_root = get_store_root(competition, runs)
    last = load_last_push(store_root)
    if last and kernel in (None, last.kernel):
        kernel, version = last.kernel, version or last.version
    if not (kernel and version):
        raise UsageError(
            f"No pushed kernel is known. Run `foldwise kernel {competition.name} --push`, "
            "or pass --kernel and --version."
        )
    selected = last if last and (kernel, version) == (last.kernel, last.version) else PushedKernel(kernel, version)
    return _submit_and_record(
        _create_client(competition, last), store_root, _build_kernel_upload(selected), None, message
    )


def upload_file(
    competition: Competition, runs: str | Path, file: str | Path | None, run: str | None, message: str | None
) -> Upload:
    if competition.rules.kernel_only:
        raise _build_kernel_only_error(competition)
    store_root = get_store_root(competition, runs)
    path, entry = _resolve_file_upload(competition, runs, file, run)
    client = _create_client(competition, load_last_push(store_root))
    if client.is_kernel_only():
        raise _build_kernel_only_error(competition)
    return _submit_and_record(client, store_root, entry, path, message)


def wait_for_results(competition: Competition, runs: str | Path) -> tuple[PushedKernel | None, Upload | None]:
    """Wait for the last kernel's output and the last upload's score, and return both records."""
    store_root = get_store_root(competition, runs)
    pushed, uploads = load_last_push(store_root), list_uploads(store_root)
    if not (pushed or uploads):
        raise UsageError(f"{competition.name} has no pushed kernel and no upload, so there is nothing to wait for.")
    client = _create_client(competition, pushed)
    if pushed and not pushed.is_fetched:
        pushed = collect_output(client, competition, pushed, store_root)
    _record_pending_scores(client, store_root, uploads[:-1])
    return pushed, _record_score(client, store_root, uploads[-1]) if uploads else None


def _create_client(competition: Competition, pushed: PushedKernel | None) -> KaggleClient:
    return KaggleClient(competition.slug or (pushed and pushed.slug) or require_slug(competition))


def _build_kernel_only_error(competition: Competition) -> UsageError:
    name = competition.name
    run_option = " --run latest" if competition.rules.pretrained else ""
    return UsageError(
        f"{name} accepts a kernel version, not a file. Run `foldwise kernel {name}{run_option} --push`, then upload."
    )


def _submit_and_record(
    client: KaggleClient, store_root: Path, entry: Upload, file: Path | None, message: str | None
) -> Upload:
    """Submit `file`, or the output of the kernel version in `entry` if `file` is None."""
    _record_pending_scores(client, store_root, list_uploads(store_root))
    source = (entry.kernel, entry.version) if entry.kernel and entry.version and not file else None
    log.info("Submitting %s.", f"version {entry.version} of {entry.kernel}" if source else file)
    message = message or f"foldwise {entry.run}, CV {entry.cv}"
    entry = replace(entry, reference=client.create_submission(file or Path("submission.csv"), message, source))
    record_upload(store_root, entry)
    return _record_score(client, store_root, entry)


def _record_score(client: KaggleClient, store_root: Path, entry: Upload, wait: bool = True) -> Upload:
    if entry.score is None:
        try:
            entry = replace(entry, score=client.get_public_score(entry.reference, wait))
        except OutageError as error:  # the submission itself succeeded
            log.warning("%s", error)
        record_upload(store_root, entry)
    return entry


def _record_pending_scores(client: KaggleClient, store_root: Path, uploads: list[Upload]) -> None:
    for entry in uploads:
        with suppress(FoldwiseError):  # the rejection of an earlier submission must not block a new submission
            _record_score(client, store_root, entry, wait=False)


def _build_kernel_upload(pushed: PushedKernel) -> Upload:
    name = pushed.run or f"{pushed.kernel} v{pushed.version}"
    return Upload(run=name, cv=pushed.cv, kernel=pushed.kernel, version=pushed.version)


def _resolve_file_upload(
    competition: Competition, runs: str | Path, file: str | Path | None, run: str | None
) -> tuple[Path, Upload]:
    """Return the file to submit, and a record that names the run whose submission has the same bytes."""
    if file:
        path = Path(file)
    elif run:
        path = find_run(competition, runs, run).get_file("submission.csv")
    else:
        path = _find_last_submission(competition, runs)
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Run `foldwise submit {competition.name}` first.")
    candidates = [find_run(competition, runs, run)] if run else reversed(list_runs(competition, runs))
    matches = [candidate for candidate in candidates if _matches_run_submission(candidate, path)]
    if matches and matches[0].manifest.remarks.outside_rules:
        raise UsageError(f"Run {matches[0].id} is outside the rules of {competition.name}, so it cannot be uploaded.")
    return path, Upload(run=matches[0].id, cv=matches[0].score) if matches else Upload(run=path.name, cv=None)


def _find_last_submission(competition: Competition, runs: str | Path) -> Path:
    """Return the submission of the last `submit`, or `default_path` if that file was edited afterwards."""
    default_path, stored_runs = Path("submissions", competition.name, "submission.csv"), list_runs(competition, runs)
    last = find_last_submitted(stored_runs)
    if last is None or (default_path.is_file() and _matches_run_submission(last, default_path)):
        return default_path
    is_newer = default_path.is_file() and default_path.stat().st_mtime_ns > get_last_submit_time(
        get_store_root(competition, runs)
    )
    is_edited = is_newer and not any(_matches_run_submission(run, default_path) for run in stored_runs)
    return default_path if is_edited else last.get_file("submission.csv")


def _matches_run_submission(run: Run, path: Path) -> bool:
    stored = run.directory / "submission.csv"
    return stored.is_file() and stored.read_bytes() == path.read_bytes()
