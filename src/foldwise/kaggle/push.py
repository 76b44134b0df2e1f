"""Pushes a built kernel to Kaggle, waits until the kernel finishes, and fetches its output."""

import json
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.files import copy_file, write_json
from foldwise.data.competition import Competition
from foldwise.kaggle.bundle import STORE_DIRECTORY, BundleMetadata
from foldwise.kaggle.client import KaggleClient
from foldwise.kaggle.client_errors import OutageError
from foldwise.kaggle.script import require_slug
from foldwise.store.uploads import PushedKernel, load_last_push, record_push

log = logging.getLogger("foldwise")


def push_and_wait(competition: Competition, directory: Path, store_root: Path) -> PushedKernel:
    """Push the kernel in `directory`, and record the push and its result in the store at `store_root`."""
    if not (file := directory / "kernel-metadata.json").is_file():
        raise UsageError(f"{directory} contains no kernel. Build one with `foldwise kernel {competition.name}`.")
    metadata = json.loads(file.read_bytes())
    slug = next(iter(metadata["competition_sources"]), None) or require_slug(competition)
    client = KaggleClient(slug)
    kernel = f"{client.username}/{metadata['title']}"
    run, attached = _push_run_dataset(client, directory / "dataset", metadata["dataset_sources"])
    write_json(file, metadata | {"id": kernel, "dataset_sources": attached})
    version = client.push_kernel(directory)
    pushed = PushedKernel(kernel, version, run=run, slug=slug, folder=str(directory.resolve()), time=time.time_ns())
    record_push(store_root, pushed)  # before waiting, so that `foldwise wait` can resume
    log.info(
        "Pushed version %d: https://www.kaggle.com/code/%s. If you stop waiting, `foldwise wait %s` resumes.",
        version,
        kernel,
        competition.name,
    )
    return collect_output(client, competition, pushed, store_root)


def _push_run_dataset(client: KaggleClient, directory: Path, attached: list[str]) -> tuple[str | None, list[str]]:
    """Upload the run's dataset in `directory`, if any. Return the run's id or None, and the datasets to attach."""
    file = directory / "dataset-metadata.json"
    metadata = json.loads(file.read_bytes()) if file.is_file() else {}
    # Titles are compared, since the owner is a placeholder until the first push.
    if not attached or attached[0].partition("/")[2] != metadata.get("title"):
        return None, attached
    name, run = f"{client.username}/{metadata['title']}", BundleMetadata.from_directory(directory / STORE_DIRECTORY).run
    write_json(file, metadata | {"id": name})
    log.info("Uploading run %s as the private dataset %s.", run, name)
    client.push_dataset(directory, name, f"foldwise run {run}")
    return run, [name, *attached[1:]]


def collect_output(
    client: KaggleClient, competition: Competition, pushed: PushedKernel, store_root: Path
) -> PushedKernel:
    """Wait for a pushed version, and fetch its output."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        output = Path(temporary_directory)
        try:
            client.wait_for_kernel(pushed.kernel, pushed.version)
            client.fetch_output(pushed.kernel, pushed.version, output)
        except OutageError as error:
            raise OutageError(f"{error} Resume with `foldwise wait {competition.name}`.") from error
        if not (output / "submission.csv").is_file():
            raise FoldwiseError(f"{pushed.kernel} finished without a submission.csv.")
        for file in filter(Path.is_file, output.iterdir()):
            copy_file(file, pushed.output / file.name)
        summary = _read_summary(output)
    for name, reason in summary.get("failed", {}).items():
        log.warning("In the kernel, %s failed and is not in the blend: %s.", name, reason)
    finished = replace(pushed, cv=summary.get("score"), is_fetched=True)
    if load_last_push(store_root) == pushed:  # otherwise a later version was pushed during the wait
        record_push(store_root, finished)
    return finished


def _read_summary(output: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if (file := output / "summary.json").is_file() else {}
