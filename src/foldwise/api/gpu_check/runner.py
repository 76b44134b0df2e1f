"""Runs the entries of `CHECKS` in parallel processes."""

import logging
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing
from pathlib import Path
from typing import Any

import joblib

from foldwise.api.gpu_check.checks import CHECKS, CheckSkippedError
from foldwise.api.gpu_check.fixtures import write_checkpoints
from foldwise.api.inputs import split_names
from foldwise.core.errors import UsageError, require_known
from foldwise.core.memory import get_memory_limit
from foldwise.core.processes import WorkerProcess
from foldwise.core.torch_process import call_in_torch_process, close_torch_processes
from foldwise.estimation.calibration import CALIBRATION_VARIABLE
from foldwise.models.transformer.engines import is_torch_gpu_available
from foldwise.pretrained.checkpoints import SEARCH_PATH_VARIABLE
from foldwise.pretrained.config import require_transformers

log = logging.getLogger("foldwise")
BYTES_PER_CHECK = 7e9  # the memory of up to three processes that import PyTorch


def check_gpu(only: str | Sequence[str] = (), *, allow_cpu: bool = False) -> list[dict[str, Any]]:
    """Run every GPU code path on synthetic data, without any download.

    `only` names the checks to run. On a machine without a GPU, `allow_cpu` runs the checks that need no GPU. Each
    result has `check`, `status` (`pass`, `fail` or `skip`), `seconds` and `message`.

    >>> [result["status"] for result in foldwise.check_gpu("binary")]  # doctest: +SKIP
    ['pass']
    """
    names = list(dict.fromkeys(split_names(only))) or list(CHECKS)
    for name in names:
        require_known("check", name, list(CHECKS))
    require_transformers("of this check", "is to run with engine=torch")
    if not (allow_cpu or is_torch_gpu_available()):
        raise UsageError("PyTorch finds no GPU. Check nvidia-smi and the PyTorch build, or pass --allow-cpu.")
    concurrency = max(1, min(joblib.cpu_count(), int(get_memory_limit() / BYTES_PER_CHECK)))
    with tempfile.TemporaryDirectory(prefix="foldwise-check-") as root, ThreadPoolExecutor(concurrency) as threads:
        call_in_torch_process(write_checkpoints, checkpoint_directory := Path(root, "checkpoints"))
        close_torch_processes()
        environment = {
            SEARCH_PATH_VARIABLE: str(checkpoint_directory),
            "HF_HUB_OFFLINE": "1",
            "LOKY_MAX_CPU_COUNT": "2",
            # A temporary file, as concurrent checks distort the timings.
            CALIBRATION_VARIABLE: str(Path(root, "calibration.json")),
        }
        processes = {name: WorkerProcess(environment) for name in names}
        try:
            return list(threads.map(lambda name: _run_check_in_worker(processes[name], name, Path(root, name)), names))
        finally:  # on an interrupt, so that the threads do not wait for their checks
            threads.shutdown(wait=False, cancel_futures=True)
            for process in processes.values():
                process.close()


def _run_check_in_worker(process: WorkerProcess, name: str, directory: Path) -> dict[str, Any]:
    start_time = time.monotonic()
    with closing(process):
        error = process.submit(_run_check, name, directory).exception()
    status = "pass" if error is None else "skip" if isinstance(error, CheckSkippedError) else "fail"
    log.info("%s: %s", name, status)
    message = "" if error is None else str(error) or type(error).__name__
    return {"check": name, "status": status, "seconds": round(time.monotonic() - start_time), "message": message}


def _run_check(name: str, directory: Path) -> None:
    directory.mkdir()
    with chdir(directory):
        CHECKS[name]()
